//! Keeps an endpoint out of traffic, and unprobed, for as long as it leads where its tenant may not go.
//!
//! An address can pass to another tenant, and a name can come to resolve to one, at any time after its release.

use std::{net::IpAddr, sync::Arc, time::Duration};

use super::Target;
use crate::{model::cluster_addresses::Obstacle, net::names, render::RenderSettings, store::Store};

/// An address costs only a look into memory.
const ADDRESS_INTERVAL: Duration = Duration::from_secs(1);
const NAME_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Guard {
    pub store: Arc<Store>,
    pub settings: Arc<RenderSettings>,
}

impl Guard {
    /// Why the target must not be reached at these addresses, if it must not.
    pub async fn refusal(&self, target: &Target, resolved: &[IpAddr]) -> Option<String> {
        let allowance = self.settings.allowance(&target.namespace);
        let obstacle = self.store.addresses.ask(|known| known.obstacle(&target.address, resolved, allowance)).await?;
        // What was released before endpoints were vetted keeps serving, unless it leads to a tenant.
        (target.is_vetted || obstacle != Obstacle::Infrastructure).then(|| obstacle.describe().to_owned())
    }

    pub async fn look(&self, target: &Target) -> Option<String> {
        let resolved = if target.is_name() { names::resolve(&target.address).await } else { Vec::new() };
        self.refusal(target, &resolved).await
    }

    /// Returns when the target is no longer barred, or no longer allowed. It keeps its own pace, because a tenant
    /// chooses the probe's.
    pub async fn until_changed(&self, target: &Target, is_barred: bool) -> Option<String> {
        loop {
            tokio::time::sleep(if target.is_name() { NAME_INTERVAL } else { ADDRESS_INTERVAL }).await;
            let refusal = self.look(target).await;
            if refusal.is_some() != is_barred {
                return refusal;
            }
        }
    }
}

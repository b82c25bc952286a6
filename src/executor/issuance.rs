//! Makes sure that cert-manager acts on a Gateway's listeners, which by default it ignores.

use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::{Attempt, Result};
use crate::model::{
    gateway::Tls,
    kind::{ApiType, Key},
    outcome::{Code, Outcome},
};

/// It makes the Certificate as soon as it sees the listener, however long the issuer then takes.
const PATIENCE: Duration = Duration::from_secs(15);
const INTERVAL: Duration = Duration::from_millis(500);

/// cert-manager gives a Certificate the name of its Secret.
pub async fn wait_for(attempt: &Attempt<'_>, secrets: &[Key]) -> Result {
    let deadline = Instant::now() + PATIENCE;
    for Key { namespace, name, .. } in secrets {
        let path = ApiType::certificate().object_path(Some(namespace), name);
        loop {
            let found = attempt.context.cluster.get::<IgnoredAny>(&path).await;
            if attempt.or_blame(found, format!("read Certificate {name}")).await?.is_some() {
                break;
            }
            if Instant::now() > deadline {
                return Err(ignored(name, attempt.context.settings.gateway_tls).into());
            }
            attempt.lease.check()?;
            tokio::time::sleep(INTERVAL).await;
        }
    }
    Ok(())
}

fn ignored(name: &str, tls: Tls) -> Outcome {
    let settings = match tls {
        Tls::Gateway => "`gatewayAPI.enabled`",
        Tls::ListenerSet => "`gatewayAPI.enabled`, `gatewayAPI.enableListenerSet` and the feature gate `ListenerSets`",
    };
    Outcome::failed(
        Code::GatewayUnavailable,
        format!("cert-manager has made no Certificate {name}: it needs {settings}"),
    )
}

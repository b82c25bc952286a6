//! Finds out which of a third-party service's endpoints lead where its tenant may not go.

use std::{net::IpAddr, time::Duration};

use crate::{
    executor::{Attempt, Halt, Result},
    model::{
        address::Address,
        cluster_addresses::{Allowance, ClusterAddresses, Obstacle},
    },
    net::names,
};

/// A worker lists every pod of the cluster before its first answer.
const PATIENCE: Duration = Duration::from_secs(60);

/// Addresses, each with what it resolves to.
pub struct Resolved(Vec<(Address, Vec<IpAddr>)>);

impl Resolved {
    pub async fn of(addresses: impl IntoIterator<Item = Address>) -> Self {
        let mut all = Vec::new();
        for address in addresses {
            let resolved = if address.is_domain() { names::resolve(&address).await } else { Vec::new() };
            all.push((address, resolved));
        }
        Self(all)
    }

    pub fn obstacles(&self, known: &ClusterAddresses, allowance: Allowance) -> Vec<(Address, Obstacle)> {
        let judged = self.0.iter().map(|(address, resolved)| (address, known.obstacle(address, resolved, allowance)));
        judged.filter_map(|(address, obstacle)| Some((address.clone(), obstacle?))).collect()
    }
}

pub async fn obstacles(
    attempt: &Attempt<'_>,
    namespace: &str,
    addresses: Vec<Address>,
) -> Result<Vec<(Address, Obstacle)>> {
    let context = attempt.context;
    let resolved = Resolved::of(addresses).await;
    let answer = context.store.addresses.ask(|known| resolved.obstacles(known, context.settings.allowance(namespace)));
    let outage = |_| Halt::Outage("could not list the cluster's pods, Services and nodes".into());
    tokio::time::timeout(PATIENCE, answer).await.map_err(outage)
}

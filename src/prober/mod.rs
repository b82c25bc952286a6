//! Probes the endpoints of third-party services, and takes those that fail out of traffic.
//!
//! What to probe is read from the store, and the verdicts are written to the same objects. So a
//! new leader starts from what the last one found.

mod check;
mod originals;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use self::{
    check::{Checker, Health},
    originals::Originals,
};
use crate::{
    cluster::Cluster,
    db::Db,
    leader::Term,
    model::{kind::Kind, labels, release::Probe},
    store::{Object, Store, View, object::Endpoints},
};

/// Collects a burst of verdicts into one write.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
const PARALLEL_WRITES: usize = 16;

/// An endpoint is probed once, however many Services lead to it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Target {
    service: Option<String>,
    address: String,
    probe: Probe,
}

struct Probing {
    health: watch::Receiver<Health>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(db: &Db, store: &Store, cluster: &Cluster, prober: &Prober, term: Term) {
    let (mut changes, verdicts) = (store.listen_to_endpoints(), Arc::new(Notify::new()));
    let mut probing = HashMap::new();
    let mut originals = Originals::default();
    loop {
        let candidates = store.third_party();
        let all_placed = originals.look_up(db, &candidates).await.is_ok();
        let view = originals.among(candidates);
        probing = prober.follow(&view, probing, &verdicts);
        let patches = Vec::from_iter(
            view.endpoints().filter_map(|(object, set)| Some((&object.key, patch(object, set, &probing)?))),
        );
        let writes = patches.iter().map(|(key, patch)| async {
            // A conflict means that the store is about to show a newer object.
            !term.holds() || cluster.patch(key, patch).await.is_err()
        });
        let failures: Vec<bool> = futures::stream::iter(writes).buffer_unordered(PARALLEL_WRITES).collect().await;
        tokio::select! {
            _ = changes.changed() => {}
            () = verdicts.notified() => {}
            () = tokio::time::sleep(RETRY), if !all_placed || failures.contains(&true) => {}
        }
        tokio::time::sleep(GATHER).await;
    }
}

pub struct Prober(Checker);

impl Prober {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(Checker::new()?))
    }

    /// Keeps the probes that are still wanted, and starts the missing ones. Each has its own
    /// task, so one that hangs delays no other.
    fn follow(
        &self,
        view: &View,
        mut old: HashMap<Target, Probing>,
        verdicts: &Arc<Notify>,
    ) -> HashMap<Target, Probing> {
        let mut probing = HashMap::new();
        for (target, healthy) in view.endpoints().flat_map(|(object, set)| targets(object, set)) {
            probing.entry(target).or_insert_with_key(|target| {
                old.remove(target).unwrap_or_else(|| {
                    let (report, health) = watch::channel(if healthy { Health::Healthy } else { Health::Unknown });
                    let task = self.0.clone().keep_checking(
                        target.address.clone(),
                        target.probe.clone(),
                        report,
                        verdicts.clone(),
                    );
                    Probing { health, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
                })
            });
        }
        probing
    }
}

fn targets<'a>(object: &'a Object, set: &'a Endpoints) -> impl Iterator<Item = (Target, bool)> + 'a {
    let target = |(address, healthy): &(String, bool)| {
        Some((
            Target { service: object.service.clone(), address: address.clone(), probe: set.probe.clone()? },
            *healthy,
        ))
    };
    set.addresses.iter().filter_map(target)
}

/// What brings an object in line with the verdicts, if it isn't.
fn patch(object: &Object, set: &Endpoints, probing: &HashMap<Target, Probing>) -> Option<Value> {
    let found =
        Vec::from_iter(targets(object, set).filter_map(|(target, shown)| {
            Some((probing.get(&target)?.health.borrow().clone(), target.address, shown))
        }));
    let failure = found.iter().find_map(|(health, address, _)| {
        if let Health::Failing(reason) = health { Some(format!("{address}: {reason}")) } else { None }
    });
    let success = || {
        found
            .iter()
            .find(|(health, ..)| *health == Health::Healthy)
            .map(|(_, address, _)| format!("{address}: {}", labels::HEALTHY))
    };
    let word = failure.or_else(success)?;
    if set.health.as_ref() == Some(&word)
        && found.iter().all(|(health, _, shown)| (*health == Health::Healthy) == *shown)
    {
        return None;
    }
    let mut patch = json!({"metadata": {"uid": object.uid, "resourceVersion": object.version.to_string(), "annotations": {labels::HEALTH: word}}});
    if object.key.kind == Kind::EndpointSlice {
        patch["endpoints"] = found.iter().map(|(health, address, _)| json!({"addresses": [address], "conditions": {"ready": *health == Health::Healthy}})).collect();
    }
    Some(patch)
}

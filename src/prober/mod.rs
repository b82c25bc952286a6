//! Probes the endpoints of third-party services, and takes those that fail out of traffic.
//!
//! What to probe is read from the store, and the verdicts are written to the same objects. So a
//! new leader starts from what the last one found.

mod check;
mod guard;
mod originals;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use self::{
    check::{Checker, Health},
    guard::Guard,
    originals::Originals,
};
use crate::{
    cluster::Cluster,
    db::Db,
    leases::term::Term,
    model::{json::merged, kind::Kind, labels, release::Probe},
    render::{RenderSettings, variants},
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
    namespace: String,
    address: String,
    is_vetted: bool,
    /// Without one, it is healthy for as long as it is allowed.
    probe: Option<Probe>,
}

impl Target {
    fn is_name(&self) -> bool {
        self.address.parse::<std::net::IpAddr>().is_err()
    }
}

struct Probing {
    health: watch::Receiver<Health>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(db: &Db, store: &Store, cluster: &Cluster, prober: &Prober, term: Term) {
    let mut changes = store.listen_to_endpoints();
    let verdicts = Arc::new(Notify::new());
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
            term.holds() && cluster.patch(key, patch).await.is_ok()
        });
        let written: Vec<bool> = futures::stream::iter(writes).buffer_unordered(PARALLEL_WRITES).collect().await;
        tokio::select! {
            _ = changes.changed() => {}
            () = verdicts.notified() => {}
            () = tokio::time::sleep(RETRY), if !all_placed || written.contains(&false) => {}
        }
        tokio::time::sleep(GATHER).await;
    }
}

pub struct Prober(Checker);

impl Prober {
    pub fn new(store: Arc<Store>, settings: RenderSettings) -> anyhow::Result<Self> {
        Ok(Self(Checker::new(Guard { store, settings: Arc::new(settings) })?))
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
        for (target, in_traffic) in view.endpoints().flat_map(|(object, set)| targets(object, set)) {
            if let Entry::Vacant(entry) = probing.entry(target) {
                let probe = old.remove(entry.key()).unwrap_or_else(|| self.start(entry.key(), in_traffic, verdicts));
                entry.insert(probe);
            }
        }
        probing
    }

    fn start(&self, target: &Target, in_traffic: bool, verdicts: &Arc<Notify>) -> Probing {
        let (report, health) = watch::channel(if in_traffic { Health::Healthy } else { Health::Unknown });
        let task = self.0.clone().keep_checking(target.clone(), report, verdicts.clone());
        Probing { health, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }
}

/// Each endpoint of an object, and whether the object has it in traffic.
fn targets(object: &Object, set: &Endpoints) -> Vec<(Target, bool)> {
    let target = |address: &str| Target {
        service: object.service.clone(),
        namespace: object.key.namespace.clone(),
        address: address.into(),
        is_vetted: set.is_vetted,
        probe: set.probe.clone(),
    };
    set.addresses.iter().map(|(address, in_traffic)| (target(address), *in_traffic)).collect()
}

/// An endpoint as its probe finds it, and as its object has it.
struct ProbedEndpoint {
    address: String,
    health: Health,
    in_traffic: bool,
}

impl ProbedEndpoint {
    fn is_healthy(&self) -> bool {
        self.health == Health::Healthy
    }
}

/// What brings an object in line with the verdicts, if it isn't.
fn patch(object: &Object, set: &Endpoints, probing: &HashMap<Target, Probing>) -> Option<Value> {
    let mut findings = Vec::new();
    for (target, in_traffic) in targets(object, set) {
        if let Some(probe) = probing.get(&target) {
            findings.push(ProbedEndpoint {
                address: target.address,
                health: probe.health.borrow().clone(),
                in_traffic,
            });
        }
    }
    let summary = summary(&findings)?;
    let is_traffic_right = findings.iter().all(|finding| finding.is_healthy() == finding.in_traffic);
    let is_barred = |finding: &ProbedEndpoint| matches!(finding.health, Health::Barred(_));
    let alias = findings.first().filter(|_| object.key.kind == Kind::Service);
    let is_alias_right = alias.is_none_or(|domain| is_barred(domain) == set.is_barred);
    if is_traffic_right && is_alias_right && set.health.as_ref() == Some(&summary) {
        return None;
    }
    let mut patch = json!({"metadata": {
        "uid": object.uid,
        "resourceVersion": object.version.to_string(),
        "annotations": {labels::HEALTH: summary},
    }});
    if object.key.kind == Kind::EndpointSlice {
        let endpoint =
            |it: &ProbedEndpoint| json!({"addresses": [it.address], "conditions": {"ready": it.is_healthy()}});
        patch["endpoints"] = findings.iter().map(endpoint).collect();
    }
    if let Some(domain) = alias.filter(|_| !is_alias_right) {
        patch = merged(patch, variants::barring(&domain.address, is_barred(domain)));
    }
    Some(patch)
}

/// Names the first endpoint that fails, or else the first healthy one. `None` while none has a verdict.
fn summary(findings: &[ProbedEndpoint]) -> Option<String> {
    for finding in findings {
        if let Health::Failing(reason) | Health::Barred(reason) = &finding.health {
            return Some(format!("{}: {reason}", finding.address));
        }
    }
    let healthy = findings.iter().find(|finding| finding.is_healthy())?;
    Some(format!("{}: {}", healthy.address, labels::HEALTHY))
}

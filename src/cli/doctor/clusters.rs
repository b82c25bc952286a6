//! The doctor's checks that each of the pool's clusters is served, and by workers that agree about it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use crate::{
    db::{Db, workers::WorkerSettings},
    model::text,
};

pub(super) async fn check_presence(db: &Db) -> anyhow::Result<String> {
    let clusters = db.clusters().await?;
    // With one cluster, the check of the workers says the same.
    if clusters.len() < 2 {
        return Ok("the pool has one".into());
    }
    let workers = db.workers().await?;
    let faults = Vec::from_iter(clusters.iter().filter_map(|cluster| cluster.warning(&workers)));
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(format!("each has a ready worker: {}", text::list(clusters.iter().map(|cluster| &cluster.id))))
}

pub(super) async fn check_agreement(db: &Db) -> anyhow::Result<&'static str> {
    let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
    for worker in db.settings_of_workers().await? {
        by_cluster.entry(worker.cluster_id.clone()).or_default().push(worker);
    }
    let faults = Vec::from_iter(by_cluster.iter().filter_map(|(cluster, workers)| disagreement(cluster, workers)));
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok("the workers of a cluster have the same settings")
}

/// It names no value, because a pod patch may hold a secret.
fn disagreement(cluster: &str, workers: &[WorkerSettings]) -> Option<String> {
    let first = &workers.first()?.settings;
    let keys = BTreeSet::from_iter(workers.iter().flat_map(|worker| worker.settings.keys()));
    let differs = |key: &&String| workers.iter().any(|worker| worker.settings.get(*key) != first.get(*key));
    let disputed = text::list(keys.into_iter().filter(differs).map(|key| format!("TOWLINE_{key}")));
    if disputed.is_empty() {
        return None;
    }
    let mut camps = BTreeMap::<_, Vec<_>>::new();
    for worker in workers {
        camps.entry(serde_json::json!(worker.settings).to_string()).or_default().push(&worker.id);
    }
    let camps = Vec::from_iter(camps.values().map(text::list)).join(" against ");
    Some(format!("the workers of cluster {cluster} disagree on {disputed}: {camps}"))
}

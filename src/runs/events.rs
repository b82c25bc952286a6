//! Reads Kubernetes' events, newest first.

use k8s_openapi::{List, api::core::v1 as core};

use crate::{
    cluster::{Cluster, Result},
    model::kind::ApiType,
    rollout::Event,
};

pub async fn of_object(cluster: &Cluster, namespace: &str, uid: &str) -> Result<Vec<Event>> {
    matching(cluster, namespace, &format!("involvedObject.uid%3D{uid}")).await
}

/// They outlast the pod.
pub(super) async fn of_pod_named(cluster: &Cluster, namespace: &str, name: &str) -> Result<Vec<Event>> {
    matching(cluster, namespace, &format!("involvedObject.kind%3DPod,involvedObject.name%3D{name}")).await
}

async fn matching(cluster: &Cluster, namespace: &str, selector: &str) -> Result<Vec<Event>> {
    let path = format!("{}?fieldSelector={selector}", ApiType::of::<core::Event>().path(Some(namespace)));
    let listed: Option<List<core::Event>> = cluster.get(&path).await?;
    Ok(Event::latest(listed.map(|list| list.items).unwrap_or_default()))
}

//! Finds out how much room a namespace's quotas leave for one service.

use k8s_openapi::api::core::v1::{LimitRange, Pod, ResourceQuota};
use serde_json::Value;

use crate::{
    cluster::{Cluster, Query, Result},
    model::{
        kind::ApiType,
        labels,
        quota::room::{self, Limit, Room},
    },
    rollout,
    store::{Owner, Store},
};

pub async fn find(cluster: &Cluster, store: &Store, service: &Owner) -> Result<Room> {
    let all = |api| Query::of(api, Some(&service.namespace), String::new());
    let mut found = Room::default();
    cluster.list(&all(ApiType::of::<ResourceQuota>()), |quota| found.limits.extend(Limit::all_of(&quota))).await?;
    if found.limits.is_empty() {
        return Ok(found);
    }
    cluster.list(&all(ApiType::of::<LimitRange>()), |range| found.defaults.extend(room::defaults_of(&range))).await?;
    let count = |pod: Value| {
        if keeps_room_from(service, &pod, store) {
            room::add(&mut found.held_by_others, room::of_pod(&pod, &found.defaults));
        }
    };
    cluster.list(&all(ApiType::of::<Pod>()), count).await?;
    Ok(found)
}

/// A pod that may soon give its room back is left out, so that no change is refused which could have waited for that.
fn keeps_room_from(service: &Owner, pod: &Value, store: &Store) -> bool {
    let metadata = &pod["metadata"];
    let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if has_ended || metadata["deletionTimestamp"].is_string() || metadata["labels"][labels::JOB_UID].is_string() {
        return false;
    }
    match metadata["labels"][labels::SERVICE].as_str().map(|id| Owner::new(&service.namespace, id)) {
        Some(owner) => owner != *service && !rollout::frees_room(&store.view(&owner)),
        None => true,
    }
}

//! Finds what keeps a deleted tenant's namespace, because it would go with that and is not Towline's to delete.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Attempt, Result, read};
use crate::{
    cluster::Query,
    model::{kind::Kind, labels},
    store::Object,
};

/// Data, and whatever runs. A Secret or ConfigMap is there for the tenant's pods, and must not outlive the tenant.
const KEPT_KINDS: [Kind; 6] =
    [Kind::PersistentVolumeClaim, Kind::StatefulSet, Kind::Deployment, Kind::CronJob, Kind::Job, Kind::Pod];

/// For each of the namespaces that has to stay, the reason.
pub async fn find(attempt: &Attempt<'_>, namespaces: Vec<String>) -> Result<BTreeMap<String, String>> {
    let anyones = format!("{}={}", labels::MANAGED_BY, labels::MANAGER);
    let mut occupied = BTreeMap::new();
    for namespace in namespaces {
        if !read::list_all_kinds(attempt, Some(&namespace), &anyones, |_, _| ()).await?.is_empty() {
            occupied.insert(namespace, "another pool or tenant has objects in it".into());
        } else if let Some(object) = someone_elses(attempt, &namespace, &[]).await? {
            occupied.insert(namespace, format!("it holds {object}, which is not Towline's to delete"));
        }
    }
    Ok(occupied)
}

/// `own` has those of the tenant's objects that are still there.
pub async fn someone_elses(attempt: &Attempt<'_>, namespace: &str, own: &[Arc<Object>]) -> Result<Option<String>> {
    for kind in KEPT_KINDS {
        let is_claim = kind == Kind::PersistentVolumeClaim;
        let mut name = None;
        let note = |object: Value| {
            let metadata = &object["metadata"];
            // What runs for an owner goes with that, as a Gateway's proxy is about to. Data stays, whoever owns it.
            let follows_ours = !is_claim && metadata["labels"][labels::POOL].is_string();
            let has_ended = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
            let is_leaving = !metadata["deletionTimestamp"].is_null() || own.iter().any(|it| metadata["uid"] == it.uid);
            if name.is_none() && !is_leaving && !follows_ours && !has_ended {
                name = metadata["name"].as_str().map(str::to_owned);
            }
        };
        let query = Query::of(kind.api(), Some(namespace), String::new());
        let listed = attempt.context.cluster.list(&query, note).await;
        attempt.or_blame(listed, format!("list {}", query.api.plural)).await?;
        if let Some(name) = name {
            return Ok(Some(if is_claim { format!("claim {name}") } else { format!("{kind:?} {name}") }));
        }
    }
    Ok(None)
}

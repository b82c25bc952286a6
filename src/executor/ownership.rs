//! What keeps a write from taking over an object that is someone else's.

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::{Attempt, Result};
use crate::{
    model::{json::merged, kind::ApiType, labels},
    render,
    store::Object,
};

/// A create, not an apply, so that a namespace which exists never gets our labels.
pub async fn ensure_namespace(attempt: &Attempt<'_>, name: &str, tenant: &str) -> Result {
    let namespace = render::namespace(name, &attempt.context.settings.pool, tenant);
    match attempt.write(attempt.context.cluster.create(&ApiType::of::<Namespace>().path(None), &namespace)).await? {
        Err(error) if error.is_conflict() => Ok(()),
        result => attempt.or_blame(result, format!("create namespace {name}")).await.map(drop),
    }
}

/// Who has an object, if it isn't this pool's and service's.
pub fn stranger(object: &Value, pool: &str, service: Option<&str>) -> Option<&'static str> {
    let labels = &object["metadata"]["labels"];
    if labels[labels::MANAGED_BY] != labels::MANAGER {
        Some("was not made by Towline")
    } else if labels[labels::POOL] != pool {
        Some("belongs to another pool")
    } else if labels[labels::SERVICE].as_str() != service {
        Some("belongs to another service")
    } else {
        None
    }
}

pub fn guarded(json: Value, live: Option<&Object>) -> Value {
    let preconditions = match live {
        // With the uid, an object that was deleted meanwhile is not made again.
        Some(live) => json!({"uid": live.uid, "resourceVersion": live.version.to_string()}),
        // No stored object has resourceVersion 1, so this apply conflicts if the object exists, and
        // creates it otherwise.
        None => json!({"resourceVersion": "1"}),
    };
    merged(json, json!({"metadata": preconditions}))
}

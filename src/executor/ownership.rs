//! What keeps a write from taking over an object that is someone else's.

use serde_json::{Value, json};

use crate::{
    cluster::{self, Cluster},
    model::{json::merged, kind::Key, labels, ownership},
    store::Object,
};

/// Who has an object, if it isn't this pool's and service's.
pub fn stranger(object: &Value, pool: &str, service: Option<&str>) -> Option<&'static str> {
    let labels = &object["metadata"]["labels"];
    if labels[labels::MANAGED_BY] != labels::MANAGER {
        Some("was not made by Towline")
    } else if labels[labels::POOL] != pool {
        Some("belongs to another pool")
    } else if labels[labels::SERVICE].as_str() != service {
        Some("belongs to another service")
    } else if ownership::is_another_controllers(object["kind"].as_str().unwrap_or_default(), object) {
        Some("belongs to another controller")
    } else {
        None
    }
}

pub async fn is_someone_elses(cluster: &Cluster, key: &Key, pool: &str, service: &str) -> cluster::Result<bool> {
    let live = cluster.get::<Value>(&key.path()).await?;
    Ok(live.is_some_and(|live| stranger(&live, pool, Some(service)).is_some()))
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

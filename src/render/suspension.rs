//! The empty ConfigMap that marks a tenant as suspended.

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::Value;

use super::{fields::to_json, tenant_labels};
use crate::model::{
    kind::{Key, Kind},
    labels, name,
};

pub fn name(pool: &str) -> String {
    // No name of a service's has a dot.
    format!("{}.suspended", name::legal(pool, 63))
}

pub fn key(pool: &str, namespace: &str) -> Key {
    Key { kind: Kind::ConfigMap, namespace: namespace.into(), name: name(pool) }
}

pub fn mark(key: &Key, pool: &str, tenant: &str, task: &str) -> Value {
    let metadata = ObjectMeta {
        name: Some(key.name.clone()),
        namespace: Some(key.namespace.clone()),
        labels: Some(tenant_labels(pool, tenant)),
        annotations: Some([(labels::TASK.into(), task.into())].into()),
        ..Default::default()
    };
    to_json(&ConfigMap { metadata, ..Default::default() })
}

pub fn is_mark(live: &ObjectMeta, pool: &str) -> bool {
    live.labels.as_ref().and_then(|all| all.get(labels::POOL)).is_some_and(|owner| owner == pool)
}

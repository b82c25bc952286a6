//! Reads the values that a pod gets from Secrets, to keep them out of whatever it prints. They come from the
//! cluster, so that takes neither the release nor its key.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cluster::{Cluster, Result},
    model::{
        kind::{Key, Kind},
        release::Bundle,
        secret::Secret,
    },
};

/// `None` if one of them is gone, so that nothing of the pod's may be shown.
pub async fn of_pod(cluster: &Cluster, namespace: &str, spec: &Value) -> Result<Option<Vec<Secret>>> {
    let mut values = Vec::new();
    for (name, keys) in references(core::PodSpec::deserialize(spec)?) {
        values.extend(read(cluster, namespace, &name, keys.iter().map(String::as_str).collect()).await?);
    }
    Ok(values.into_iter().collect())
}

/// The value of each of these keys in one Secret, or `None` for one that is gone. The secrets that were expanded
/// into its values follow.
pub async fn read(cluster: &Cluster, namespace: &str, name: &str, keys: BTreeSet<&str>) -> Result<Vec<Option<Secret>>> {
    let path = Key { kind: Kind::Secret, namespace: namespace.into(), name: name.into() }.path();
    let secret = cluster.get::<core::Secret>(&path).await?;
    let data = secret.and_then(|secret| secret.data).unwrap_or_default();
    let value_of = |key| data.get(key).map(|value| Secret::from(String::from_utf8_lossy(&value.0)));
    let mut values = Vec::from_iter(keys.into_iter().map(value_of));
    values.extend(value_of(Bundle::PARTS).iter().flat_map(Bundle::parts_in).map(Some));
    Ok(values)
}

/// The keys that are used of each Secret, in the two ways in which Towline's pods use any.
fn references(spec: core::PodSpec) -> BTreeMap<String, BTreeSet<String>> {
    let mut references = BTreeMap::<_, BTreeSet<_>>::new();
    let containers = spec.containers.into_iter().chain(spec.init_containers.into_iter().flatten());
    let variables = containers.flat_map(|container| container.env).flatten();
    for selector in variables.filter_map(|variable| variable.value_from?.secret_key_ref) {
        if selector.optional != Some(true) {
            references.entry(selector.name).or_default().insert(selector.key);
        }
    }
    for volume in spec.volumes.into_iter().flatten().filter_map(|volume| volume.secret) {
        if let (Some(name), Some(items)) = (volume.secret_name, volume.items) {
            references.entry(name).or_default().extend(items.into_iter().map(|item| item.key));
        }
    }
    references
}

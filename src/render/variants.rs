//! Variants of a finished manifest, for the steps on the way to it.
//!
//! A workload is changed as JSON, because the types would drop what they don't know of its frozen template.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::{
    api::{apps::v1 as apps, discovery::v1 as discovery},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Manifest,
    fields::{int, to_json},
    volumes,
};
use crate::model::{
    kind::{Key, Kind},
    labels::{self, Part},
};

/// Longer than any deadline, and shorter than the Deployment's own, as Kubernetes demands.
const NEVER_AVAILABLE_SECONDS: i32 = i32::MAX / 2;

pub fn with_count(workload: &Manifest, count: u32) -> Manifest {
    let mut variant = workload.clone();
    variant.json["spec"]["replicas"] = count.into();
    variant
}

/// Without a partition, Kubernetes makes a deleted member anew from the old template. This is no
/// part of the manifest itself, whose digest is stored.
pub fn with_partition(mut workload: Manifest) -> Manifest {
    if workload.key.kind == Kind::StatefulSet {
        let update = &mut workload.json["spec"]["updateStrategy"]["rollingUpdate"];
        if update.is_null() {
            *update = to_json(&apps::RollingUpdateStatefulSetStrategy { partition: Some(0), ..Default::default() });
        }
    }
    workload
}

/// A StatefulSet whose claim templates keep these sizes, because Kubernetes lets nobody change them.
pub fn with_claim_sizes(mut workload: Manifest, sizes: &BTreeMap<String, String>) -> Manifest {
    let templates = workload.json.pointer_mut("/spec/volumeClaimTemplates").and_then(Value::as_array_mut);
    for template in templates.into_iter().flatten() {
        if let Some(size) = template["metadata"]["name"].as_str().and_then(|name| sizes.get(name)) {
            template["spec"]["resources"]["requests"]["storage"] = size.clone().into();
        }
    }
    workload
}

/// The claim that a StatefulSet would make from one of its templates, for the member with that number.
pub fn member_claim(workload: &Manifest, template: &Value, ordinal: u32) -> Manifest {
    let volume = template["metadata"]["name"].as_str().unwrap_or_default();
    let name = volumes::member_claim_name(&volumes::claim_name(volume, &workload.key.name), ordinal);
    let key = Key { kind: Kind::PersistentVolumeClaim, namespace: workload.key.namespace.clone(), name };
    let api = key.kind.api();
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": template["metadata"]["labels"]});
    let json = json!({"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata, "spec": template["spec"]});
    Manifest { key, part: Part::Volume, json }
}

/// A Deployment that removes one old pod before its successor is there.
pub fn making_room(workload: &Manifest) -> Manifest {
    let mut variant = workload.clone();
    variant.json["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] = 1.into();
    variant
}

/// A workload without pods, which remembers the count that it had.
pub fn emptied(workload: &Manifest, count: u32) -> Manifest {
    let mut variant = with_count(workload, 0);
    variant.json["metadata"]["annotations"][labels::EMPTIED_FROM] = count.to_string().into();
    variant
}

/// How many of a StatefulSet's members stay as they are while it surges. It can't have more pods
/// than members, so it makes do with half.
pub fn kept_members(count: u32) -> u32 {
    count / 2
}

/// A workload that starts new pods and holds on to old ones.
pub fn surging(workload: &Manifest, count: u32) -> Manifest {
    let mut variant = workload.clone();
    let spec = &mut variant.json["spec"];
    if workload.key.kind == Kind::StatefulSet {
        let partition = Some(int(kept_members(count)));
        spec["updateStrategy"]["rollingUpdate"] =
            to_json(&apps::RollingUpdateStatefulSetStrategy { partition, ..Default::default() });
    } else {
        // An old pod goes only when a new one is available. Ready is enough to get traffic.
        spec["minReadySeconds"] = NEVER_AVAILABLE_SECONDS.into();
        spec["strategy"]["rollingUpdate"] = to_json(&apps::RollingUpdateDeployment {
            max_unavailable: Some(IntOrString::Int(0)),
            max_surge: Some(IntOrString::String("100%".into())),
        });
    }
    variant
}

/// A rule's Service that keeps this node port. Kubernetes would choose a new one for a port that is
/// added, such as UDP beside TCP, or that gets another number.
pub fn with_node_port(service: &Manifest, node_port: u32) -> Manifest {
    let mut variant = service.clone();
    if let Some(Value::Array(ports)) = variant.json.pointer_mut("/spec/ports")
        && ports.iter().all(|port| port["port"] == ports[0]["port"])
    {
        for port in ports.iter_mut().filter(|port| port["nodePort"].is_null()) {
            port["nodePort"] = node_port.into();
        }
    }
    variant
}

/// An EndpointSlice in which these addresses are ready. Any other object stays as it is.
pub fn with_ready(slice: &Manifest, addresses: &HashSet<&str>) -> Manifest {
    let Ok(mut typed) = discovery::EndpointSlice::deserialize(&slice.json) else { return slice.clone() };
    for endpoint in &mut typed.endpoints {
        if endpoint.addresses.iter().any(|address| addresses.contains(address.as_str())) {
            endpoint.conditions.get_or_insert_default().ready = Some(true);
        }
    }
    Manifest { json: to_json(&typed), ..slice.clone() }
}

/// A DNS alias has no endpoint that could be unready, so it is taken out of traffic by leading it to this name.
const NOWHERE: &str = "barred.invalid";

/// The merge patch that takes an ExternalName Service for that domain out of traffic, or puts it back.
pub fn barring(domain: &str, is_barred: bool) -> Value {
    json!({
        "metadata": {"annotations": {labels::BARRED: is_barred.then_some(domain)}},
        "spec": {"externalName": if is_barred { NOWHERE } else { domain }},
    })
}

/// A live Service as it is when it isn't barred. `None` if that is how it is.
pub fn unbarred(service: &Value) -> Option<Value> {
    if service["spec"]["externalName"] != NOWHERE {
        return None;
    }
    let domain = service["metadata"]["annotations"][labels::BARRED].as_str()?;
    let mut unbarred = service.clone();
    unbarred["spec"]["externalName"] = domain.into();
    Some(unbarred)
}

/// Leaves a Service out of traffic, if it is to keep the domain that was barred.
pub fn still_barred(service: &Manifest, barred: &[(String, bool)]) -> Manifest {
    let mut variant = service.clone();
    if barred.iter().any(|(domain, _)| service.json["spec"]["externalName"] == **domain) {
        variant.json["spec"]["externalName"] = NOWHERE.into();
    }
    variant
}

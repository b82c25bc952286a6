//! The little that the store keeps of an object.

use serde_json::{Value, json};

use super::{Owner, pod::Pod};
use crate::model::{
    digest,
    kind::{Key, Kind},
    labels::{self, Part},
    quantity,
    release::Probe,
};

#[derive(Clone, Debug)]
pub struct Object {
    pub key: Key,
    pub uid: String,
    pub version: u64,
    pub service: Option<String>,
    pub part: Option<Part>,
    pub terminating: bool,
    /// Changes when someone edits what Towline wrote, and not when a controller does its work.
    pub fingerprint: String,
    pub detail: Detail,
}

#[derive(Clone, Debug)]
pub enum Detail {
    None,
    Workload(Box<Workload>),
    Pod(Box<Pod>),
    Claim(Box<Claim>),
    Endpoints(Box<Endpoints>),
    /// Of a Service for a TCP or UDP rule.
    NodePort(u32),
    /// Of an Ingress with a finalizer, which may go on serving this domain after it is deleted.
    LingeringDomain(String),
}

#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Its controller has seen the latest spec, so the counts below are about that.
    pub observed: bool,
    pub revision: String,
    pub wanted: u32,
    pub total: u32,
    pub updated: u32,
    pub available: u32,
    /// Why a Deployment can't create pods.
    pub failure: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub bytes: f64,
    pub class: Option<String>,
    pub access_mode: String,
    pub bound: bool,
}

/// A third-party service's EndpointSlice, or its ExternalName Service.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    pub probe: Option<Probe>,
    /// Each address, and whether it is healthy.
    pub addresses: Vec<(String, bool)>,
    /// The prober's last word.
    pub health: Option<String>,
}

pub(super) fn text(json: &Value) -> Option<String> {
    json.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub(super) fn items(json: &Value) -> impl Iterator<Item = &Value> {
    json.as_array().into_iter().flatten()
}

pub(super) fn number(json: &Value) -> u32 {
    json.as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

pub fn node_port(service: &Value) -> Option<u32> {
    Some(number(&service["spec"]["ports"][0]["nodePort"])).filter(|&port| port > 0)
}

/// Versions of one kind can be compared as numbers.
pub fn version_of(json: &Value) -> u64 {
    json["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse().ok()).unwrap_or(0)
}

impl Object {
    pub fn project(kind: Kind, json: &Value) -> Self {
        let metadata = &json["metadata"];
        let field = |name: &str| text(&metadata[name]).unwrap_or_default();
        Self {
            key: Key { kind, namespace: field("namespace"), name: field("name") },
            uid: field("uid"),
            version: version_of(json),
            service: text(&metadata["labels"][labels::SERVICE]),
            part: metadata["labels"][labels::PART].as_str().and_then(|part| part.parse().ok()),
            terminating: !metadata["deletionTimestamp"].is_null(),
            fingerprint: fingerprint(kind, json),
            detail: match kind {
                Kind::Deployment | Kind::StatefulSet => Detail::Workload(Box::new(workload(json))),
                Kind::Pod => Detail::Pod(Box::new(Pod::project(json))),
                Kind::PersistentVolumeClaim => Detail::Claim(Box::new(claim(json))),
                Kind::EndpointSlice => Detail::Endpoints(Box::new(endpoints(json))),
                Kind::Service if json["spec"]["type"] == "ExternalName" => Detail::Endpoints(Box::new(endpoints(json))),
                Kind::Service => node_port(json).map_or(Detail::None, Detail::NodePort),
                Kind::Ingress if items(&metadata["finalizers"]).next().is_some() => {
                    text(&json["spec"]["rules"][0]["host"]).map_or(Detail::None, Detail::LingeringDomain)
                }
                _ => Detail::None,
            },
        }
    }

    pub fn owner(&self) -> Option<Owner> {
        self.service.as_deref().map(|service| Owner::new(&self.key.namespace, service))
    }

    /// The count in a workload's spec.
    pub fn replicas(&self) -> Option<u32> {
        match &self.detail {
            Detail::Workload(workload) => Some(workload.wanted),
            _ => None,
        }
    }
}

fn fingerprint(kind: Kind, json: &Value) -> String {
    let (labels, annotations) = (&json["metadata"]["labels"], &json["metadata"]["annotations"]);
    match kind {
        Kind::Pod | Kind::PersistentVolumeClaim => String::new(),
        // Their data is not watched, but no controller touches them either.
        Kind::ConfigMap | Kind::Secret => version_of(json).to_string(),
        Kind::EndpointSlice => {
            let addresses = Vec::from_iter(items(&json["endpoints"]).map(|endpoint| &endpoint["addresses"]));
            digest::of_json(&(labels, &annotations[labels::PROBE], &json["ports"], addresses), 16)
        }
        _ => {
            let spec = Vec::from_iter(
                json["spec"].as_object().into_iter().flatten().filter(|(field, _)| *field != "replicas"),
            );
            let annotations = if kind == Kind::Ingress { annotations } else { &annotations[labels::PROBE] };
            digest::of_json(&(labels, annotations, spec), 16)
        }
    }
}

fn workload(json: &Value) -> Workload {
    let status = &json["status"];
    let failure = items(&status["conditions"])
        .find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True");
    Workload {
        observed: status["observedGeneration"].as_u64() >= json["metadata"]["generation"].as_u64(),
        revision: text(&json["spec"]["template"]["metadata"]["labels"][labels::REVISION]).unwrap_or_default(),
        wanted: number(&json["spec"]["replicas"]),
        total: number(&status["replicas"]),
        updated: number(&status["updatedReplicas"]),
        available: number(&status["availableReplicas"]),
        failure: failure.and_then(|condition| text(&condition["message"])),
    }
}

fn claim(json: &Value) -> Claim {
    let spec = &json["spec"];
    Claim {
        bytes: spec["resources"]["requests"]["storage"].as_str().and_then(quantity::parse).unwrap_or(0.0),
        class: text(&spec["storageClassName"]),
        access_mode: text(&spec["accessModes"][0]).unwrap_or_default(),
        bound: json["status"]["phase"] == "Bound",
    }
}

fn endpoints(json: &Value) -> Endpoints {
    let annotations = &json["metadata"]["annotations"];
    let probe: Option<Probe> = annotations[labels::PROBE].as_str().and_then(|probe| serde_json::from_str(probe).ok());
    let health = text(&annotations[labels::HEALTH]);
    let addresses = match text(&json["spec"]["externalName"]) {
        Some(domain) => {
            vec![(domain.clone(), probe.is_none() || health == Some(format!("{domain}: {}", labels::HEALTHY)))]
        }
        None => items(&json["endpoints"])
            .filter_map(|it| Some((text(&it["addresses"][0])?, it["conditions"]["ready"] == json!(true))))
            .collect(),
    };
    Endpoints { probe, addresses, health }
}

//! From releases to objects. No I/O.
//!
//! Digests of what is rendered here are stored. So the JSON of an existing release must not change,
//! not even by an empty list, or a new version of Towline would rewrite objects and replace pods.

mod autoscaler;
mod aws;
pub mod bridge;
mod budget;
pub mod canary;
pub mod check;
mod config;
mod config_objects;
mod fields;
pub mod gateway;
pub mod isolation;
pub mod job;
pub mod patch;
mod placement;
pub mod policy;
mod probes;
pub mod pull_secret;
mod routes;
mod rules;
mod security;
mod services;
pub mod suspension;
pub mod template;
#[cfg(test)]
mod tests;
pub mod variants;
pub mod volumes;
mod workload;

use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::{Metadata, api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;
use serde_json::Value;

use crate::model::{
    cluster_addresses::Allowance,
    definition::PodSecurity,
    gateway::Tls,
    image::Pinning,
    keyring::Keyring,
    kind::{Key, Kind},
    labels::{self, Part},
    name,
    release::{Identity, Release},
};

pub use config_objects::holds_bundle;
pub use fields::escape;
pub use pull_secret::pull_secret;
pub use routes::{issued_secret_name, refused_annotations, route_keys};

/// The operator's choices that shape objects.
#[derive(Clone, Debug, Default)]
pub struct RenderSettings {
    pub pool: String,
    pub ingress_class: Option<String>,
    /// Keys, or prefixes that end in `*`.
    pub allowed_annotations: Vec<String>,
    /// What makes the ingress controller redirect to HTTPS.
    pub redirect_annotation: Option<(String, String)>,
    /// The Gateway that rules become routes on, in place of Ingresses.
    pub gateway: Option<Key>,
    pub gateway_tls: Tls,
    /// The ClusterIssuers that rules may name.
    pub issuers: Vec<String>,
    /// No tenant gets a looser level than this.
    pub pod_security: Option<PodSecurity>,
    /// The keys of a pod's labels and annotations, or prefixes that end in `*`.
    pub allowed_pod_metadata: Vec<String>,
    pub pod_patch: Option<Value>,
    /// Pods in these namespaces may reach isolated tenants.
    pub trusted_namespaces: Vec<String>,
    /// So may these networks.
    pub trusted_networks: Vec<IpNet>,
    /// Endpoints may be in these networks, even where those are the cluster's own.
    pub endpoint_networks: Vec<IpNet>,
    pub cluster_domain: String,
    /// The taints that pods may tolerate: keys, or prefixes that end in `*`.
    pub tolerations: Vec<String>,
    pub pinning: Pinning,
    pub keys: Keyring,
}

impl RenderSettings {
    /// Where the endpoints of a service in that namespace may lead.
    pub fn allowance<'a>(&'a self, namespace: &'a str) -> Allowance<'a> {
        Allowance {
            namespace,
            trusted_namespaces: &self.trusted_namespaces,
            networks: &self.endpoint_networks,
            cluster_domain: &self.cluster_domain,
        }
    }
}

/// Whether a key is in a list of keys, and of prefixes that end in `*`.
pub fn is_allowed(key: &str, allowed: &[String]) -> bool {
    allowed.iter().any(|entry| match entry.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => entry == key,
    })
}

/// One object, as it is sent to the API server.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub key: Key,
    pub part: Part,
    pub json: Value,
}

/// The objects of a release, in the order in which to apply them. A closed service keeps only
/// its volumes and its cluster IPs.
pub fn objects(release: &Release, open: bool, settings: &RenderSettings) -> Vec<Manifest> {
    let canary_weight = match &release.canary {
        Some(canary) if open => Some(canary.weight),
        _ => None,
    };
    let renderer = Renderer { release, settings, canary_weight };
    let mut objects = renderer.claims();
    objects.extend(renderer.services(open));
    if open {
        objects.extend(renderer.routes());
        objects.extend(renderer.workload());
        objects.extend(renderer.budget());
        for object in renderer.canary_workload() {
            if objects.iter().all(|shared| shared.key != object.key) {
                objects.push(object);
            }
        }
    }
    objects.sort_by_key(|object| object.part);
    objects
}

/// The tenant's pull secret. Every pod names it, so that new credentials replace no pod.
pub fn pull_secret_name(pool: &str) -> String {
    name::legal(&format!("{pool}-registry"), 63)
}

/// A tenant's Namespace, for when Towline has to create it.
pub fn namespace(name: &str, pool: &str, tenant: &str) -> Value {
    let metadata =
        ObjectMeta { name: Some(name.into()), labels: Some(tenant_labels(pool, tenant)), ..Default::default() };
    fields::to_json(&core::Namespace { metadata, ..Default::default() })
}

/// All that Towline writes to a namespace that it didn't create. That label alone never has one deleted.
pub fn label_of_namespace(live: &core::Namespace, tenant: &str) -> Value {
    let metadata = ObjectMeta {
        name: live.metadata.name.clone(),
        uid: live.metadata.uid.clone(),
        labels: Some(fields::string_map([(labels::TENANT, tenant)])),
        ..Default::default()
    };
    fields::to_json(&core::Namespace { metadata, ..Default::default() })
}

pub fn tenant_labels(pool: &str, tenant: &str) -> BTreeMap<String, String> {
    fields::string_map([(labels::MANAGED_BY, labels::MANAGER), (labels::POOL, pool), (labels::TENANT, tenant)])
}

fn service_labels(pool: &str, identity: &Identity, part: Part) -> BTreeMap<String, String> {
    let mut all = tenant_labels(pool, &identity.tenant_id);
    all.extend(fields::string_map([(labels::SERVICE, &*identity.service_id), (labels::PART, part.into())]));
    all
}

/// Renders the objects of one release. Each file of this module adds the methods for its kinds.
struct Renderer<'a> {
    release: &'a Release,
    settings: &'a RenderSettings,
    /// `None` if there are no pods of a canary to tell from the stable ones.
    canary_weight: Option<u32>,
}

impl Renderer<'_> {
    /// Finishes an object: it gets its name, its namespace and the service's labels, beside any of its own.
    fn manifest<R>(&self, kind: Kind, part: Part, name: String, mut object: R) -> Manifest
    where
        R: Metadata<Ty = ObjectMeta> + Serialize,
    {
        assert_eq!(kind.api().kind, R::KIND);
        let identity = &self.release.identity;
        let key = Key { kind, namespace: identity.namespace.to_string(), name };
        let metadata = object.metadata_mut();
        metadata.name = Some(key.name.clone());
        metadata.namespace = Some(key.namespace.clone());
        metadata.labels.get_or_insert_default().extend(service_labels(&self.settings.pool, identity, part));
        Manifest { key, part, json: fields::to_json(&object) }
    }

    fn selector(&self) -> BTreeMap<String, String> {
        selector(&self.settings.pool, &self.release.identity)
    }
}

/// A workload's selector can never change, so it holds only what never does.
fn selector(pool: &str, identity: &Identity) -> BTreeMap<String, String> {
    fields::string_map([(labels::POOL, pool), (labels::SERVICE, &identity.service_id)])
}

//! From definitions to releases, and from releases to objects. No I/O.

pub mod compose;
mod expand;
mod routes;
mod services;
mod template;
#[cfg(test)]
mod tests;
pub mod variables;
pub mod volumes;
mod workload;

use serde_json::{Value, json};

use crate::model::{
    json::merged,
    kind::{Key, Kind},
    labels::{self, Part},
    name,
    release::{Identity, Release},
};

pub use routes::refused_annotations;

/// The operator's choices that shape objects.
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub pool: String,
    pub ingress_class: Option<String>,
    /// Keys, or prefixes that end in `*`.
    pub allowed_annotations: Vec<String>,
    /// What makes the ingress controller redirect to HTTPS.
    pub redirect_annotation: Option<(String, String)>,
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
pub fn objects(release: &Release, open: bool, style: &Style) -> Vec<Manifest> {
    let maker = Maker { release, style };
    let mut objects = maker.claims();
    objects.extend(maker.services(open));
    if open {
        objects.extend(maker.routes());
        objects.extend(maker.workload());
    }
    objects.sort_by_key(|object| object.part);
    objects
}

/// The tenant's pull secret. Every pod names it, so that new credentials replace no pod.
pub fn pull_secret_name(pool: &str) -> String {
    name::legal(&format!("{pool}-registry"), 63)
}

pub fn tenant_labels(pool: &str, tenant: &str) -> Value {
    json!({labels::MANAGED_BY: labels::MANAGER, labels::POOL: pool, labels::TENANT: tenant})
}

fn service_labels(pool: &str, identity: &Identity, part: Part) -> Value {
    merged(tenant_labels(pool, &identity.tenant_id), json!({labels::SERVICE: identity.service_id, labels::PART: part}))
}

struct Maker<'a> {
    release: &'a Release,
    style: &'a Style,
}

impl Maker<'_> {
    fn manifest(&self, kind: Kind, part: Part, name: String, body: Value) -> Manifest {
        let (api, identity) = (kind.api(), &self.release.identity);
        let metadata = json!({"name": name, "namespace": identity.namespace, "labels": service_labels(&self.style.pool, identity, part)});
        let json = merged(json!({"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata}), tidy(body));
        Manifest { key: Key { kind, namespace: identity.namespace.to_string(), name }, part, json }
    }

    /// A workload's selector can never change, so it holds only what never does.
    fn selector(&self) -> Value {
        json!({labels::POOL: self.style.pool, labels::SERVICE: self.release.identity.service_id})
    }
}

/// Drops the fields that are null or empty, so that manifests can be written with `Option`s.
fn tidy(mut json: Value) -> Value {
    match &mut json {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = tidy(item.take())),
        Value::Object(fields) => fields.retain(|_, value| {
            *value = tidy(value.take());
            !(value.is_null()
                || value.as_array().is_some_and(Vec::is_empty)
                || value.as_object().is_some_and(|map| map.is_empty()))
        }),
        _ => {}
    }
    json
}

pub fn base64(text: &str) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, text)
}

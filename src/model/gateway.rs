//! As much of the Gateway API as Towline writes and reads. k8s-openapi has only Kubernetes' own kinds.
//!
//! Whatever is written names every group, kind and weight, so that nothing rests on a definition's defaults.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::name::{self, Id};

pub const GROUP: &str = "gateway.networking.k8s.io";

/// What serves a rule's own certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Tls {
    #[default]
    ListenerSet,
    /// A Gateway of the same class, in the tenant's namespace.
    Gateway,
}

/// The name of the ListenerSet or Gateway that has a service's certificate for a domain. It follows from ids
/// alone, because the routes of the tenant's other services name it too.
pub fn listener_holder(service: &Id, domain: &str) -> String {
    name::derived(service, "tls", &format!("{service}/{domain}"), 63)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParentRef {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
}

/// Of a Gateway or a ListenerSet.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenersSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_ref: Option<ParentRef>,
    #[serde(skip_serializing)]
    pub allowed_listeners: Option<Allowed>,
    pub listeners: Vec<Listener>,
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    pub infrastructure: Option<Infrastructure>,
}

/// For what a controller makes to serve a Gateway. Without it, Istio gives that the Gateway's own labels.
#[derive(Debug, Serialize)]
pub struct Infrastructure {
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub protocol: String,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    pub tls: Option<ListenerTls>,
    pub allowed_routes: Allowed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowed {
    pub namespaces: Namespaces,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Namespaces {
    /// `All`, `Selector`, `Same` or `None`.
    pub from: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListenerTls {
    pub mode: &'static str,
    pub certificate_refs: Vec<LocalRef>,
}

/// An object of the core group, in the same namespace.
#[derive(Clone, Debug, Serialize)]
pub struct LocalRef {
    pub group: &'static str,
    pub kind: &'static str,
    pub name: String,
}

/// Of an HTTPRoute or a GRPCRoute.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteSpec {
    pub parent_refs: Vec<ParentRef>,
    pub hostnames: Vec<String>,
    #[serde(skip_deserializing)]
    pub rules: Vec<RouteRule>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteRule {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<Match>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backend_refs: Vec<BackendRef>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Match {
    Path {
        r#type: &'static str,
        value: String,
    },
    Method {
        r#type: &'static str,
        service: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        method: Option<String>,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    pub r#type: &'static str,
    pub request_redirect: Redirect,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Redirect {
    pub scheme: &'static str,
    pub port: u16,
    pub status_code: u16,
}

#[derive(Debug, Serialize)]
pub struct BackendRef {
    #[serde(flatten)]
    pub service: LocalRef,
    pub port: u32,
    pub weight: u32,
}

//! As much of the Gateway API as Towline writes and reads. k8s-openapi has only Kubernetes' own kinds.
//!
//! Whatever is written names every group, kind and weight, so that nothing rests on a definition's defaults.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    name::{self, Id},
    text,
};

pub const GROUP: &str = "gateway.networking.k8s.io";
/// A route can have 32 parents, so a domain keeps only this many listeners, and this many other services.
pub const MOST_PARENTS: usize = 10;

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

/// One thing that a controller says of an object.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    reason: String,
    message: String,
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn words(&self) -> String {
        text::clip(format!("{}: {}", self.reason, self.message).trim_end_matches([':', ' ']), 300)
    }
}

/// A Gateway or a ListenerSet, as the cluster has it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct LiveGateway {
    pub spec: ListenersSpec,
    pub status: GatewayStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct GatewayStatus {
    conditions: Vec<Condition>,
}

impl LiveGateway {
    /// Why it isn't `Programmed`, if it isn't.
    pub fn fault(&self) -> Option<String> {
        let conditions = &self.status.conditions;
        let find = |name, status| conditions.iter().find(|it| it.r#type == name && it.status == status);
        if find("Programmed", "True").is_some() {
            return None;
        }
        let class = self.spec.gateway_class_name.as_ref().map(|it| format!(" of its class {it}")).unwrap_or_default();
        let refusal = find("Accepted", "False").or(find("Programmed", "False")).map(Condition::words);
        Some(refusal.unwrap_or_else(|| format!("no controller{class} has said that it serves it")))
    }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub status_code: u16,
}

#[derive(Debug, Serialize)]
pub struct BackendRef {
    #[serde(flatten)]
    pub service: LocalRef,
    pub port: u32,
    pub weight: u32,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_gateway_has_a_fault_until_it_is_programmed() {
        let fault = |conditions: Value| {
            let json = json!({"spec": {"gatewayClassName": "c"}, "status": {"conditions": conditions}});
            LiveGateway::deserialize(json).unwrap().fault()
        };
        let said = |kind, status| json!({"type": kind, "status": status, "reason": "AddressNotAssigned"});
        assert_eq!(fault(json!([said("Programmed", "True")])), None);
        let pending = json!([said("Accepted", "True"), said("Programmed", "False")]);
        assert_eq!(fault(pending).unwrap(), "AddressNotAssigned");
        // The real definition fills this in for a Gateway that nobody has looked at.
        for unserved in [json!([]), json!([said("Accepted", "Unknown"), said("Programmed", "Unknown")])] {
            assert!(fault(unserved).unwrap().starts_with("no controller of its class c"));
        }
    }
}

//! HTTP rules as routes on a Gateway, and the listeners that serve their certificates.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::json;

use super::{
    Manifest, Renderer,
    fields::{non_empty, string_map},
    routes::ISSUER,
    service_labels,
};
use crate::model::{
    definition::Protocol,
    gateway::{
        Allowed, BackendRef, Filter, GROUP, Infrastructure, Listener, ListenerTls, ListenersSpec, LocalRef, Match,
        Namespaces, ParentRef, Redirect, RouteRule, RouteSpec, Tls, listener_holder,
    },
    kind::{Key, Kind},
    labels::{self, Part},
    proxy::Proxy,
    release::{Gateway, HttpRule, Port},
};

/// The names of a service's own listeners.
const HTTP: &str = "http";
const HTTPS: &str = "https";
/// Has cert-manager answer an HTTP-01 challenge on the Gateway, since the ListenerSet takes no plain HTTP.
const CHALLENGE_ON_PARENT: &str = "acme.cert-manager.io/http01-parentreffallback";

pub fn holder_kind(tls: Tls) -> Kind {
    match tls {
        Tls::ListenerSet => Kind::ListenerSet,
        Tls::Gateway => Kind::Gateway,
    }
}

/// What a GRPCRoute matches for a path. `None` if that is not `/`, `/package.Service` or `/package.Service/Method`.
pub fn grpc_matches(path: &str) -> Option<Vec<Match>> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| !c.is_ascii_digit()) && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
    let (service, method) = match parts[..] {
        [] => return Some(Vec::new()),
        [service] => (service, None),
        [service, method] => (service, Some(method)),
        _ => return None,
    };
    let is_valid = service.split('.').chain(method).all(is_word);
    is_valid.then(|| vec![Match::Method { r#type: "Exact", service: service.into(), method: method.map(Into::into) }])
}

impl Renderer<'_> {
    pub(super) fn on_gateway(&self, gateway: &Gateway) -> Vec<Manifest> {
        let network = &self.release.network;
        let securing = gateway.domains.keys().filter_map(|domain| network.securing(domain));
        let mut objects = Vec::from_iter(securing.map(|rule| self.listener_holder(gateway, rule)));
        for rule in &network.http_rules {
            objects.extend(self.route(gateway, rule));
            objects.extend(self.redirect(gateway, rule));
        }
        objects
    }

    /// Each domain has one of its own, because cert-manager's annotation holds for all listeners of an object.
    fn listener_holder(&self, gateway: &Gateway, rule: &HttpRule) -> Manifest {
        let listener = |name: &str, port| Listener {
            name: name.into(),
            protocol: name.to_uppercase(),
            port,
            hostname: Some(rule.domain.to_string()),
            tls: None,
            allowed_routes: Allowed { namespaces: Namespaces { from: "Same".into() } },
        };
        let secrets = self.secret_of(rule).map(|name| LocalRef { group: "", kind: "Secret", name });
        let tls = ListenerTls { mode: "Terminate", certificate_refs: Vec::from_iter(secrets) };
        let mut spec = ListenersSpec::default();
        spec.listeners.push(Listener { tls: Some(tls), ..listener(HTTPS, gateway.https_port) });
        match gateway.tls {
            Tls::ListenerSet => spec.parent_ref = Some(shared(gateway, None)),
            Tls::Gateway => {
                // This Gateway may get an address of its own. The domain can lead to only one, so plain HTTP must
                // arrive here too.
                spec.listeners.push(listener(HTTP, gateway.http_port));
                spec.gateway_class_name = Some(gateway.class.clone());
                if self.release.network.has_unique_targets {
                    let labels = string_map([(labels::GATEWAY_OF, &*self.release.identity.service_id)]);
                    spec.infrastructure = Some(Infrastructure { labels });
                }
            }
        }
        let mut annotations = BTreeMap::from_iter(rule.issuer.iter().map(|it| (ISSUER.to_owned(), it.to_string())));
        if rule.issuer.is_some() && gateway.tls == Tls::ListenerSet && self.release.network.has_unique_targets {
            annotations.insert(CHALLENGE_ON_PARENT.into(), "true".into());
        }
        let name = listener_holder(&self.release.identity.service_id, &rule.domain);
        self.custom_manifest(holder_kind(gateway.tls), name, annotations, spec)
    }

    fn route(&self, gateway: &Gateway, rule: &HttpRule) -> Option<Manifest> {
        let network = &self.release.network;
        let port = rule.target(&network.ports)?;
        let mut parent_refs = self.holders(gateway, rule, HTTPS);
        if network.securing(&rule.domain).is_none() {
            parent_refs.push(shared(gateway, None));
            if gateway.tls == Tls::Gateway {
                parent_refs.extend(self.holders(gateway, rule, HTTP));
            }
        } else if !rule.redirects() {
            parent_refs.extend(self.plain_listeners(gateway, rule));
        }
        let is_mixed = gateway.domains.get(&rule.domain).is_some_and(|domain| domain.mixes_protocols);
        let (kind, matches) = match port.protocol {
            Protocol::Grpc if !is_mixed => (Kind::GRPCRoute, grpc_matches(&rule.path)?),
            _ => (Kind::HTTPRoute, path_matches(rule)),
        };
        let rules = vec![RouteRule { matches, backend_refs: self.backend_refs(port), ..RouteRule::default() }];
        let spec = RouteSpec { parent_refs, hostnames: vec![rule.domain.to_string()], rules };
        Some(self.custom_manifest(
            kind,
            self.route_name("http", rule),
            self.allowed_annotations(&rule.annotations),
            spec,
        ))
    }

    fn backend_refs(&self, port: &Port) -> Vec<BackendRef> {
        let backend = |name, weight| BackendRef {
            service: LocalRef { group: "", kind: "Service", name },
            port: self.offered_port(port).get(),
            weight,
        };
        let weight = self.canary_weight.unwrap_or(0);
        let mut backends = vec![backend(self.backend_name(port), 100_u32.saturating_sub(weight))];
        // A controller may refuse a whole route for a Service without endpoints, whatever its weight.
        if weight > 0 {
            backends.push(backend(self.canary_backend_name(), weight));
        }
        backends
    }

    fn redirect(&self, gateway: &Gateway, rule: &HttpRule) -> Option<Manifest> {
        if !rule.redirects() {
            return None;
        }
        let parent_refs = non_empty(self.plain_listeners(gateway, rule))?;
        // Without a port, some controllers keep that of the request. With one, GKE refuses the route.
        let port = (self.release.network.proxy != Some(Proxy::Google)).then_some(443);
        let request_redirect = Redirect { scheme: "https", port, status_code: 301 };
        let filters = vec![Filter { r#type: "RequestRedirect", request_redirect }];
        let rules = vec![RouteRule { matches: path_matches(rule), filters, ..RouteRule::default() }];
        let spec = RouteSpec { parent_refs, hostnames: vec![rule.domain.to_string()], rules };
        Some(self.custom_manifest(Kind::HTTPRoute, self.route_name("redirect", rule), BTreeMap::new(), spec))
    }

    /// Where plain HTTP arrives for a domain that has a certificate.
    fn plain_listeners(&self, gateway: &Gateway, rule: &HttpRule) -> Vec<ParentRef> {
        if gateway.tls == Tls::Gateway {
            return self.holders(gateway, rule, HTTP);
        }
        let names = gateway.domains.get(&rule.domain).into_iter().flat_map(|domain| &domain.http_listeners);
        names.map(|name| shared(gateway, Some(name))).collect()
    }

    /// That listener of each of the tenant's services that has a certificate for the rule's domain.
    fn holders(&self, gateway: &Gateway, rule: &HttpRule, listener: &str) -> Vec<ParentRef> {
        let identity = &self.release.identity;
        let own = self.release.network.securing(&rule.domain).map(|_| &identity.service_id);
        let sharers = gateway.domains.get(&rule.domain).into_iter().flat_map(|domain| &domain.sharers);
        let parent = |service| ParentRef {
            group: GROUP.into(),
            kind: holder_kind(gateway.tls).api().0.kind,
            namespace: identity.namespace.to_string(),
            name: listener_holder(service, &rule.domain),
            section_name: Some(listener.into()),
        };
        own.into_iter().chain(sharers).map(parent).collect()
    }

    fn custom_manifest(
        &self,
        kind: Kind,
        name: String,
        annotations: BTreeMap<String, String>,
        spec: impl Serialize,
    ) -> Manifest {
        let identity = &self.release.identity;
        let key = Key { kind, namespace: identity.namespace.to_string(), name };
        let metadata = ObjectMeta {
            name: Some(key.name.clone()),
            namespace: Some(key.namespace.clone()),
            labels: Some(service_labels(&self.settings.pool, identity, Part::Network)),
            annotations: non_empty(annotations),
            ..Default::default()
        };
        let api = kind.api();
        let json = json!({"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata, "spec": spec});
        Manifest { key, part: Part::Network, json }
    }
}

/// One of the listeners of the operator's Gateway, or all of them.
fn shared(gateway: &Gateway, listener: Option<&String>) -> ParentRef {
    ParentRef {
        group: GROUP.into(),
        kind: "Gateway".into(),
        namespace: gateway.namespace.clone(),
        name: gateway.name.clone(),
        section_name: listener.cloned(),
    }
}

fn path_matches(rule: &HttpRule) -> Vec<Match> {
    vec![Match::Path { r#type: "PathPrefix", value: rule.path.to_string() }]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grpc_rules_path_names_a_service_or_a_method() {
        let matches = |path| grpc_matches(path).map(|matches| json!(matches));
        assert_eq!(matches("/"), Some(json!([])));
        assert_eq!(matches("/a.B/"), Some(json!([{"method": {"type": "Exact", "service": "a.B"}}])));
        assert_eq!(matches("/a.B/C").unwrap()[0]["method"]["method"], "C");
        assert_eq!(["/a/b/c", "/a-b", "/a..b", "/a/1"].map(matches), [None, None, None, None]);
    }
}

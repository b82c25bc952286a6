//! Ingresses, and the certificates that they serve.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::{core::v1 as core, networking::v1 as networking},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use percent_encoding::percent_decode_str;

use super::{
    Manifest, RenderSettings, Renderer, aws,
    fields::{bytes, int, non_empty},
    is_allowed,
};
use crate::model::{
    definition::Protocol,
    kind::{Key, Kind},
    labels::Part,
    name::{Id, LabelKey},
    proxy::Proxy,
    release::{Certificate, HttpRule, Identity, Network, Port},
    text,
};

/// ingress-nginx redirects whenever there is a certificate, unless it is told not to.
const NGINX_REDIRECT: &str = "nginx.ingress.kubernetes.io/ssl-redirect";
const NGINX_PROTOCOL: &str = "nginx.ingress.kubernetes.io/backend-protocol";
pub(super) const ISSUER: &str = "cert-manager.io/cluster-issuer";

/// The Secret that cert-manager makes for a domain. It is the same behind an Ingress and a Gateway.
pub fn issued_secret_name(identity: &Identity, domain: &str) -> String {
    identity.name_for("issued", domain)
}

fn route_name(identity: &Identity, role: &str, domain: &str, path: &str) -> String {
    identity.name_for(role, &format!("{domain}{path}"))
}

/// Every object that can route a rule's requests to that service.
pub fn route_keys(identity: &Identity, domain: &str, path: &str) -> [Key; 4] {
    let objects =
        [(Kind::Ingress, "http"), (Kind::HTTPRoute, "http"), (Kind::GRPCRoute, "http"), (Kind::HTTPRoute, "redirect")];
    objects.map(|(kind, role)| Key {
        kind,
        namespace: identity.namespace.to_string(),
        name: route_name(identity, role, domain, path),
    })
}

/// A note on the annotations that are left out.
pub fn refused_annotations(network: &Network, settings: &RenderSettings) -> Option<String> {
    let of_http_rules = network.http_rules.iter().flat_map(|rule| rule.annotations.keys());
    let keys = of_http_rules.chain(network.tcp_rules.iter().flat_map(|rule| rule.annotations.keys()));
    let refused: BTreeSet<_> = keys.filter(|key| !is_allowed(key, &settings.allowed_annotations)).collect();
    if refused.is_empty() {
        return None;
    }
    Some(format!("left out, because TOWLINE_INGRESS_ANNOTATIONS doesn't allow them: {}", text::list(refused)))
}

/// A rule's path as that proxy matches it, and its type.
fn ingress_path(path: &str, proxy: Option<Proxy>) -> (String, &'static str) {
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    match proxy {
        Some(Proxy::Traefik) => (percent_decode_str(path).decode_utf8_lossy().into_owned(), "Prefix"),
        // Its webhook refuses any other character in a `Prefix`.
        Some(Proxy::IngressNginx) if !is_plain => (path.to_owned(), "ImplementationSpecific"),
        _ => (path.to_owned(), "Prefix"),
    }
}

impl Renderer<'_> {
    pub(super) fn routes(&self) -> Vec<Manifest> {
        let network = &self.release.network;
        let mut objects = Vec::from_iter(network.certificates.iter().map(|certificate| self.tls_secret(certificate)));
        match &network.gateway {
            Some(gateway) => objects.extend(self.on_gateway(gateway)),
            None => objects.extend(network.http_rules.iter().filter_map(|rule| self.ingress(rule))),
        }
        objects
    }

    /// The name of the Secret with a rule's certificate, if it has one.
    pub(super) fn secret_of(&self, rule: &HttpRule) -> Option<String> {
        if rule.issuer.is_some() {
            return Some(issued_secret_name(&self.release.identity, &rule.domain));
        }
        rule.certificate.as_ref().map(|id| self.tls_secret_name(id))
    }

    pub(super) fn route_name(&self, role: &str, rule: &HttpRule) -> String {
        route_name(&self.release.identity, role, &rule.domain, &rule.path)
    }

    pub(super) fn allowed_annotations(&self, given: &BTreeMap<LabelKey, String>) -> BTreeMap<String, String> {
        let allowed = given.iter().filter(|(key, _)| is_allowed(key, &self.settings.allowed_annotations));
        allowed.map(|(key, value)| (key.to_string(), value.clone())).collect()
    }

    fn tls_secret_name(&self, certificate: &Id) -> String {
        self.release.identity.name_for("tls", certificate)
    }

    fn tls_secret(&self, certificate: &Certificate) -> Manifest {
        let data = BTreeMap::from([
            ("tls.crt".into(), bytes(&certificate.certificate)),
            ("tls.key".into(), bytes(certificate.private_key.expose())),
        ]);
        let secret = core::Secret { type_: Some("kubernetes.io/tls".into()), data: Some(data), ..Default::default() };
        self.manifest(Kind::Secret, Part::Network, self.tls_secret_name(&certificate.id), secret)
    }

    /// Each rule has an Ingress of its own, because annotations belong to the whole Ingress.
    fn ingress(&self, rule: &HttpRule) -> Option<Manifest> {
        let port = rule.target(&self.release.network.ports)?;
        let (path, path_type) = ingress_path(&rule.path, self.release.network.proxy);
        let path =
            networking::HTTPIngressPath { path: Some(path), path_type: path_type.into(), backend: self.backend(port) };
        let tls = self
            .secret_of(rule)
            .map(|name| networking::IngressTLS { hosts: Some(vec![rule.domain.to_string()]), secret_name: Some(name) });
        let ingress = networking::Ingress {
            metadata: ObjectMeta { annotations: non_empty(self.annotations(rule, port)), ..Default::default() },
            spec: Some(networking::IngressSpec {
                ingress_class_name: self.settings.ingress_class.clone(),
                tls: tls.map(|tls| vec![tls]),
                rules: Some(vec![networking::IngressRule {
                    host: Some(rule.domain.to_string()),
                    http: Some(networking::HTTPIngressRuleValue { paths: vec![path] }),
                }]),
                ..Default::default()
            }),
            ..Default::default()
        };
        Some(self.manifest(Kind::Ingress, Part::Network, self.route_name("http", rule), ingress))
    }

    fn backend(&self, port: &Port) -> networking::IngressBackend {
        let number = int(self.offered_port(port).get());
        let service = networking::IngressServiceBackend {
            name: self.backend_name(port),
            port: Some(networking::ServiceBackendPort { number: Some(number), ..Default::default() }),
        };
        networking::IngressBackend { service: Some(service), ..Default::default() }
    }

    fn annotations(&self, rule: &HttpRule, port: &Port) -> BTreeMap<String, String> {
        let mut annotations = BTreeMap::new();
        if rule.has_cloud_defaults && self.release.network.proxy == Some(Proxy::Aws) {
            annotations = aws::of_ingress(&self.release.identity, rule);
        }
        annotations.extend(self.allowed_annotations(&rule.annotations));
        if rule.is_secured() {
            annotations.insert(NGINX_REDIRECT.into(), rule.redirect_https.to_string());
        }
        if rule.redirects() {
            annotations.extend(self.settings.redirect_annotation.clone());
        }
        if let Some(issuer) = &rule.issuer {
            annotations.insert(ISSUER.into(), issuer.to_string());
        }
        if self.backend_protocol(port).is_some() {
            // A rule's own annotation stays, because it may say more, such as GRPCS.
            let protocol = if port.protocol == Protocol::Grpc { "GRPC" } else { "HTTPS" };
            annotations.entry(NGINX_PROTOCOL.into()).or_insert(protocol.into());
        }
        annotations
    }
}

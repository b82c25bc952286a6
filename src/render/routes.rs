//! Ingresses, and the certificates that they serve.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::{core::v1 as core, networking::v1 as networking},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    Manifest, RenderSettings, Renderer,
    fields::{bytes, int, non_empty},
    is_allowed,
};
use crate::model::{
    kind::Kind,
    labels::Part,
    name::Id,
    release::{Certificate, HttpRule, Port},
    text,
};

/// ingress-nginx redirects whenever there is a certificate, unless it is told not to.
const NGINX_REDIRECT: &str = "nginx.ingress.kubernetes.io/ssl-redirect";

/// A note on the annotations that are left out.
pub fn refused_annotations(rules: &[HttpRule], style: &RenderSettings) -> Option<String> {
    let keys = rules.iter().flat_map(|rule| rule.annotations.keys());
    let refused: BTreeSet<_> = keys.filter(|key| !is_allowed(key, &style.allowed_annotations)).collect();
    if refused.is_empty() {
        return None;
    }
    Some(format!("left out, because TOWLINE_INGRESS_ANNOTATIONS doesn't allow them: {}", text::list(refused)))
}

impl Renderer<'_> {
    pub(super) fn routes(&self) -> Vec<Manifest> {
        let network = &self.release.network;
        let secrets = network.certificates.iter().map(|certificate| self.tls_secret(certificate));
        let ingresses = network.http_rules.iter().filter_map(|rule| self.ingress(rule));
        secrets.chain(ingresses).collect()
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
        let path = networking::HTTPIngressPath {
            path: Some(rule.path.to_string()),
            path_type: "Prefix".into(),
            backend: self.backend(port),
        };
        let tls = rule.certificate.as_ref().map(|id| networking::IngressTLS {
            hosts: Some(vec![rule.domain.to_string()]),
            secret_name: Some(self.tls_secret_name(id)),
        });
        let ingress = networking::Ingress {
            metadata: ObjectMeta { annotations: non_empty(self.annotations(rule)), ..Default::default() },
            spec: Some(networking::IngressSpec {
                ingress_class_name: self.style.ingress_class.clone(),
                tls: tls.map(|tls| vec![tls]),
                rules: Some(vec![networking::IngressRule {
                    host: Some(rule.domain.to_string()),
                    http: Some(networking::HTTPIngressRuleValue { paths: vec![path] }),
                }]),
                ..Default::default()
            }),
            ..Default::default()
        };
        let name = self.release.identity.name_for("http", &format!("{}{}", rule.domain, rule.path));
        Some(self.manifest(Kind::Ingress, Part::Network, name, ingress))
    }

    fn backend(&self, port: &Port) -> networking::IngressBackend {
        let number = int(self.offered_port(port).get());
        let service = networking::IngressServiceBackend {
            name: self.service_name(port),
            port: Some(networking::ServiceBackendPort { number: Some(number), ..Default::default() }),
        };
        networking::IngressBackend { service: Some(service), ..Default::default() }
    }

    fn annotations(&self, rule: &HttpRule) -> BTreeMap<String, String> {
        let allowed = rule.annotations.iter().filter(|(key, _)| is_allowed(key, &self.style.allowed_annotations));
        let mut annotations: BTreeMap<_, _> = allowed.map(|(key, value)| (key.to_string(), value.clone())).collect();
        if rule.certificate.is_some() {
            annotations.insert(NGINX_REDIRECT.into(), rule.redirect_https.to_string());
            if rule.redirect_https {
                annotations.extend(self.style.redirect_annotation.clone());
            }
        }
        annotations
    }
}

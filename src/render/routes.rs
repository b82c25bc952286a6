//! Ingresses, and the certificates that they serve.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Maker, Manifest, Style, base64};
use crate::model::{kind::Kind, labels::Part, release::HttpRule, text};

/// ingress-nginx redirects whenever there is a certificate, unless it is told not to.
const NGINX_REDIRECT: &str = "nginx.ingress.kubernetes.io/ssl-redirect";

impl Style {
    fn allows(&self, annotation: &str) -> bool {
        let matches = |allowed: &String| {
            allowed.strip_suffix('*').map_or(allowed == annotation, |prefix| annotation.starts_with(prefix))
        };
        self.allowed_annotations.iter().any(matches)
    }
}

/// A note on the annotations that are left out.
pub fn refused_annotations(rules: &[HttpRule], style: &Style) -> Option<String> {
    let refused: BTreeSet<_> =
        rules.iter().flat_map(|rule| rule.annotations.keys()).filter(|key| !style.allows(key)).collect();
    (!refused.is_empty())
        .then(|| format!("left out, because TOWLINE_INGRESS_ANNOTATIONS doesn't allow them: {}", text::list(refused)))
}

impl Maker<'_> {
    pub(super) fn routes(&self) -> Vec<Manifest> {
        let network = &self.release.network;
        let certificates = network.certificates.iter().map(|it| {
            let data = json!({"tls.crt": base64(&it.certificate), "tls.key": base64(it.private_key.expose())});
            let name = self.release.identity.name_for("tls", &it.id);
            self.manifest(Kind::Secret, Part::Network, name, json!({"type": "kubernetes.io/tls", "data": data}))
        });
        certificates.chain(network.http_rules.iter().filter_map(|rule| self.ingress(rule))).collect()
    }

    /// One for each rule, because annotations belong to the whole Ingress.
    fn ingress(&self, rule: &HttpRule) -> Option<Manifest> {
        let identity = &self.release.identity;
        let port = rule.target(&self.release.network.ports)?;
        let backend =
            json!({"service": {"name": self.service_name(port), "port": {"number": self.offered_port(port)}}});
        let tls = rule
            .certificate
            .iter()
            .map(|id| json!({"hosts": [rule.domain], "secretName": identity.name_for("tls", id)}));
        let body = json!({
            "metadata": {"annotations": self.annotations(rule)},
            "spec": {
                "ingressClassName": self.style.ingress_class,
                "tls": Vec::from_iter(tls),
                "rules": [{"host": rule.domain, "http": {"paths": [{"path": rule.path, "pathType": "Prefix", "backend": backend}]}}],
            },
        });
        Some(self.manifest(
            Kind::Ingress,
            Part::Network,
            identity.name_for("http", &format!("{}{}", rule.domain, rule.path)),
            body,
        ))
    }

    fn annotations(&self, rule: &HttpRule) -> Map<String, Value> {
        let allowed = rule.annotations.iter().filter(|(key, _)| self.style.allows(key));
        let mut annotations: Map<_, _> = allowed.map(|(key, value)| (key.to_string(), json!(value))).collect();
        if rule.certificate.is_some() {
            annotations.insert(NGINX_REDIRECT.into(), rule.redirect_https.to_string().into());
            let redirect = self.style.redirect_annotation.iter().filter(|_| rule.redirect_https);
            annotations.extend(redirect.map(|(key, value)| (key.clone(), json!(value))));
        }
        annotations
    }
}

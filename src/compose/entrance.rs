//! Fits a release's HTTP rules to the way into the cluster. What that can't do is refused, or noted.

use std::collections::{BTreeMap, BTreeSet};

use super::{draft::Draft, paths};
use crate::{
    model::{
        address::Domain,
        definition::{Endpoint, Mistake, Protocol},
        gateway::{ListenersSpec, MOST_PARENTS, Tls},
        kind::{Key, Kind},
        name::Id,
        outcome::{Code, Outcome},
        proxy::Proxy,
        release::{Attachment, Gateway, HttpRule, Network},
        text,
    },
    render::{RenderSettings, gateway::holder_kind, is_allowed},
};

/// What the cluster and SQL have that bears on a service's rules.
#[derive(Debug, Default)]
pub struct Entrance {
    /// The spec of the Gateway that the settings name.
    pub gateway: Option<ListenersSpec>,
    /// Why that Gateway isn't `Programmed`, if it isn't.
    pub gateway_fault: Option<String>,
    /// The controller of the Gateway's class or the Ingresses', where that can be told.
    pub controller: Option<String>,
    /// Without that, the rules keep the proxy that they had.
    pub has_asked_for_controller: bool,
    /// The settings name a class that the cluster doesn't have.
    pub lacks_class: bool,
    /// The domains whose issuer has made no certificate yet.
    pub unissued: Vec<Domain>,
    pub lacks_cert_manager: bool,
    /// For each domain, the tenant's other services that have a certificate for it.
    pub sharers: BTreeMap<Domain, Vec<Id>>,
    /// The domains that lie under another tenant's wildcard at any depth, or are a wildcard over its domains.
    pub contested: Vec<String>,
}

/// Whether it matters to these rules which ingress controller serves them, even while nothing else changes.
pub fn depends_on_controller(network: &Network, settings: &RenderSettings) -> bool {
    let redirects = settings.redirect_annotation.is_none() && network.http_rules.iter().any(HttpRule::redirects);
    redirects || network.has_backends || leads_to_domain(network) || paths::has_escapes(network)
}

/// The kinds of the Gateway API that these rules become.
pub fn kinds(network: &Network, settings: &RenderSettings) -> BTreeSet<Kind> {
    let mut kinds = BTreeSet::new();
    if settings.gateway.is_none() {
        return kinds;
    }
    for rule in &network.http_rules {
        let is_grpc = network.protocol_behind(rule) == Some(Protocol::Grpc) && !network.mixes_protocols(rule);
        kinds.insert(if is_grpc { Kind::GRPCRoute } else { Kind::HTTPRoute });
        if rule.redirects() {
            kinds.insert(Kind::HTTPRoute);
        }
        if rule.is_secured() {
            kinds.insert(holder_kind(settings.gateway_tls));
        }
    }
    kinds
}

/// Why that Gateway can't serve the certificates of rules, if it can't.
pub fn obstacle_to_tls(key: &Key, gateway: &ListenersSpec, tls: Tls) -> Option<String> {
    let from = gateway.allowed_listeners.as_ref().map(|allowed| &*allowed.namespaces.from);
    (tls == Tls::ListenerSet && !matches!(from, Some("All" | "Selector"))).then(|| {
        format!(
            "Gateway {}/{} allows tenants no ListenerSet for their certificates: set its `allowedListeners`, \
             or TOWLINE_GATEWAY_TLS=gateway",
            key.namespace, key.name
        )
    })
}

pub fn not_programmed(key: &Key, fault: &str) -> String {
    format!("Gateway {}/{} is not Programmed: {fault}", key.namespace, key.name)
}

fn leads_to_domain(network: &Network) -> bool {
    Endpoint::domain_among(&network.endpoints).is_some()
}

impl Draft<'_> {
    pub fn take_entrance(&mut self, entrance: &Entrance) -> Result<(), Outcome> {
        self.check_issuers()?;
        self.check_gateway_serves(entrance)?;
        self.release.network.gateway = match self.settings.gateway.as_ref().zip(entrance.gateway.as_ref()) {
            Some((key, spec)) => Some(Box::new(self.gateway(key, spec, entrance)?)),
            None => None,
        };
        if entrance.has_asked_for_controller {
            self.release.network.proxy = entrance.controller.as_deref().and_then(Proxy::of_controller);
            paths::check(&self.release.network)?;
        }
        let network = &self.release.network;
        check_cloud_ingresses(network)?;
        self.notes.extend(match &network.gateway {
            Some(gateway) => notes_on_gateway(network, gateway, self.settings),
            None => notes_on_ingress(network, entrance, self.settings),
        });
        self.notes.extend(notes_on_rules(network, entrance));
        Ok(())
    }

    /// No route moves to a Gateway that doesn't serve. A service that is on it already may still get new pods.
    fn check_gateway_serves(&mut self, entrance: &Entrance) -> Result<(), Outcome> {
        let Some((key, fault)) = self.settings.gateway.as_ref().zip(entrance.gateway_fault.as_ref()) else {
            return Ok(());
        };
        let last = self.release.network.gateway.as_ref();
        if !last.is_some_and(|last| last.namespace == key.namespace && last.name == key.name) {
            return Err(Outcome::failed(Code::GatewayUnavailable, not_programmed(key, fault)));
        }
        self.notes.push(not_programmed(key, fault));
        Ok(())
    }

    fn check_issuers(&self) -> Result<(), Mistake> {
        for issuer in self.release.network.http_rules.iter().filter_map(|rule| rule.issuer.as_deref()) {
            if !self.settings.issuers.iter().any(|allowed| allowed == issuer) {
                return Err(Mistake::new("http_rules", format!("TOWLINE_ISSUERS doesn't list the issuer {issuer}")));
            }
        }
        Ok(())
    }

    fn gateway(&self, key: &Key, spec: &ListenersSpec, entrance: &Entrance) -> Result<Gateway, Outcome> {
        let network = &self.release.network;
        let tls = self.settings.gateway_tls;
        if let Some(domain) = entrance.contested.first() {
            let message = format!(
                "domain {domain} overlaps another tenant's, \
                 because on a Gateway a wildcard stands for any number of labels"
            );
            return Err(Outcome::failed(Code::DomainTaken, message));
        }
        if let Some(obstacle) = obstacle_to_tls(key, spec, tls)
            && network.http_rules.iter().any(HttpRule::is_secured)
        {
            return Err(Outcome::failed(Code::GatewayUnavailable, obstacle));
        }
        if let Some(domain) = entrance.unissued.first().filter(|_| entrance.lacks_cert_manager) {
            let message = format!("{domain} would have no listener for HTTPS, because the cluster has no cert-manager");
            return Err(Outcome::failed(Code::GatewayUnavailable, message));
        }
        let mut domains = BTreeMap::new();
        for rule in &network.http_rules {
            let plain = spec.listeners.iter().filter(|listener| {
                listener.protocol == "HTTP" && listener.hostname.as_ref().is_none_or(|name| overlap(name, &rule.domain))
            });
            let sharers = entrance.sharers.get(&rule.domain).into_iter().flatten();
            let attachment = Attachment {
                http_listeners: plain.map(|listener| listener.name.clone()).take(MOST_PARENTS).collect(),
                sharers: sharers.take(MOST_PARENTS).cloned().collect(),
                awaits_issuer: entrance.unissued.contains(&rule.domain),
                mixes_protocols: network.mixes_protocols(rule),
            };
            domains.insert(rule.domain.clone(), attachment);
        }
        let port = |protocol| spec.listeners.iter().find(|it| it.protocol == protocol).map(|it| it.port);
        Ok(Gateway {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            class: spec.gateway_class_name.clone().unwrap_or_default(),
            http_port: port("HTTP").unwrap_or(80),
            https_port: port("HTTPS").unwrap_or(443),
            tls,
            domains,
        })
    }
}

/// Refuses the new domains that a cloud's controller would not serve as their rules say.
fn check_cloud_ingresses(network: &Network) -> Result<(), Mistake> {
    if network.gateway.is_some() {
        return Ok(());
    }
    for rule in network.http_rules.iter().filter(|rule| rule.has_cloud_defaults) {
        let domain = &rule.domain;
        let paths = network.http_rules.iter().filter(|other| other.domain == *domain).count();
        let reason = match network.proxy {
            Some(Proxy::Aws) if rule.is_secured() => format!(
                "AWS's load balancer reads no certificate from the cluster: \
                 give {domain} the annotation alb.ingress.kubernetes.io/certificate-arn instead"
            ),
            Some(Proxy::Google) if paths > 1 => {
                format!("GKE gives each Ingress an address of its own, so {domain} needs a Gateway for several paths")
            }
            _ => continue,
        };
        return Err(Mistake::new("http_rules", reason));
    }
    Ok(())
}

/// Whether a request can match both host names.
fn overlap(one: &str, other: &str) -> bool {
    let covers = |wide: &str, narrow: &str| wide.strip_prefix('*').is_some_and(|suffix| narrow.ends_with(suffix));
    one == other || covers(one, other) || covers(other, one)
}

/// A note that names the domains of the rules for which something holds, if there are any.
fn note_on(network: &Network, holds: impl Fn(&HttpRule) -> bool, words: &str) -> Option<String> {
    let domains = BTreeSet::from_iter(network.http_rules.iter().filter(|rule| holds(rule)).map(|rule| &rule.domain));
    (!domains.is_empty()).then(|| format!("{words}: {}", text::list(domains)))
}

fn notes_on_rules(network: &Network, entrance: &Entrance) -> Vec<String> {
    let speaks = |rule: &HttpRule, protocol| network.protocol_behind(rule) == Some(protocol);
    let unissued = if entrance.lacks_cert_manager {
        "no certificate is issued, because the cluster has no cert-manager"
    } else {
        "no certificate until cert-manager has issued it"
    };
    // Only ingress-nginx is known not to check the certificate of a pod.
    let checks_pods = network.proxy != Some(Proxy::IngressNginx);
    let notes = [
        note_on(
            network,
            |rule| rule.redirect_https && !rule.is_secured(),
            "not redirected to HTTPS, because the rule has no certificate",
        ),
        note_on(network, |rule| entrance.unissued.contains(&rule.domain), unissued),
        note_on(network, |rule| speaks(rule, Protocol::Mysql), "spoken to in HTTP, though the port is `mysql`"),
        note_on(
            network,
            |rule| speaks(rule, Protocol::Https) && checks_pods,
            "served only if the controller trusts the certificate of the `https` port, or checks none",
        ),
    ];
    notes.into_iter().flatten().collect()
}

fn notes_on_ingress(network: &Network, entrance: &Entrance, settings: &RenderSettings) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(class) = settings.ingress_class.as_ref().filter(|_| entrance.lacks_class) {
        notes.push(format!("the rules may not be served, because the cluster has no IngressClass {class}"));
    }
    if network.proxy == Some(Proxy::IngressNginx) {
        return notes;
    }
    if settings.redirect_annotation.is_none() {
        let words = match &entrance.controller {
            Some(controller) => {
                format!("not redirected to HTTPS, because {controller} needs TOWLINE_REDIRECT_ANNOTATION")
            }
            None => "redirected to HTTPS only by ingress-nginx, because TOWLINE_REDIRECT_ANNOTATION is not set".into(),
        };
        notes.extend(note_on(network, HttpRule::redirects, &words));
    }
    if network.has_backends && network.proxy != Some(Proxy::Traefik) {
        notes.push("a `grpc` or `https` port is served only if the ingress controller follows `appProtocol`".into());
    }
    let words = "served only if the ingress controller follows an ExternalName Service, as Traefik does only with \
                 `allowExternalNameServices`";
    notes.extend(note_on(network, |_| leads_to_domain(network), words));
    notes
}

fn notes_on_gateway(network: &Network, gateway: &Gateway, settings: &RenderSettings) -> Vec<String> {
    let lacks_listener = |rule: &HttpRule| {
        let has_none = gateway.domains.get(&rule.domain).is_some_and(|domain| domain.http_listeners.is_empty());
        has_none && rule.is_secured() && gateway.tls == Tls::ListenerSet
    };
    let is_annotated =
        |rule: &HttpRule| rule.annotations.keys().any(|key| is_allowed(key, &settings.allowed_annotations));
    let notes = [
        note_on(network, lacks_listener, "no plain HTTP and no redirect, because the Gateway has no listener for it"),
        note_on(network, is_annotated, "annotations for an ingress controller have no effect on a Gateway's route"),
        note_on(network, |_| leads_to_domain(network), "served only if the Gateway follows an ExternalName Service"),
    ];
    notes.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests;

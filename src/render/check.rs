//! The address at which a check finds the new pods.
//!
//! It is a Service of the check's own, because the service's may lead to other pods too, or leave out the port. Being
//! headless, it works as soon as DNS has it, and needs no proxy on any node to catch up.

use k8s_openapi::api::core::v1 as core;

use super::{
    Manifest, Renderer,
    services::{headless_spec, service_port},
};
use crate::model::{
    definition::Transport,
    kind::Kind,
    labels::{self, Part},
    quantity::PortNumber,
    release::Release,
};

pub struct Target {
    pub(super) name: String,
    namespace: String,
    /// `None` if the pods have no port.
    port: Option<(PortNumber, Transport)>,
}

impl Target {
    /// `occasion` tells this run of the check from all others.
    pub fn new(release: &Release, occasion: &str) -> Self {
        let network = &release.network;
        let of_rule = network.http_rules.iter().find_map(|rule| rule.target(&network.ports));
        let of_pod = release.pod_spec().into_iter().flat_map(|spec| spec.ports.iter().copied());
        let lowest = of_pod.min_by_key(|&(port, transport)| (transport, port));
        Self {
            name: release.identity.name_for("check", occasion),
            namespace: release.identity.namespace.to_string(),
            port: of_rule.map(|port| (port.port, port.transport())).or(lowest),
        }
    }

    /// As `host:port`.
    pub fn address(&self) -> Option<String> {
        self.port.map(|(port, _)| format!("{}.{}.svc:{port}", self.name, self.namespace))
    }
}

impl Renderer<'_> {
    pub(super) fn target_service(&self, target: &Target) -> Option<Manifest> {
        let (port, transport) = target.port?;
        let mut selector = self.selector();
        selector.insert(labels::REVISION.into(), self.release.revision()?.into());
        let spec = core::ServiceSpec {
            ports: Some(vec![service_port(port, port, transport)]),
            selector: Some(selector),
            ..headless_spec()
        };
        let service = core::Service { spec: Some(spec), ..Default::default() };
        Some(self.manifest(Kind::Service, Part::Job, target.name.clone(), service))
    }
}

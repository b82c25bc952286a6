//! A canary's objects, and how Services tell its pods from the stable ones.
//!
//! A released Deployment's selector can't change, so it matches the canary's pods too. That is harmless, because
//! they have an owner. It also has the autoscaler size the stable side for all of the load, as an abort needs it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use super::{
    Manifest, RenderSettings, Renderer,
    fields::int,
    services::headless_spec,
    template::{self, Role},
};
use crate::model::{
    kind::Kind,
    labels::{self, Part},
    release::{Pod, Release},
};

/// The Services and routes of a release, as they are while its canary has that weight. At 0 they keep out
/// even the pods of a canary that the release no longer has.
pub fn network_at(weight: u32, release: &Release, settings: &RenderSettings) -> Vec<Manifest> {
    let renderer = Renderer { release, settings, canary_weight: Some(weight) };
    [renderer.services(true), renderer.routes()].concat()
}

impl Renderer<'_> {
    /// The pods that the service's own Services lead to.
    pub(super) fn serving_selector(&self) -> BTreeMap<String, String> {
        match self.canary_weight {
            // A controller that serves the rules may copy the other two labels to its own pods.
            None if self.release.network.has_unique_targets => self.selector_of(Part::Workload),
            None => self.selector(),
            Some(weight) if weight == 0 || self.release.network.gateway.is_some() => self.selector_of(Part::Workload),
            Some(100) => self.selector_of(Part::Canary),
            Some(_) => self.selector(),
        }
    }

    fn selector_of(&self, side: Part) -> BTreeMap<String, String> {
        let mut selector = self.selector();
        selector.insert(labels::PART.into(), <&str>::from(side).into());
        selector
    }

    /// The Service through which a Gateway's routes lead to the canary.
    pub(super) fn canary_backend_name(&self) -> String {
        let identity = &self.release.identity;
        if self.release.network.has_unique_targets { identity.canary_target_name() } else { identity.canary_name() }
    }

    pub(super) fn canary_services(&self) -> Vec<Manifest> {
        let ports = Vec::from_iter(self.release.network.open_ports());
        if self.release.canary.is_none() || !self.release.network.has_name() {
            return Vec::new();
        }
        let mut spec = if ports.is_empty() { headless_spec() } else { self.cluster_ip_spec(&ports) };
        spec.selector = Some(self.selector_of(Part::Canary));
        for offered in spec.ports.iter_mut().flatten() {
            let same = ports.iter().filter(|port| int(port.offered().get()) == offered.port);
            let protocol = same.filter_map(|port| self.backend_protocol(port)).next();
            offered.app_protocol = protocol.map(|protocol| protocol.app_protocol.into());
        }
        let service = core::Service { spec: Some(spec), ..Default::default() };
        let mut names = BTreeSet::from([self.release.identity.canary_name()]);
        if self.release.network.gateway.is_some() {
            names.insert(self.canary_backend_name());
        }
        names.into_iter().map(|name| self.manifest(Kind::Service, Part::Network, name, service.clone())).collect()
    }

    /// Its Deployment and its config. Config is named after its content, so the two sides share only what is the same.
    pub(super) fn canary_workload(&self) -> Vec<Manifest> {
        let Some(side) = self.release.canary_side() else { return Vec::new() };
        let Some(pod) = &side.pod else { return Vec::new() };
        let renderer = Renderer { release: &side, ..*self };
        let mut objects = renderer.config(Role::Canary, pod);
        let mut deployment =
            renderer.deployment(pod, Part::Canary, side.identity.canary_name(), self.selector_of(Part::Canary));
        deployment.json["spec"]["template"] = self.canary_template(pod);
        objects.push(deployment);
        objects
    }

    /// It is the template that a promotion gives the stable side, and so has the same revision.
    fn canary_template(&self, pod: &Pod) -> Value {
        let mut template = pod.template.clone();
        template["metadata"]["labels"][labels::PART] = <&str>::from(Part::Canary).into();
        let stable = template::plugin_config_map(Role::Serving, &self.release.identity);
        let own = template::plugin_config_map(Role::Canary, &self.release.identity);
        let volumes = template.pointer_mut("/spec/volumes").and_then(Value::as_array_mut);
        for name in volumes.into_iter().flatten().filter_map(|volume| volume.pointer_mut("/configMap/name")) {
            if *name == *stable {
                *name = own.clone().into();
            }
        }
        template
    }
}

//! Which stored format a release needs.
//!
//! A new field is written only when it is set, and only then does it raise the format. So a release
//! that doesn't use the field is stored as before, and older workers still understand all of it.

use super::{Container, Network, Pod, Probe, Release, is_default};
use crate::model::{definition::VolumeKind, format, name};

impl Release {
    /// The lowest stored format that holds everything in this release.
    pub fn format(&self) -> u16 {
        let has_settings = self.settle_seconds.is_some() || self.fail_fast.is_some() || self.has_budget;
        let fits_format_1 = !has_settings
            && !self.is_job()
            && self.canary.is_none()
            && self.sealed.is_none()
            && self.pod.iter().all(pod_fits_format_1)
            && network_fits_format_1(&self.network);
        if fits_format_1 { 1 } else { format::PROGRAMS }
    }
}

fn pod_fits_format_1(Pod { spec, surroundings, .. }: &Pod) -> bool {
    let probes = [&spec.probes.readiness, &spec.probes.liveness, &spec.probes.startup];
    is_default(surroundings)
        && is_default(&spec.options)
        && is_default(&spec.house_rules)
        && spec.containers().all(container_fits_format_1)
        && probes.into_iter().flatten().all(probe_fits_format_1)
        && spec.files.iter().all(|file| file.mode.is_none() && !file.base64)
        && spec.volumes.iter().all(|volume| volume.kind != VolumeKind::Scratch && volume.claim.is_none())
}

fn container_fits_format_1(container: &Container) -> bool {
    container.cpu_request.is_none()
        && container.memory_request.is_none()
        && container.env.iter().all(|(name, value)| name::is_identifier(name) && value.text().is_some())
}

fn probe_fits_format_1(probe: &Probe) -> bool {
    !probe.grpc && !probe.https && probe.headers.is_empty()
}

fn network_fits_format_1(network: &Network) -> bool {
    network.ports.iter().all(|port| port.service_port.is_none())
        && network.tcp_rules.iter().all(|rule| !rule.joins_tcp)
        && network.http_rules.iter().all(|rule| rule.issuer.is_none())
        && !network.has_backends
        && network.gateway.is_none()
        && network.probe.iter().all(probe_fits_format_1)
}

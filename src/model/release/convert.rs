//! From the parts of a definition to the parts of a release.
//!
//! Each conversion names every field of its input, so that a new one is a compile error until it
//! is carried over.

use super::{Certificate, HttpRule, Port, Probe, Probes, TcpRule, Volume};
use crate::model::definition;

impl From<definition::Port> for Port {
    fn from(input: definition::Port) -> Self {
        let definition::Port { port, protocol, inner, outer, alias, service_port } = input;
        Self { port, protocol, inner, outer, alias, service_port: service_port.filter(|offered| *offered != port) }
    }
}

impl From<definition::HttpRule> for HttpRule {
    fn from(input: definition::HttpRule) -> Self {
        let definition::HttpRule { domain, path, port, certificate, issuer, redirect_https, annotations } = input;
        Self { domain, path, port, certificate, issuer, redirect_https, annotations, has_cloud_defaults: false }
    }
}

impl From<definition::TcpRule> for TcpRule {
    fn from(input: definition::TcpRule) -> Self {
        let definition::TcpRule { port, protocol, exposure, node_port, annotations } = input;
        Self { port, protocol, exposure, node_port, joins_tcp: false, annotations, has_cloud_defaults: false }
    }
}

impl From<definition::Certificate> for Certificate {
    fn from(input: definition::Certificate) -> Self {
        let definition::Certificate { id, certificate, private_key, sealed: _ } = input;
        Self { id, certificate, private_key }
    }
}

impl From<definition::Probe> for Probe {
    fn from(input: definition::Probe) -> Self {
        let definition::Probe {
            http,
            https,
            headers,
            tcp,
            grpc,
            command,
            port,
            initial_delay,
            period,
            timeout,
            failure_threshold,
            success_threshold,
        } = input;
        Self {
            http,
            https,
            headers,
            tcp,
            grpc,
            command,
            port,
            initial_delay,
            period,
            timeout,
            failure_threshold,
            success_threshold,
        }
    }
}

impl Default for Probe {
    fn default() -> Self {
        definition::Probe::default().into()
    }
}

impl From<definition::Probes> for Probes {
    fn from(input: definition::Probes) -> Self {
        let definition::Probes { readiness, liveness, startup } = input;
        Self {
            readiness: readiness.map(Probe::from),
            liveness: liveness.map(Probe::from),
            startup: startup.map(Probe::from),
        }
    }
}

impl From<definition::Volume> for Volume {
    fn from(input: definition::Volume) -> Self {
        let kind = input.true_kind();
        let definition::Volume { name, path, kind: _, size, storage_class, claim, from } = input;
        Self { name, path, kind, size, storage_class, claim, from }
    }
}

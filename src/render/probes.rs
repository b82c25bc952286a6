//! A container's probes.

use k8s_openapi::api::core::v1 as core;

use super::{
    escape,
    fields::{int, non_empty, numbered_port},
};
use crate::model::{
    ports::lowest_tcp_port,
    release::{PodSpec, Probe},
};

pub(super) fn probe(probe: &Probe, spec: &PodSpec) -> core::Probe {
    let mut rendered = core::Probe {
        initial_delay_seconds: Some(int(probe.initial_delay.get())),
        period_seconds: Some(int(probe.period.get())),
        timeout_seconds: Some(int(probe.timeout.get())),
        failure_threshold: Some(int(probe.failure_threshold.get())),
        success_threshold: Some(int(probe.success_threshold.get())),
        ..Default::default()
    };
    if let Some(command) = &probe.command {
        let words = command.iter().map(|word| escape(word));
        rendered.exec = Some(core::ExecAction { command: Some(words.collect()) });
    }
    // A definition is refused if it has any other probe and no port for it.
    let Some(port) = probe.port.or(lowest_tcp_port(&spec.ports)) else { return rendered };
    if let Some(path) = &probe.http {
        let headers = probe.headers.iter();
        let headers =
            headers.map(|(name, value)| core::HTTPHeader { name: name.to_string(), value: value.to_string() });
        rendered.http_get = Some(core::HTTPGetAction {
            path: Some(path.to_string()),
            port: numbered_port(port),
            scheme: probe.https.then(|| "HTTPS".into()),
            http_headers: non_empty(headers.collect()),
            ..Default::default()
        });
    }
    if probe.tcp {
        rendered.tcp_socket = Some(core::TCPSocketAction { port: numbered_port(port), ..Default::default() });
    }
    if probe.grpc {
        rendered.grpc = Some(core::GRPCAction { port: int(port.get()), ..Default::default() });
    }
    rendered
}

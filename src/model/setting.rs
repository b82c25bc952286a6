//! A release's and a tenant's settings in words, for `status` and the dashboard.
//!
//! None shows a value that could be secret.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    definition::{Policy, Quota, VolumeKind},
    name::LabelKey,
    release::{PodSpec, Probe, Release, Volume},
    text,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    pub name: String,
    pub value: String,
}

impl Setting {
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into() }
    }

    pub fn of_release(release: &Release) -> Vec<Self> {
        let Some(spec) = release.pod_spec() else { return Vec::new() };
        let options = &spec.options;
        let main = &spec.main;
        let (cpu_request, cpu_limit) = spec.cpu_range();
        let ports = release.network.ports.iter().filter(|port| port.service_port.is_some());
        let is_allowed = |key: &LabelKey| !spec.house_rules.left_out.contains(key);
        let labels = options.labels.iter().filter(|(key, _)| is_allowed(key));
        let annotations = options.annotations.keys().filter(|key| is_allowed(key));
        let resources = options.resources.iter().map(|(name, amount)| format!("{} {name}", amount.text()));
        settings([
            ("cpu", range(cpu_request.filter(|_| cpu_request != cpu_limit), cpu_limit, "m")),
            ("memory", range(main.memory_request.map(|it| it.0), main.memory.map(|it| it.0), "Mi")),
            ("resources", text::list(resources)),
            ("pull policy", options.pull_policy.map(|policy| policy.to_string()).unwrap_or_default()),
            ("security", security(spec)),
            ("account", options.service_account.as_deref().unwrap_or_default().to_owned()),
            ("spread", options.spread.map(|spread| spread.to_string()).unwrap_or_default()),
            ("drain", if release.has_budget { "one pod at a time" } else { "" }.to_owned()),
            ("ports", text::list(ports.map(|port| format!("{} to {}", port.offered(), port.port)))),
            ("probes", probes(spec)),
            ("volumes", text::list(spec.volumes.iter().map(volume))),
            ("from secrets", text::list(spec.borrowed_values().iter().map(|it| format!("{}/{}", it.name, it.key)))),
            ("labels", text::list(labels.map(|(key, value)| format!("{key}={value}")))),
            ("annotations", text::list(annotations)),
        ])
    }

    pub fn of_policy(policy: &Policy) -> Vec<Self> {
        let Quota { cpu, memory, pods, storage, node_ports, load_balancers, resources } = &policy.quota;
        let quota = [
            cpu.map(|cpu| format!("{}m of CPU", cpu.0)),
            memory.map(|memory| format!("{}Mi of memory", memory.0)),
            pods.map(|pods| text::count(pods, "pod")),
            storage.as_ref().map(|size| format!("{size} of storage")),
            node_ports.map(|ports| text::count(ports, "node port")),
            load_balancers.map(|balancers| text::count(balancers, "load balancer")),
        ];
        let resources = resources.iter().map(|(name, amount)| format!("{amount} {name}"));
        let isolation =
            policy.isolated.map(|is_isolated| if is_isolated { "isolated" } else { "open to other tenants" });
        let rules = [policy.pod_security.map(|level| level.to_string()), isolation.map(String::from)];
        settings([
            ("tenant is", text::list(rules.iter().flatten())),
            ("tenant's labels", text::list(policy.labels.iter().map(|(key, value)| format!("{key}={value}")))),
            ("tenant's quota", text::list(quota.into_iter().flatten().chain(resources))),
        ])
    }
}

fn settings<const N: usize>(all: [(&str, String); N]) -> Vec<Setting> {
    let set = all.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| Setting::new(name, value)).collect()
}

fn range(request: Option<impl Display>, limit: Option<impl Display>, unit: &str) -> String {
    match (request, limit) {
        (Some(request), Some(limit)) => format!("{request}{unit} to {limit}{unit}"),
        (Some(request), None) => format!("at least {request}{unit}"),
        (None, Some(limit)) => format!("{limit}{unit}"),
        (None, None) => String::new(),
    }
}

fn security(spec: &PodSpec) -> String {
    let traits = [
        spec.run_as_user.map(|user| format!("user {user}")),
        spec.must_be_restricted().then(|| "restricted".into()),
        spec.options.read_only_root.then(|| "read-only root".into()),
    ];
    text::list(traits.iter().flatten())
}

fn probes(spec: &PodSpec) -> String {
    let probes =
        [("readiness", &spec.probes.readiness), ("liveness", &spec.probes.liveness), ("startup", &spec.probes.startup)];
    let mut described = Vec::new();
    for (kind, probe) in probes {
        if let Some(probe) = probe {
            described.push(format!("{kind} by {}", way(probe)));
        }
    }
    text::list(described)
}

fn way(probe: &Probe) -> &'static str {
    match probe {
        Probe { https: true, .. } => "HTTPS",
        Probe { http: Some(_), .. } => "HTTP",
        Probe { grpc: true, .. } => "gRPC",
        Probe { tcp: true, .. } => "TCP",
        _ => "command",
    }
}

fn volume(volume: &Volume) -> String {
    if let Some(owner) = &volume.from {
        return format!("{} (from {owner})", volume.path);
    }
    let kind = match (&volume.claim, volume.kind) {
        (Some(claim), _) => &format!("claim {claim}"),
        (None, VolumeKind::Persistent) => "persistent",
        (None, VolumeKind::Shared) => "shared",
        (None, VolumeKind::Memory) => "memory",
        (None, VolumeKind::Scratch) => "scratch",
    };
    format!("{} ({kind})", volume.path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{definitions, release};

    #[test]
    fn the_cpu_is_what_the_pods_have_after_a_tasks_configs() {
        let cpu =
            |release: &Release| Setting::of_release(release).into_iter().find(|it| it.name == "cpu").unwrap().value;
        let mut release = release(&definitions("services: [{id: a, image: a, cpu: 100}]")[0]);
        assert_eq!(cpu(&release), "100m");
        release.pod.as_mut().unwrap().spec.configs = serde_json::from_str(r#"{"cpulimit": "300"}"#).unwrap();
        assert_eq!(cpu(&release), "100m to 300m");
    }
}

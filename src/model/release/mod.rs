//! A release: all that is needed to put a service on the cluster again, without its definition.
//!
//! Releases are stored as JSON, so a field may be added with a default, and never renamed.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    configs::Configs,
    definition::{
        Autoscale, Certificate, Endpoint, HttpRule, PluginKind, Port, Probe, Probes, ServiceKind, Strategy, TcpRule,
        Toleration, Volume,
    },
    kind::Key,
    name::{self, Id, Image, LabelKey, LabelValue, MountPath, Namespace},
    plugin_config::PluginConfig,
    quantity::{Cpu, Memory, PortNumber, PositiveSeconds, UnixId},
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub identity: Identity,
    /// Absent for a third-party service, and for one whose ports were opened before any start.
    pub pod: Option<Pod>,
    pub replicas: u32,
    pub autoscale: Option<Autoscale>,
    pub network: Network,
    pub plugin_configs: BTreeMap<Id, PluginConfig>,
    pub configs: Configs,
    pub version: Option<String>,
    pub timeout_seconds: Option<PositiveSeconds>,
}

/// What can't change until `service_gc`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub service_id: Id,
    pub tenant_id: Id,
    pub namespace: Namespace,
    pub name: String,
    pub kind: ServiceKind,
}

impl Identity {
    /// The name of the workload, and of the Service for inner ports.
    pub fn object_name(&self) -> String {
        object_name(&self.name, self.kind)
    }

    /// The name of a further object. It differs with the service, the role and the `detail`.
    pub fn name_for(&self, role: &str, detail: &str) -> String {
        name::derived(&self.name, role, &format!("{}/{detail}", self.service_id), 63)
    }
}

pub fn object_name(name: &str, kind: ServiceKind) -> String {
    // A StatefulSet's revision label is its name and 11 characters more, and may have 63.
    name::legal(name, if kind == ServiceKind::Stateful { 52 } else { 63 })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub spec: PodSpec,
    /// Rendered once, so that a newer Towline replaces no pod unless the spec changes.
    pub template: Value,
    pub config_map: Option<Bundle>,
    pub secret: Option<Bundle>,
    /// Tells the pods of this template from all others, those before a restart too.
    pub revision: String,
    /// The restart that made this revision.
    pub restart: Option<String>,
}

/// The name and data of a ConfigMap or Secret. The name changes with the data, so that old pods
/// keep theirs while new ones start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub name: String,
    pub data: BTreeMap<String, Secret>,
}

/// A definition's pod, with dependencies, variables and defaults resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodSpec {
    pub main: Container,
    pub plugins: Vec<(Id, PluginKind, Container)>,
    pub ports: Vec<(PortNumber, super::definition::Transport)>,
    pub probes: Probes,
    pub files: Vec<File>,
    pub volumes: Vec<Volume>,
    pub strategy: Strategy,
    pub grace_seconds: u32,
    pub min_ready_seconds: u32,
    pub run_as_user: Option<UnixId>,
    pub fs_group: Option<UnixId>,
    pub node_selector: BTreeMap<LabelKey, LabelValue>,
    pub tolerations: Vec<Toleration>,
    pub dns: Option<PodDns>,
    /// The `configs` that shape a pod.
    pub configs: Configs,
    /// For each dependency, a digest of what it exported.
    pub imports: BTreeMap<Id, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub image: Image,
    /// In Kubernetes' own syntax, where `$(NAME)` stands for a secret.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, Text>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Text {
    Plain(String),
    Secret(Secret),
}

impl Text {
    pub fn new(text: impl Into<String>, secret: bool) -> Self {
        if secret { Self::Secret(text.into().into()) } else { Self::Plain(text.into()) }
    }

    pub fn expose(&self) -> &str {
        match self {
            Self::Plain(text) => text,
            Self::Secret(secret) => secret.expose(),
        }
    }

    pub fn is_secret(&self) -> bool {
        matches!(self, Self::Secret(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: MountPath,
    pub content: Text,
    pub executable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodDns {
    pub address: String,
    pub cluster_domain: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub ports: Vec<Port>,
    /// Only the rules that are served.
    pub http_rules: Vec<HttpRule>,
    pub tcp_rules: Vec<TcpRule>,
    pub certificates: Vec<Certificate>,
    pub endpoints: Vec<Endpoint>,
    /// For the endpoints.
    pub probe: Option<Probe>,
}

impl Network {
    pub fn has_open_port(&self) -> bool {
        self.ports.iter().any(|port| port.inner || port.outer)
    }
}

/// A pod keeps serving this long after it is told to go, while proxies learn that it is going.
const DRAIN_SECONDS: u32 = 3;

impl PodSpec {
    pub fn drain_seconds(&self) -> u32 {
        if self.ports.is_empty() { 0 } else { DRAIN_SECONDS }
    }

    /// The longest that a pod takes to go.
    pub fn termination_seconds(&self) -> u32 {
        self.drain_seconds() + self.grace_seconds
    }

    /// The longest that the probes let a healthy pod take to count as ready.
    fn startup_seconds(&self) -> u64 {
        let span = |probe: &Option<Probe>, runs: fn(&Probe) -> u32| {
            probe.as_ref().map_or(0, |probe| u64::from(probe.initial_delay.get() + probe.period.get() * runs(probe)))
        };
        span(&self.probes.startup, |probe| probe.failure_threshold.get())
            + span(&self.probes.readiness, |probe| probe.success_threshold.get())
            + u64::from(self.min_ready_seconds)
    }
}

impl Release {
    /// A release with nothing in it yet.
    pub fn empty(identity: Identity) -> Self {
        Self {
            identity,
            pod: None,
            replicas: 0,
            autoscale: None,
            network: Network::default(),
            plugin_configs: BTreeMap::new(),
            configs: Configs::default(),
            version: None,
            timeout_seconds: None,
        }
    }

    pub fn is_third_party(&self) -> bool {
        self.identity.kind == ServiceKind::ThirdParty
    }

    pub fn revision(&self) -> Option<&str> {
        self.pod.as_ref().map(|pod| &*pod.revision)
    }

    pub fn pod_spec(&self) -> Option<&PodSpec> {
        self.pod.as_ref().map(|pod| &pod.spec)
    }

    /// This release, with the pod and config of another.
    pub fn with_pod_of(&self, other: &Release) -> Self {
        let Release { pod, plugin_configs, configs, version, .. } = other.clone();
        Self { pod, plugin_configs, configs, version, ..self.clone() }
    }

    /// How long to wait for that many pods: two minutes for images, and each pod's turn.
    pub fn deadline(&self, replicas: u32) -> Duration {
        let each = self.pod_spec().map_or(0, |spec| spec.startup_seconds() + u64::from(spec.termination_seconds()));
        Duration::from_secs(self.timeout_seconds.map_or(120 + each * u64::from(replicas), |own| own.get().into()))
    }

    /// How long to wait for the pods to go. It is never shorter than their grace period.
    pub fn removal_deadline(&self) -> Duration {
        let grace = self.pod_spec().map_or(0, PodSpec::termination_seconds);
        self.deadline(1).max(Duration::from_secs(u64::from(grace) + 15))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.pod.iter().flat_map(|pod| &pod.secret).flat_map(|bundle| bundle.data.values())
    }
}

/// A release, as the ledger holds it.
#[derive(Clone, Debug, Deserialize)]
pub struct Numbered {
    pub number: i32,
    /// Its pod template was seen ready.
    pub good: bool,
    pub release: Release,
}

/// What an object was like just after Towline wrote it. The store is believed about the object
/// only once it has caught up with this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub key: Key,
    pub uid: String,
    pub version: u64,
    /// Of the manifest that was sent.
    pub sent: String,
    /// Of the object that came back.
    pub fingerprint: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ServiceState {
    pub open: bool,
    /// A `service_gc` or `delete_tenant` has begun to remove it, and it was not started since.
    pub collected: bool,
    pub tenant_id: Option<Id>,
    /// `None` before its first release, and once a clean-up task has removed all of its objects.
    pub namespace: Option<String>,
    pub current: Option<Numbered>,
    pub writes: Vec<Write>,
}

impl ServiceState {
    pub fn release(&self) -> Option<&Release> {
        self.current.as_ref().map(|current| &current.release)
    }
}

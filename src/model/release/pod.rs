//! The parts of a release that describe its pods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{
    configs::Configs,
    definition::{PluginKind, RequestPath, Strategy, TaintEffect, Transport, VolumeKind},
    name::{Id, Image, LabelKey, LabelValue, MountPath, ObjectName},
    quantity::{Count, Cpu, Memory, PortNumber, PositiveSeconds, Seconds, Size, UnixId},
    secret::Secret,
};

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
    pub ports: Vec<(PortNumber, Transport)>,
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
    pub(super) fn startup_seconds(&self) -> u64 {
        let span = |probe: &Option<Probe>, runs: fn(&Probe) -> u32| {
            probe.as_ref().map_or(0, |probe| u64::from(probe.initial_delay.get() + probe.period.get() * runs(probe)))
        };
        span(&self.probes.startup, |probe| probe.failure_threshold.get())
            + span(&self.probes.readiness, |probe| probe.success_threshold.get())
            + u64::from(self.min_ready_seconds)
    }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub name: Id,
    pub path: MountPath,
    #[serde(rename = "type")]
    pub kind: VolumeKind,
    pub size: Option<Size>,
    pub storage_class: Option<ObjectName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probes {
    pub readiness: Option<Probe>,
    pub liveness: Option<Probe>,
    pub startup: Option<Probe>,
}

/// Has exactly one of `http`, `tcp` and `command`. Times are in seconds.
///
/// A third-party service's probe is also stored in the cluster, in the annotation that the prober reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Probe {
    pub http: Option<RequestPath>,
    pub tcp: bool,
    pub command: Option<Vec<String>>,
    /// Without one, the lowest TCP port of the service is probed.
    pub port: Option<PortNumber>,
    pub initial_delay: Seconds,
    pub period: PositiveSeconds,
    pub timeout: PositiveSeconds,
    pub failure_threshold: Count,
    pub success_threshold: Count,
}

/// Without a value or an effect, it matches any.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Toleration {
    pub key: LabelKey,
    pub value: Option<LabelValue>,
    pub effect: Option<TaintEffect>,
}

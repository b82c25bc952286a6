//! The parts of a release that describe its pods.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Builds, is_default};
use crate::model::{
    configs::Configs,
    definition::{PluginKind, PullPolicy, RequestPath, SecretKey, Spread, Strategy, Toleration, Transport, VolumeKind},
    name::{
        EPHEMERAL_STORAGE, HeaderName, HeaderValue, Id, Image, LabelKey, LabelValue, Mode, MountPath, ObjectName,
        ResourceName,
    },
    quantity::{Count, Cpu, Memory, PortNumber, PositiveSeconds, Quantity, Seconds, Size, UnixId},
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub surroundings: Surroundings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub builds: Builds,
    #[serde(default, skip_serializing_if = "is_default")]
    pub formulas: Formulas,
}

/// By name or path, the written text of the variables and files that are no secrets themselves, but name some. A
/// rollback fills them in anew.
pub type Formulas = BTreeMap<String, String>;

impl Pod {
    pub fn drain_seconds(&self) -> u32 {
        self.spec.drain_seconds(&self.surroundings)
    }

    /// The longest that it takes to go.
    pub fn termination_seconds(&self) -> u32 {
        self.drain_seconds() + self.spec.grace_seconds
    }

    /// The secrets that were expanded into its values.
    pub fn secret_parts(&self) -> Vec<Secret> {
        let list = self.secret.as_ref().and_then(|bundle| bundle.data.get(Bundle::PARTS));
        list.map(Bundle::parts_in).unwrap_or_default()
    }
}

/// What the cluster was like when pods were last to be made. It shapes the template, but a change
/// to it is no reason to replace pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Surroundings {
    /// Those of the service account. Kubernetes adds them only to a pod that names none.
    pub pull_secrets: Vec<String>,
    /// Some node is in a zone. It is asked only for a service that must be spread.
    pub has_zones: bool,
    /// Karpenter makes the nodes. It is asked only for a service that prefers to be spread.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_karpenter: bool,
    /// A cloud's own load balancer serves its rules.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_behind_cloud: bool,
}

/// The name and data of a ConfigMap or Secret. The name changes with the data, so that old pods
/// keep theirs while new ones start. A value whose key begins with [`Bundle::BINARY`] is base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub name: String,
    pub data: BTreeMap<String, Secret>,
}

impl Bundle {
    pub const BINARY: &str = "binary.";
    /// Under this key a Secret lists the secrets that were expanded into its values, so that they can be masked on
    /// their own. No container gets it.
    pub const PARTS: &str = "parts.json";

    pub fn parts_in(list: &Secret) -> Vec<Secret> {
        serde_json::from_str(list.expose()).unwrap_or_default()
    }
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Options,
    #[serde(default, skip_serializing_if = "is_default")]
    pub house_rules: HouseRules,
}

/// The settings that most pods leave at their defaults. A new field of a pod goes here.
///
/// It needs `#[serde(skip_serializing_if = "is_default")]`. A stored digest of this JSON says whether a release command
/// has run for a pod, so that JSON must stay the same for every pod that doesn't use the field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub resources: BTreeMap<ResourceName, Quantity>,
    pub pull_policy: Option<PullPolicy>,
    /// All that the definition gave, also those that the [`HouseRules`] leave out.
    pub labels: BTreeMap<LabelKey, LabelValue>,
    pub annotations: BTreeMap<LabelKey, String>,
    pub service_account: Option<ObjectName>,
    pub read_only_root: bool,
    pub spread: Option<Spread>,
    /// Its tenant's Pod Security level is `restricted`.
    pub is_restricted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub drain_seconds: Option<Seconds>,
}

/// What the operator's settings made of a pod. They are kept apart, so that a command which lacks
/// those settings can still compare a definition with a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HouseRules {
    pub is_restricted: bool,
    /// The keys of labels and annotations that are not allowed.
    pub left_out: BTreeSet<LabelKey>,
    /// A part of a pod template.
    pub patch: Option<Value>,
}

/// How long a proxy in the cluster takes to follow a change of pods or routes. Traefik says that it has accepted a
/// route before it loads it, and loads at most every 2 s.
pub const PROXY_SECONDS: u32 = 3;
/// The same for a cloud's own load balancer, as Google advises for its own.
pub const CLOUD_SECONDS: u32 = 40;

impl PodSpec {
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        [&self.main].into_iter().chain(self.plugins.iter().map(|(_, _, plugin)| plugin))
    }

    pub fn has_image(&self, image: &Image) -> bool {
        self.containers().any(|container| container.image == *image)
    }

    pub fn take_resources_of(&mut self, other: &PodSpec) {
        let Container { cpu, memory, cpu_request, memory_request, .. } = other.main;
        self.main = Container { cpu, memory, cpu_request, memory_request, ..self.main.clone() };
    }

    /// Takes the other's variables and files. A plugin that the other lacks keeps its own, and inherits the new ones.
    pub fn take_variables_of(&mut self, other: &PodSpec) {
        for (id, _, plugin) in &mut self.plugins {
            if let Some((.., counterpart)) = other.plugins.iter().find(|(its, ..)| its == id) {
                plugin.env.clone_from(&counterpart.env);
                continue;
            }
            let mut own = std::mem::replace(&mut plugin.env, other.main.env.clone());
            own.retain(|name, value| self.main.env.get(name) != Some(value));
            plugin.env.extend(own);
        }
        self.main.env.clone_from(&other.main.env);
        self.files.clone_from(&other.files);
        self.imports.clone_from(&other.imports);
    }

    /// The main container's CPU request and limit. A `configs` key moves the other end if it must.
    pub fn cpu_range(&self) -> (Option<u32>, Option<u32>) {
        let cpu = self.main.cpu.map(|cpu| cpu.0.get());
        let own_limit = self.configs.millicores("cpulimit");
        let own_request = self.main.cpu_request.map(|cpu| cpu.0.get());
        let default_request = [own_request, cpu, own_limit].into_iter().flatten().min();
        let request = self.configs.millicores("cpurequest").or(default_request);
        let limit = own_limit.or(cpu).map(|limit| limit.max(request.unwrap_or(0)));
        (request, limit)
    }

    pub fn pull_policy(&self, container: &Container) -> PullPolicy {
        let by_image = if container.image.is_latest() { PullPolicy::Always } else { PullPolicy::IfNotPresent };
        self.options.pull_policy.unwrap_or(by_image)
    }

    /// Whether a new `version` may stand for new content under the image's old name.
    pub fn follows_version(&self) -> bool {
        self.pull_policy(&self.main) == PullPolicy::Always
    }

    pub fn must_be_restricted(&self) -> bool {
        self.options.is_restricted || self.house_rules.is_restricted
    }

    /// Whether it is made to pass the Pod Security level `restricted`.
    pub fn is_restricted(&self) -> bool {
        self.must_be_restricted() || self.run_as_user.is_some_and(|user| user.get() != 0)
    }

    /// The values that it takes from Secrets which Towline didn't make.
    pub fn borrowed_values(&self) -> BTreeSet<&SecretKey> {
        let parts = self.containers().flat_map(|container| container.env.values()).flat_map(EnvValue::parts);
        let borrowed = parts.filter_map(|part| match part {
            EnvValue::Borrowed(key) => Some(key),
            _ => None,
        });
        borrowed.collect()
    }

    /// A pod keeps serving this long after it is told to go, while proxies learn that it is going.
    pub fn drain_seconds(&self, surroundings: &Surroundings) -> u32 {
        match self.options.drain_seconds {
            Some(own) => own.get(),
            None if self.ports.is_empty() => 0,
            None if surroundings.is_behind_cloud => CLOUD_SECONDS,
            None => PROXY_SECONDS,
        }
    }

    /// The size of a claim is no part of a pod's template.
    pub fn take_claim_sizes_of(&mut self, other: &PodSpec) {
        for theirs in other.volumes.iter().filter(|volume| volume.kind.is_lasting()) {
            for own in self.volumes.iter_mut().filter(|own| own.name == theirs.name && own.kind == theirs.kind) {
                own.size.clone_from(&theirs.size);
            }
        }
    }

    pub fn limits_ephemeral_storage(&self) -> bool {
        self.options.resources.keys().any(|resource| **resource == *EPHEMERAL_STORAGE)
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
    pub env: BTreeMap<String, EnvValue>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_request: Option<Cpu>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_request: Option<Memory>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EnvValue {
    Plain(String),
    Secret(Secret),
    /// Only the kubelet reads it.
    Borrowed(SecretKey),
    /// Values of the other kinds, of which some are borrowed, one after the other.
    Joined(Vec<EnvValue>),
}

impl EnvValue {
    pub fn parts(&self) -> &[EnvValue] {
        match self {
            Self::Joined(parts) => parts,
            single => std::slice::from_ref(single),
        }
    }

    /// `None` if any of it is borrowed.
    pub fn text(&self) -> Option<Text> {
        match self {
            Self::Plain(text) => Some(Text::Plain(text.clone())),
            Self::Secret(secret) => Some(Text::Secret(secret.clone())),
            Self::Borrowed(_) | Self::Joined(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Text {
    Plain(String),
    Secret(Secret),
}

impl From<Text> for EnvValue {
    fn from(text: Text) -> Self {
        match text {
            Text::Plain(text) => Self::Plain(text),
            Text::Secret(secret) => Self::Secret(secret),
        }
    }
}

impl Text {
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub base64: bool,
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub claim: Option<ObjectName>,
    /// The service that `claim` belongs to, if it is one of Towline's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<Id>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probes {
    pub readiness: Option<Probe>,
    pub liveness: Option<Probe>,
    pub startup: Option<Probe>,
}

/// Has exactly one of `http`, `tcp`, `grpc` and `command`. Times are in seconds.
///
/// A third-party service's probe is also stored in the cluster, in the annotation that the prober reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Probe {
    pub http: Option<RequestPath>,
    #[serde(skip_serializing_if = "is_default")]
    pub https: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<HeaderName, HeaderValue>,
    pub tcp: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub grpc: bool,
    pub command: Option<Vec<String>>,
    /// Without one, the lowest TCP port of the service is probed.
    pub port: Option<PortNumber>,
    pub initial_delay: Seconds,
    pub period: PositiveSeconds,
    pub timeout: PositiveSeconds,
    pub failure_threshold: Count,
    pub success_threshold: Count,
}

impl Probe {
    /// The readiness probe of a pod that has a TCP port, and no such probe of its own.
    pub fn by_default() -> Self {
        Self { tcp: true, period: PositiveSeconds::of::<1>(), ..Self::default() }
    }
}

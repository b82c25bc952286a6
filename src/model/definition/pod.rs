//! The parts of a definition that end up in a pod.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::null_as_default;
use crate::model::{
    name::{
        DataKey, EnvName, HeaderName, HeaderValue, Id, Image, LabelKey, LabelValue, Mode, MountPath, ObjectName,
        require, validated,
    },
    plugin_config::PluginConfig,
    quantity::{Count, Cpu, Memory, PortNumber, PositiveSeconds, Seconds, Size},
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnvVar {
    pub name: EnvName,
    /// A number or a boolean is kept as it was typed.
    #[serde(default, deserialize_with = "null_as_default")]
    #[schemars(extend("type" = ["string", "number", "boolean", "null"]))]
    pub value: Secret,
    #[serde(default, deserialize_with = "null_as_default")]
    pub scope: EnvScope,
    #[serde(default, deserialize_with = "null_as_default")]
    pub secret: bool,
    /// In place of the service's.
    pub expand: Option<bool>,
    /// The value is an armoured age file for the pool's key, and so a secret.
    #[serde(default, deserialize_with = "null_as_default")]
    pub sealed: bool,
    /// In place of a value.
    pub from_secret: Option<SecretKey>,
}

/// A value in a Secret of the tenant's namespace that Towline didn't make.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    pub name: ObjectName,
    pub key: DataKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PullPolicy {
    Always,
    IfNotPresent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Spread {
    #[default]
    Prefer,
    Require,
    Off,
}

/// Who gets a variable: the service itself, its dependants, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EnvScope {
    #[default]
    Inner,
    Outer,
    Both,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfigFile {
    pub path: MountPath,
    pub content: Secret,
    /// A file that a secret is expanded into is secret anyway.
    #[serde(default, deserialize_with = "null_as_default")]
    pub secret: bool,
    #[serde(default, deserialize_with = "null_as_default")]
    pub executable: bool,
    /// In place of `executable`. By default 0644.
    #[schemars(extend("type" = ["string", "integer", "null"]), with = "Option<String>")]
    pub mode: Option<Mode>,
    /// The content is base64, and the file gets the bytes. Nothing is expanded in it.
    #[serde(default, deserialize_with = "null_as_default")]
    pub base64: bool,
    /// In place of the service's.
    pub expand: Option<bool>,
    /// The content is an armoured age file for the pool's key, and so a secret.
    #[serde(default, deserialize_with = "null_as_default")]
    pub sealed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    pub name: Id,
    pub path: MountPath,
    #[serde(default, deserialize_with = "null_as_default", rename = "type")]
    pub kind: VolumeKind,
    /// By default 1Gi for a claim, and no limit for `memory` and `scratch`.
    pub size: Option<Size>,
    pub storage_class: Option<ObjectName>,
    /// A claim that exists in the tenant's namespace. Towline never changes or deletes it.
    pub claim: Option<ObjectName>,
    /// Another service of the tenant, whose `shared` volume of the same name this is.
    pub from: Option<Id>,
}

impl Volume {
    /// Another service's volume is shared, though its `type` may be left at the default.
    pub fn true_kind(&self) -> VolumeKind {
        if self.from.is_some() { VolumeKind::Shared } else { self.kind }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VolumeKind {
    #[default]
    Persistent,
    Shared,
    Memory,
    Scratch,
}

impl VolumeKind {
    /// Whether it outlives its pod, in a claim.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Persistent | Self::Shared)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probes {
    pub readiness: Option<Probe>,
    pub liveness: Option<Probe>,
    pub startup: Option<Probe>,
}

impl Probes {
    pub fn each(&self) -> impl Iterator<Item = (&'static str, &Probe)> {
        let all = [("readiness", &self.readiness), ("liveness", &self.liveness), ("startup", &self.startup)];
        all.into_iter().filter_map(|(kind, probe)| Some((kind, probe.as_ref()?)))
    }
}

validated!(
    /// The path and query of a probe's request.
    RequestPath,
    |path| {
        let valid = path.starts_with('/') && path.chars().all(|c| c.is_ascii_graphic());
        require(valid, path, "a path that begins with / and has no spaces")
    }
);

/// Has exactly one of `http`, `tcp`, `grpc` and `command`. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Probe {
    pub http: Option<RequestPath>,
    /// The request for `http` goes over TLS. The certificate is not checked.
    pub https: bool,
    #[serde(deserialize_with = "null_as_default")]
    pub headers: BTreeMap<HeaderName, HeaderValue>,
    pub tcp: bool,
    /// Asks the standard gRPC health service.
    pub grpc: bool,
    pub command: Option<Vec<String>>,
    /// By default, the lowest TCP port of the service.
    pub port: Option<PortNumber>,
    pub initial_delay: Seconds,
    pub period: PositiveSeconds,
    pub timeout: PositiveSeconds,
    pub failure_threshold: Count,
    pub success_threshold: Count,
}

impl Default for Probe {
    fn default() -> Self {
        Self {
            http: None,
            https: false,
            headers: BTreeMap::new(),
            tcp: false,
            grpc: false,
            command: None,
            port: None,
            initial_delay: Seconds::of::<0>(),
            period: PositiveSeconds::of::<2>(),
            timeout: PositiveSeconds::of::<1>(),
            failure_threshold: Count::of::<3>(),
            success_threshold: Count::of::<1>(),
        }
    }
}

/// Without a value or an effect, it matches any.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toleration {
    pub key: LabelKey,
    pub value: Option<LabelValue>,
    pub effect: Option<TaintEffect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

pub const PLUGIN_CONFIG_FOLDER: &str = "/etc/towline/plugin";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    pub id: Id,
    #[serde(default, deserialize_with = "null_as_default")]
    pub kind: PluginKind,
    pub image: Image,
    #[serde(default, deserialize_with = "null_as_default")]
    pub command: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub args: Vec<String>,
    /// On top of the service's own.
    #[serde(default, deserialize_with = "null_as_default")]
    pub env: Vec<EnvVar>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    /// What the plugin reads from `/etc/towline/plugin/config.json`.
    #[schemars(with = "Option<serde_json::Value>")]
    pub config: Option<PluginConfig>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PluginKind {
    #[default]
    Sidecar,
    Init,
}

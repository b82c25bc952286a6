//! A service as users define it. The same types are read from files and from SQL.

mod app;
mod canary;
mod check;
mod job;
mod network;
mod pod;
mod tenant;

use std::collections::BTreeMap;

pub use app::App;
pub use canary::CanaryStep;
pub use check::{MAX_CONFIG_BYTES, Mistake};
pub use job::{Overlap, check_command};
pub use network::*;
pub use pod::*;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
pub use tenant::*;

use super::{
    name::{Id, Image, LabelKey, LabelValue, ObjectName, ResourceName},
    quantity::{Count, Cpu, Memory, PositiveSeconds, Quantity, Replicas, Retries, Seconds, UnixId},
    schedule::{Schedule, TimeZone},
    single_writer, text,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ServiceKind {
    #[default]
    Stateless,
    Stateful,
    ThirdParty,
    /// It runs to its end: at each start, or by a schedule.
    Job,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Rolling,
    Recreate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DriftPolicy {
    Off,
    Report,
    Repair,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub id: Id,
    /// Names the workload and the Service. By default, the id.
    pub name: Option<String>,
    /// The tenant's app that it is a member of.
    pub app: Option<Id>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub kind: ServiceKind,
    /// Required, unless the service is third-party.
    pub image: Option<Image>,
    pub version: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub command: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub args: Vec<String>,
    #[serde(default = "Replicas::of::<1>")]
    pub replicas: Replicas,
    /// The limit, and without `cpu_request` also the request.
    pub cpu: Option<Cpu>,
    /// The limit, and without `memory_request` also the request.
    pub memory: Option<Memory>,
    pub cpu_request: Option<Cpu>,
    pub memory_request: Option<Memory>,
    /// Extended resources and `ephemeral-storage`. Each is both request and limit.
    #[serde(default, deserialize_with = "null_as_default")]
    pub resources: BTreeMap<ResourceName, Quantity>,
    /// By default `always` for an image with the tag `latest` or none, and else `if_not_present`.
    pub pull_policy: Option<PullPolicy>,
    /// For the pods. Only those that the operator allows are passed on.
    #[serde(default, deserialize_with = "null_as_default")]
    pub labels: BTreeMap<LabelKey, LabelValue>,
    /// For the pods. Only those that the operator allows are passed on.
    #[serde(default, deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<LabelKey, String>,
    /// An account in the tenant's namespace, whose token the pods get.
    pub service_account: Option<ObjectName>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub read_only_root: bool,
    /// Over nodes and zones. By default `prefer`.
    pub spread: Option<Spread>,
    /// By default `recreate` for one stateless replica with a persistent volume and no `canary` or `autoscale`, and
    /// otherwise `rolling`.
    pub strategy: Option<Strategy>,
    /// The steps that a `rolling_upgrade` takes new pods through, before they replace the stable ones.
    #[serde(default, deserialize_with = "null_as_default")]
    pub canary: Vec<CanaryStep>,
    /// Runs before any serving pod is replaced, in place of `command` and `args`, if it or the pod template is new.
    #[serde(default, deserialize_with = "null_as_default")]
    pub release_command: Vec<String>,
    /// Runs as a job once new pods are ready, and at each canary step. `TOWLINE_TARGET` leads to those pods.
    #[serde(default, deserialize_with = "null_as_default")]
    pub check_command: Vec<String>,
    /// For the release command, and for each run of the check. By default 600.
    pub release_timeout_seconds: Option<PositiveSeconds>,
    /// For a job.
    pub schedule: Option<Schedule>,
    /// Of the schedule. By default UTC.
    pub time_zone: Option<TimeZone>,
    /// What is done when a run is due while the last goes on. By default `forbid`.
    pub overlap: Option<Overlap>,
    /// How often a job is tried again after a failure. By default 0.
    pub retries: Option<Retries>,
    /// The deadline of a wait, or of a job's run. By default, it grows with the probes and the replicas.
    pub timeout_seconds: Option<PositiveSeconds>,
    /// How long pods that replace good ones must stay up with no restart. By default 10.
    pub settle_seconds: Option<Seconds>,
    /// With false, pods that crash get the whole deadline. By default true.
    pub fail_fast: Option<bool>,
    /// What is done when the cluster differs from the release. By default, the pool's setting.
    pub drift: Option<DriftPolicy>,
    /// How long a pod serves on after it is told to go, before its `grace_seconds` begin. By default 3 for a pod with
    /// ports, or 40 behind a cloud's own load balancer.
    pub drain_seconds: Option<Seconds>,
    #[serde(default = "Seconds::of::<30>")]
    pub grace_seconds: Seconds,
    /// How long a pod must stay ready to count. By default 5 if there is nothing to probe, else 0.
    pub min_ready_seconds: Option<Seconds>,
    pub run_as_user: Option<UnixId>,
    pub fs_group: Option<UnixId>,
    /// Whether `${NAME}` is expanded in env, arguments and config files. By default it is, and `${NAME:text}` is
    /// refused.
    pub expand: Option<bool>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub depends_on: Vec<Id>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub node_selector: BTreeMap<LabelKey, LabelValue>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub tolerations: Vec<Toleration>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub ports: Vec<Port>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub env: Vec<EnvVar>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub config_files: Vec<ConfigFile>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub volumes: Vec<Volume>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub probes: Probes,
    #[serde(default, deserialize_with = "null_as_default")]
    pub http_rules: Vec<HttpRule>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub tcp_rules: Vec<TcpRule>,
    pub autoscale: Option<Autoscale>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub plugins: Vec<Plugin>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub endpoints: Vec<Endpoint>,
}

impl Service {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    pub fn strategy(&self) -> Strategy {
        let default = if single_writer::definition_has_one(self) { Strategy::Recreate } else { Strategy::Rolling };
        self.strategy.unwrap_or(default)
    }
}

/// Targets are percentages of what the main container requests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    #[serde(default = "Count::of::<1>")]
    pub min: Count,
    pub max: Count,
    pub cpu_percent: Option<Count>,
    pub memory_percent: Option<Count>,
}

/// A service, with all that it refers to, from one snapshot of SQL.
#[derive(Clone, Debug, Deserialize)]
pub struct Definition {
    pub tenant: StoredTenant,
    pub service: Service,
    /// Not yet typed, so that a mistake in one is reported as that service's.
    pub dependencies: Vec<Box<RawValue>>,
    pub certificates: Vec<Certificate>,
    /// Those of the tenant's services that a volume's `from` names. A definition that was kept earlier has none.
    #[serde(default)]
    pub volume_owners: Vec<VolumeOwner>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct VolumeOwner {
    pub id: Id,
    pub name: String,
    pub kind: ServiceKind,
    /// The `shared` volumes whose claims it makes.
    pub shared: Vec<Id>,
}

/// Reads JSON from SQL. The error names the field.
pub fn from_stored<T: for<'de> Deserialize<'de>>(json: &RawValue) -> Result<T, Mistake> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.get())).map_err(|error| {
        // Nobody has seen the text that a line and column would refer to.
        let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
        let reason = error.inner().to_string();
        Mistake::new(text::clip(&error.path().to_string(), 80), reason.trim_end_matches(&position))
    })
}

fn yes() -> bool {
    true
}

/// For a key that is written with nothing after it.
fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

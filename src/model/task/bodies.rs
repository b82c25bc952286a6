//! The bodies of tasks. In each `null` means absent, and unknown keys are only noted.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::model::{
    name::Id,
    quantity::{PositiveSeconds, Replicas, Weight},
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cancel {
    pub task_id: String,
    /// If given, it must be that task's tenant.
    pub tenant_id: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Canary {
    pub service_id: Id,
    pub tenant_id: Option<Id>,
    /// In percent.
    pub weight: Weight,
    /// The task fails before any write, unless SQL has this `version`.
    pub if_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Abort {
    pub service_id: Id,
    pub tenant_id: Option<Id>,
    /// If given, only the canary of this release is aborted.
    pub release: Option<i32>,
    /// For the outcome.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub service_id: Id,
    pub tenant_id: Option<Id>,
    /// The program and its arguments. Without it, a job runs its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<String>>")]
    pub command: Vec<String>,
    /// By default 3600, or for a job its own.
    pub timeout_seconds: Option<PositiveSeconds>,
    /// The member of a stateful service whose volumes it mounts. By default 0.
    pub replica: Option<Replicas>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    pub service_id: Id,
    /// If given, it must be the service's tenant.
    pub tenant_id: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "a body with a service_id")]
pub struct Lifecycle {
    pub service_id: Id,
    pub tenant_id: Option<Id>,
    /// Only compared with the version in SQL, which wins.
    pub deploy_version: Option<String>,
    /// The task fails before any write, unless SQL has this `version`.
    pub if_version: Option<String>,
    /// For `start` and `restart`: it keeps to the stable release, and takes nothing from the definition.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(with = "Option<bool>")]
    pub current: bool,
    /// Merged into those of the last release. An empty value removes a key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "Option<BTreeMap<String, Option<String>>>")]
    pub configs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HorizontalScaling {
    pub service_id: Id,
    pub tenant_id: Option<Id>,
    /// Only compared with the count in SQL, which wins.
    pub replicas: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VerticalScaling {
    pub service_id: Id,
    pub tenant_id: Option<Id>,
    /// Millicores. Only compared with SQL, which wins.
    pub container_cpu: Option<i64>,
    /// MiB. Only compared with SQL, which wins.
    pub container_memory: Option<i64>,
}

/// Needs a `service_id`, or a `certificate_id` for every service that uses that certificate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApplyRule {
    pub service_id: Option<Id>,
    pub tenant_id: Option<Id>,
    pub certificate_id: Option<Id>,
    /// One that starts with `port` also acts on a closed service.
    pub action: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rollback {
    pub service_id: Id,
    pub tenant_id: Option<Id>,
    /// By default, the newest good release whose pod differs.
    pub release: Option<i32>,
    /// Also brings back that release's secrets. By default, the running ones stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(with = "Option<bool>")]
    pub secrets: bool,
}

/// Needs a `service_id`, or a `tenant_id` with an `app` for all of that app's members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApplyEnv {
    pub service_id: Option<Id>,
    pub tenant_id: Option<Id>,
    pub app: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupRollback {
    pub tenant_id: Id,
    pub app: Id,
    /// By default, the app's newest good release whose pods differ.
    pub release: Option<i32>,
    /// Also brings back that release's secrets. By default, the running ones stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(with = "Option<bool>")]
    pub secrets: bool,
}

/// Needs `services`, or a `tenant_id` with an `app` for its members, or a `tenant_id` alone for all of that tenant's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub tenant_id: Option<Id>,
    pub app: Option<Id>,
    pub services: Option<Vec<Lifecycle>>,
    /// For each member that has none of its own.
    pub if_version: Option<String>,
    /// For `group_start`: every member keeps to its stable release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(with = "Option<bool>")]
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantTarget {
    pub tenant_id: Id,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RegistryAuth {
    pub tenant_id: Id,
    #[serde(default)]
    pub action: RegistryAction,
    /// Tells a tenant's credentials apart. By default, the domain does.
    pub secret_id: Option<String>,
    pub domain: Option<String>,
    pub username: Option<String>,
    #[serde(default, deserialize_with = "quiet_text")]
    pub password: Option<Secret>,
    /// The password is an armoured age file for the pool's key.
    pub sealed: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RegistryAction {
    #[default]
    Apply,
    Delete,
}

/// The usual error for a wrong type quotes the value.
fn quiet_text<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Secret>, D::Error> {
    Option::deserialize(input).map_err(|_| D::Error::custom("expected a string"))
}

impl Group {
    pub fn of(services: impl IntoIterator<Item = Id>) -> Self {
        Self { services: Some(services.into_iter().map(Lifecycle::of).collect()), ..Self::default() }
    }
}

impl Lifecycle {
    pub fn of(service_id: Id) -> Self {
        Self {
            service_id,
            tenant_id: None,
            deploy_version: None,
            if_version: None,
            current: false,
            configs: BTreeMap::new(),
        }
    }
}

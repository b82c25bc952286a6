//! A tenant, and what it may do in its namespace.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Mistake, null_as_default};
use crate::model::{
    labels,
    name::{Id, LabelKey, LabelValue, Namespace, QuotaResource},
    quantity::{Bounded, Count, Cpu, Memory, Size},
};

pub type Labels = BTreeMap<LabelKey, LabelValue>;

/// A key that is left out stays as it is, and null removes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub id: Id,
    /// By default, the id.
    pub namespace: Option<Namespace>,
    /// The id of its cluster, which can change only while it has no release. By default, the pool's first.
    #[serde(default, deserialize_with = "even_if_null", skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Option<Id>>,
    /// The most slots that its tasks may take in the whole pool.
    #[serde(default, deserialize_with = "even_if_null", skip_serializing_if = "Option::is_none")]
    pub max_tasks: Option<Option<Count>>,
    /// The pool's level holds where that is stricter.
    #[serde(default, deserialize_with = "even_if_null", skip_serializing_if = "Option::is_none")]
    pub pod_security: Option<Option<PodSecurity>>,
    #[serde(default, deserialize_with = "even_if_null", skip_serializing_if = "Option::is_none")]
    pub quota: Option<Option<Quota>>,
    /// With true, its pods take traffic only from its own and the trusted namespaces, and at the ports of its TCP
    /// rules. With false, from anyone. By default, from anyone but other tenants, and at the ports of all its rules.
    #[serde(default, deserialize_with = "even_if_null", skip_serializing_if = "Option::is_none")]
    pub isolated: Option<Option<bool>>,
    /// For its namespace, if Towline made that.
    #[serde(default, deserialize_with = "even_if_null", skip_serializing_if = "Option::is_none")]
    pub labels: Option<Option<Labels>>,
}

impl Default for Tenant {
    fn default() -> Self {
        Self {
            id: Id::default_tenant(),
            namespace: None,
            cluster: None,
            max_tasks: None,
            pod_security: None,
            quota: None,
            isolated: None,
            labels: None,
        }
    }
}

impl Tenant {
    pub fn check(&self) -> Result<(), Mistake> {
        match &self.labels {
            Some(Some(labels)) => check_labels(labels),
            _ => Ok(()),
        }
    }
}

/// The looser one comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PodSecurity {
    Baseline,
    Restricted,
}

/// The most that all of a tenant's pods and claims may have together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quota {
    /// Of the containers' limits.
    pub cpu: Option<Cpu>,
    /// Of the containers' limits.
    pub memory: Option<Memory>,
    pub pods: Option<Bounded<0, 1_000_000>>,
    pub storage: Option<Size>,
    /// A load balancer takes a node port too.
    pub node_ports: Option<Bounded<0, 1_000_000>>,
    pub load_balancers: Option<Bounded<0, 1_000_000>>,
    /// Any other key is an extended resource, such as `example.com/gpu`.
    #[serde(flatten)]
    pub resources: BTreeMap<QuotaResource, Bounded<0, 1_000_000>>,
}

/// Who is kept from a tenant's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Isolation {
    /// The default.
    FromTenants,
    /// All but its own and the trusted namespaces.
    Strict,
}

/// What a service's definition needs of its tenant.
#[derive(Clone, Debug, Deserialize)]
pub struct StoredTenant {
    pub id: Id,
    pub namespace: Namespace,
    pub pod_security: Option<PodSecurity>,
}

/// All that a tenant's row says of its namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub id: Id,
    pub namespace: Namespace,
    pub pod_security: Option<PodSecurity>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub quota: Quota,
    pub isolated: Option<bool>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub labels: Labels,
}

impl Policy {
    pub fn check(&self) -> Result<(), Mistake> {
        check_labels(&self.labels)
    }

    pub fn isolation(&self) -> Option<Isolation> {
        match self.isolated {
            None => Some(Isolation::FromTenants),
            Some(true) => Some(Isolation::Strict),
            Some(false) => None,
        }
    }

    /// Whether it has anything beside its isolation.
    pub fn has_rules(&self) -> bool {
        self.pod_security.is_some() || self.quota != Quota::default() || !self.labels.is_empty()
    }
}

/// Such a label could loosen the namespace's own rules, or pass it off as another's.
fn check_labels(given: &Labels) -> Result<(), Mistake> {
    match given.keys().find(|key| labels::is_reserved(key)) {
        Some(key) => Err(Mistake::new("labels", format!("{key} is Towline's or Kubernetes' own"))),
        None => Ok(()),
    }
}

/// For a key whose null means something else than its absence.
fn even_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(input).map(Some)
}

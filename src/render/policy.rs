//! What a tenant's policy puts into its namespace. These objects belong to no release, and are not watched.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{core::v1 as core, networking::v1 as networking},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use serde_json::Value;

use super::{RenderSettings, fields::to_json, template::amounts, tenant_labels};
use crate::model::{
    definition::{Mistake, PodSecurity, Policy, Quota},
    kind::ApiType,
    name,
    quantity::{Bounded, Memory},
    release::PodSpec,
};

const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
/// What a container without limits gets under a quota, which admits none that lacks them.
const DEFAULT_MILLICORES: u32 = 250;
const DEFAULT_MEMORY: Memory = Memory(Bounded::of::<256>());

/// The kinds of these objects, in the order in which they can be removed.
pub fn kinds() -> [ApiType; 3] {
    [
        ApiType::of::<networking::NetworkPolicy>(),
        ApiType::of::<core::ResourceQuota>(),
        ApiType::of::<core::LimitRange>(),
    ]
}

#[derive(Debug)]
pub struct PolicyObject {
    pub api: ApiType,
    pub name: String,
    pub json: Value,
}

/// Renders for one tenant in one namespace.
pub struct Scope<'a> {
    pub tenant: &'a str,
    pub namespace: &'a str,
    pub settings: &'a RenderSettings,
}

/// The stricter of the tenant's and the pool's.
pub fn pod_security(policy: &Policy, settings: &RenderSettings) -> Option<PodSecurity> {
    policy.pod_security.max(settings.pod_security)
}

/// The labels that a policy adds to a namespace.
pub fn namespace_labels(policy: &Policy, settings: &RenderSettings) -> BTreeMap<String, String> {
    let mut all = BTreeMap::from_iter(policy.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())));
    all.extend(pod_security(policy, settings).map(|level| (POD_SECURITY_LABEL.into(), level.to_string())));
    all
}

/// A request above the limit that the LimitRange would add makes a pod that the API server refuses.
pub fn check_default_limits(spec: &PodSpec, caps_cpu: bool, caps_memory: bool) -> Result<(), Mistake> {
    let reason = |limit| format!("under the tenant's quota a request of this size needs a limit: set `{limit}`");
    let (cpu_request, cpu_limit) = spec.cpu_range();
    if caps_cpu && cpu_limit.is_none() && cpu_request > Some(DEFAULT_MILLICORES) {
        return Err(Mistake::new("cpu_request", reason("cpu")));
    }
    if caps_memory && spec.main.memory.is_none() && spec.main.memory_request > Some(DEFAULT_MEMORY) {
        return Err(Mistake::new("memory_request", reason("memory")));
    }
    Ok(())
}

impl Scope<'_> {
    /// The name of each of the tenant's own objects.
    pub fn name(&self) -> String {
        name::legal(&self.settings.pool, 63)
    }

    pub(super) fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            namespace: Some(self.namespace.into()),
            labels: Some(tenant_labels(&self.settings.pool, self.tenant)),
            ..Default::default()
        }
    }

    /// The defaults come first, or the quota would turn away pods that lack limits.
    pub fn quota(&self, quota: &Quota) -> Vec<PolicyObject> {
        let millicores = quota.cpu.map(|cpu| cpu.0.get());
        let mut objects = Vec::new();
        let defaults =
            amounts(millicores.map(|all| all.min(DEFAULT_MILLICORES)), quota.memory.map(|all| all.min(DEFAULT_MEMORY)));
        if !defaults.is_empty() {
            let item =
                core::LimitRangeItem { type_: "Container".into(), default: Some(defaults), ..Default::default() };
            let range = core::LimitRange {
                metadata: self.metadata(&self.name()),
                spec: Some(core::LimitRangeSpec { limits: vec![item] }),
            };
            objects.push(PolicyObject {
                api: ApiType::of::<core::LimitRange>(),
                name: self.name(),
                json: to_json(&range),
            });
        }

        let limits =
            amounts(millicores, quota.memory).into_iter().map(|(name, amount)| (format!("limits.{name}"), amount));
        let mut hard = BTreeMap::from_iter(limits);
        hard.extend(quota.pods.map(|pods| ("pods".into(), Quantity(pods.to_string()))));
        hard.extend(quota.storage.as_ref().map(|size| ("requests.storage".into(), Quantity(size.to_string()))));
        hard.extend(quota.node_ports.map(|ports| ("services.nodeports".into(), Quantity(ports.to_string()))));
        hard.extend(quota.load_balancers.map(|count| ("services.loadbalancers".into(), Quantity(count.to_string()))));
        for (name, amount) in &quota.resources {
            hard.insert(format!("requests.{name}"), Quantity(amount.to_string()));
        }
        if !hard.is_empty() {
            let spec = core::ResourceQuotaSpec { hard: Some(hard), ..Default::default() };
            let quota = core::ResourceQuota { metadata: self.metadata(&self.name()), spec: Some(spec), status: None };
            objects.push(PolicyObject {
                api: ApiType::of::<core::ResourceQuota>(),
                name: self.name(),
                json: to_json(&quota),
            });
        }
        objects
    }
}

//! The labels and annotations that Towline puts on objects.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "towline";
pub const POOL: &str = "towline/pool";
pub const TENANT: &str = "towline/tenant-id";
pub const SERVICE: &str = "towline/service-id";
/// On a job's pod, in place of [`SERVICE`]. So no Service, workload or budget selects it.
pub const JOB_OF: &str = "towline/job-of";
/// Kubernetes gives a Job's pods this label, with the Job's uid.
pub const JOB_UID: &str = "batch.kubernetes.io/controller-uid";
pub const PART: &str = "towline/part";
/// On a pod: the template that it was made from.
pub const REVISION: &str = "towline/revision";
/// The API server gives this to every namespace, and lets nobody change it.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// Ties an EndpointSlice to its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const SLICE_MANAGER: &str = "endpointslice.kubernetes.io/managed-by";

/// On a third-party service's EndpointSlice or ExternalName Service: how to probe it.
pub const PROBE: &str = "towline/probe";
/// Beside [`PROBE`]: [`HEALTHY`], or why an endpoint is not.
pub const HEALTH: &str = "towline/health";
pub const HEALTHY: &str = "healthy";
/// Beside [`PROBE`]: none of the endpoints was the cluster's own when they were released, so none may come to be.
pub const VETTED: &str = "towline/vetted";
/// On an ExternalName Service that the prober has taken out of traffic: the domain that it led to.
pub const BARRED: &str = "towline/barred";
/// For the pods that a Gateway's controller makes, which would otherwise get the labels of the service's own.
pub const GATEWAY_OF: &str = "towline/gateway-of";
/// On a StatefulSet that is scaled to nothing to be recreated: the count that it had.
pub const EMPTIED_FROM: &str = "towline/emptied-from";
/// On a pod template whose edit was undone: the workload's version at that time.
pub const RESTORED_AT: &str = "towline/restored-at";
/// On a Deployment, which passes it on to its ReplicaSet. Any change to it ends that one's pause after a refused pod.
pub const RETRY: &str = "towline/retry";
/// On a pod. Any change to it makes the kubelet refresh the plugins' config.
pub const PLUGIN_CONFIG: &str = "towline/plugin-config";

/// On a Job that a task has made: that task's id.
pub const TASK: &str = "towline/task";
/// Beside [`TASK`]: why there is that Job.
pub const CAUSE: &str = "towline/cause";
/// On such a Job, until it is let go. One that someone suspends later is never let go again.
pub const HELD: &str = "towline/held";
/// The scheduling gate of the pods of such a Job, unless it has retries.
pub const GATE: &str = "towline/only-pod";

/// The share of a service that an object belongs to. A task touches only the parts that it takes.
/// They are applied in this order, so that what can be refused goes before what replaces pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Volume,
    Config,
    Plugins,
    Network,
    Autoscaler,
    Budget,
    Workload,
    /// The Deployment of a canary, and its pods. They have the service's label too, so that they can join its Services.
    Canary,
    /// A task's Job, with its pods and its own config. It is in no release.
    Job,
}

impl Part {
    /// Those of a release.
    pub const ALL: &[Part] = &[
        Self::Volume,
        Self::Config,
        Self::Plugins,
        Self::Network,
        Self::Autoscaler,
        Self::Budget,
        Self::Workload,
        Self::Canary,
    ];
    /// Those that a pod can have.
    pub const OF_PODS: [Part; 3] = [Self::Workload, Self::Canary, Self::Job];
    /// What a pod template stands on.
    pub const POD: &[Part] = &[Self::Volume, Self::Config, Self::Plugins, Self::Workload];
}

/// Selects everything of a pool's.
pub fn of_pool(pool: &str) -> String {
    format!("{MANAGED_BY}={MANAGER},{POOL}={pool}")
}

pub fn of_tenant(pool: &str, tenant: &str) -> String {
    format!("{},{TENANT}={tenant}", of_pool(pool))
}

pub fn of_service(pool: &str, service: &str) -> String {
    format!("{},{SERVICE}={service}", of_pool(pool))
}

pub fn of_services(pool: &str, services: &[&str]) -> String {
    format!("{},{SERVICE} in ({})", of_pool(pool), services.join(","))
}

/// Selects the pods of a service's jobs.
pub fn of_jobs(pool: &str, service: &str) -> String {
    format!("{},{JOB_OF}={service}", of_pool(pool))
}

/// Whether Towline or Kubernetes goes by that label or annotation, so that no definition may set it.
pub fn is_reserved(key: &str) -> bool {
    const PREFIXES: [&str; 6] = [
        "towline/",
        "batch.kubernetes.io/",
        "pod-security.kubernetes.io/",
        "statefulset.kubernetes.io/",
        "apps.kubernetes.io/",
        "kubectl.kubernetes.io/",
    ];
    const KEYS: [&str; 4] = [MANAGED_BY, NAMESPACE_NAME, "pod-template-hash", "controller-revision-hash"];
    KEYS.contains(&key) || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

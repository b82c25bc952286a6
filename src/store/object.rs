//! The little that the store keeps of an object.
//!
//! This runs for every watch event, so only the parts that are needed are read into their types.

pub(super) mod parts;

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{DeploymentStatus, StatefulSetStatus, StatefulSetUpdateStrategy},
        core::v1::{PersistentVolumeClaim, PodStatus, ServiceSpec},
        discovery::v1::Endpoint,
        networking::v1::IngressSpec,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;
use serde_json::Value;

use self::parts::{annotation, count, label, non_empty};
use super::{
    Owner,
    claim::Claim,
    cron_job::CronJob,
    job::{Job, JobPod},
    life::Life,
    managers::{self, Edits},
    pod::Pod,
    route::Route,
};
use crate::{
    model::{
        digest,
        gateway::LiveGateway,
        kind::{Key, Kind},
        labels::{self, Part},
        release::{Imprint, Probe},
    },
    render::variants,
};

#[derive(Clone, Debug)]
pub struct Object {
    pub key: Key,
    pub uid: String,
    pub version: u64,
    /// It counts the changes of its spec. Some kinds leave it at 0.
    pub generation: i64,
    pub service: Option<String>,
    pub part: Option<Part>,
    pub terminating: bool,
    /// The finalizers that keep it, once it has been deleted.
    pub holders: Box<[String]>,
    /// Changes when someone edits what Towline wrote, and not when a controller does its work.
    pub fingerprint: String,
    pub imprint: Imprint,
    pub edits: Option<Box<Edits>>,
    pub detail: Detail,
}

#[derive(Clone, Debug)]
pub enum Detail {
    None,
    Workload(Box<Workload>),
    Pod(Box<Pod>),
    Job(Box<Job>),
    CronJob(Box<CronJob>),
    /// It is not one of the service's own pods.
    JobPod(Box<JobPod>),
    Claim(Box<Claim>),
    Endpoints(Box<Endpoints>),
    /// Of a Service for a TCP or UDP rule.
    NodePort(u32),
    /// Of a Service without a cluster IP.
    Headless,
    /// Of an Ingress with a finalizer, which may go on serving this domain after it is deleted.
    LingeringDomain(String),
    Route(Box<Route>),
    /// Of a Gateway or a ListenerSet, with the reason.
    Unprogrammed(String),
}

#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Its controller has seen the latest spec, so the counts below are about that.
    pub observed: bool,
    pub revision: String,
    pub wanted: u32,
    /// An autoscaler has set that count.
    pub is_autoscaled: bool,
    /// The count that a StatefulSet had before it was scaled to nothing, to be recreated.
    pub emptied_from: Option<u32>,
    pub total: u32,
    pub updated: u32,
    pub available: u32,
    /// Why a Deployment can't create pods.
    pub failure: Option<String>,
    /// Someone has paused the Deployment.
    pub paused: bool,
    /// How many of a StatefulSet's members are kept from being updated.
    pub partition: u32,
    /// The size in each of a StatefulSet's claim templates, by its name.
    pub claim_sizes: BTreeMap<String, String>,
}

/// A third-party service's EndpointSlice, or its ExternalName Service.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    pub probe: Option<Probe>,
    /// Each address, and whether it is healthy.
    pub addresses: Vec<(String, bool)>,
    /// The prober's last word.
    pub health: Option<String>,
    /// None of them was the cluster's own when it was released.
    pub is_vetted: bool,
    /// The prober has led its domain nowhere.
    pub is_barred: bool,
}

pub fn node_port(service: &Value) -> Option<u32> {
    first_node_port(&parts::spec(service))
}

/// Versions of one kind can be compared as numbers.
pub fn version_of(json: &Value) -> u64 {
    json["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// With `foregroundDeletion`, Kubernetes only waits for what the object owns, and that is where to look for the cause.
fn holders(finalizers: Vec<String>) -> Box<[String]> {
    finalizers.into_iter().filter(|finalizer| finalizer != "foregroundDeletion").collect()
}

impl Object {
    /// It never fails: a part that doesn't fit its type is logged, and counts as empty.
    pub fn project(kind: Kind, json: &Value) -> Self {
        // What the prober does to take a domain out of traffic is no edit.
        let unbarred = if kind == Kind::Service { variants::unbarred(json) } else { None };
        let json = unbarred.as_ref().unwrap_or(json);
        let metadata = parts::metadata(json);
        let job_of = label(&metadata, labels::JOB_OF);
        let detail = match kind {
            Kind::Deployment => Detail::Workload(Box::new(deployment(&metadata, json))),
            Kind::StatefulSet => Detail::Workload(Box::new(stateful_set(&metadata, json))),
            Kind::Job => Detail::Job(Box::new(job(&metadata, json))),
            Kind::CronJob => Detail::CronJob(Box::new(CronJob::project(&metadata, json))),
            Kind::Pod if job_of.is_some() => {
                let status = parts::status(json);
                let pod = pod(&metadata, &status, json);
                Detail::JobPod(Box::new(JobPod::project(&metadata, &status, &parts::scheduling_gates(json), pod)))
            }
            Kind::Pod => Detail::Pod(Box::new(pod(&metadata, &parts::status(json), json))),
            Kind::PersistentVolumeClaim => {
                Detail::Claim(Box::new(Claim::project(parts::spec(json), parts::status(json))))
            }
            Kind::EndpointSlice => Detail::Endpoints(Box::new(endpoint_slice(&metadata, parts::endpoints(json)))),
            Kind::Service => service(&metadata, parts::spec(json), unbarred.is_some()),
            Kind::Ingress => lingering_domain(&metadata, json).map_or(Detail::None, Detail::LingeringDomain),
            Kind::HTTPRoute | Kind::GRPCRoute => {
                let generation = metadata.generation.unwrap_or_default();
                Detail::Route(Box::new(Route::project(json, generation, has_finalizer(&metadata))))
            }
            Kind::ListenerSet | Kind::Gateway => {
                let live = LiveGateway { spec: parts::spec(json), status: parts::status(json) };
                live.fault().map_or(Detail::None, Detail::Unprogrammed)
            }
            Kind::HorizontalPodAutoscaler | Kind::PodDisruptionBudget | Kind::ConfigMap | Kind::Secret => Detail::None,
        };
        let is_applied = kind.is_kept_as_applied();
        let edits = if is_applied { managers::edits(json) } else { None };
        Self {
            imprint: if is_applied { managers::imprint(kind, json, edits.is_some()) } else { Imprint::default() },
            edits: edits.map(Box::new),
            service: label(&metadata, labels::SERVICE).or(job_of).map(str::to_owned),
            part: label(&metadata, labels::PART).and_then(|part| part.parse().ok()),
            terminating: metadata.deletion_timestamp.is_some(),
            holders: metadata
                .finalizers
                .filter(|_| metadata.deletion_timestamp.is_some())
                .map(holders)
                .unwrap_or_default(),
            key: Key {
                kind,
                namespace: metadata.namespace.unwrap_or_default(),
                name: metadata.name.unwrap_or_default(),
            },
            uid: metadata.uid.unwrap_or_default(),
            version: version_of(json),
            generation: metadata.generation.unwrap_or_default(),
            fingerprint: fingerprint(kind, json),
            detail,
        }
    }

    pub fn owner(&self) -> Option<Owner> {
        self.service.as_deref().map(|service| Owner::new(&self.key.namespace, service))
    }

    pub fn is_canary(&self) -> bool {
        self.part == Some(Part::Canary)
    }

    pub fn job(&self) -> Option<&Job> {
        match &self.detail {
            Detail::Job(job) => Some(job),
            _ => None,
        }
    }

    pub fn cron_job(&self) -> Option<&CronJob> {
        match &self.detail {
            Detail::CronJob(cron_job) => Some(cron_job),
            _ => None,
        }
    }

    /// The count in a workload's spec.
    pub fn replicas(&self) -> Option<u32> {
        match &self.detail {
            Detail::Workload(workload) => Some(workload.wanted),
            _ => None,
        }
    }
}

/// Databases hold these digests, so they must never change. They are taken of the raw JSON, because a
/// type would drop the fields that it doesn't know, and write the others in another order.
fn fingerprint(kind: Kind, json: &Value) -> String {
    let labels = &json["metadata"]["labels"];
    let annotations = &json["metadata"]["annotations"];
    match kind {
        Kind::Pod | Kind::Job | Kind::PersistentVolumeClaim => String::new(),
        // Their data is not watched, but no controller touches them either.
        Kind::ConfigMap | Kind::Secret => version_of(json).to_string(),
        Kind::EndpointSlice => {
            let endpoints = json["endpoints"].as_array().into_iter().flatten();
            let addresses = Vec::from_iter(endpoints.map(|endpoint| &endpoint["addresses"]));
            digest::of_json(&(labels, &annotations[labels::PROBE], &json["ports"], addresses), 16)
        }
        _ => {
            let spec = Vec::from_iter(
                json["spec"].as_object().into_iter().flatten().filter(|(field, _)| *field != "replicas"),
            );
            let is_routing = kind == Kind::Ingress || kind.is_of_gateway_api();
            let annotations = if is_routing { annotations } else { &annotations[labels::PROBE] };
            digest::of_json(&(labels, annotations, spec), 16)
        }
    }
}

fn deployment(metadata: &ObjectMeta, json: &Value) -> Workload {
    let spec: WorkloadSpec = parts::spec(json);
    let status: DeploymentStatus = parts::status(json);
    let mut conditions = status.conditions.iter().flatten();
    let failure = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
    Workload {
        observed: status.observed_generation >= metadata.generation,
        revision: spec.revision(),
        wanted: count(spec.replicas),
        is_autoscaled: managers::is_autoscaled(json),
        emptied_from: None,
        total: count(status.replicas),
        updated: count(status.updated_replicas),
        available: count(status.available_replicas),
        failure: failure.and_then(|condition| non_empty(&condition.message)),
        paused: spec.paused,
        partition: 0,
        claim_sizes: BTreeMap::new(),
    }
}

fn stateful_set(metadata: &ObjectMeta, json: &Value) -> Workload {
    let spec: WorkloadSpec = parts::spec(json);
    let status: StatefulSetStatus = parts::status(json);
    Workload {
        observed: status.observed_generation >= metadata.generation,
        revision: spec.revision(),
        wanted: count(spec.replicas),
        is_autoscaled: managers::is_autoscaled(json),
        emptied_from: annotation(metadata, labels::EMPTIED_FROM).and_then(|count| count.parse().ok()),
        total: count(Some(status.replicas)),
        updated: count(status.updated_replicas),
        available: count(status.available_replicas),
        failure: None,
        paused: false,
        partition: count(spec.update_strategy.rolling_update.and_then(|update| update.partition)),
        claim_sizes: spec.volume_claim_templates.into_iter().filter_map(claim_size).collect(),
    }
}

fn claim_size(template: PersistentVolumeClaim) -> Option<(String, String)> {
    Some((template.metadata.name?, template.spec?.resources?.requests?.remove("storage")?.0))
}

fn job(metadata: &ObjectMeta, json: &Value) -> Job {
    let spec: WorkloadSpec = parts::spec(json);
    Job::project(metadata, spec.revision(), count(spec.backoff_limit), &parts::status(json))
}

/// The start of a Deployment's, StatefulSet's or Job's spec. Their own types would copy the whole pod spec.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<i32>,
    backoff_limit: Option<i32>,
    paused: bool,
    update_strategy: StatefulSetUpdateStrategy,
    template: Template,
    volume_claim_templates: Vec<PersistentVolumeClaim>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: ObjectMeta,
}

impl WorkloadSpec {
    fn revision(&self) -> String {
        label(&self.template.metadata, labels::REVISION).unwrap_or_default().to_owned()
    }
}

fn pod(metadata: &ObjectMeta, status: &PodStatus, json: &Value) -> Pod {
    let builds = super::builds::project(json, status);
    Pod { life: Life::project(parts::spec(json), status), builds, ..Pod::project(metadata, status) }
}

fn service(metadata: &ObjectMeta, spec: ServiceSpec, is_barred: bool) -> Detail {
    if spec.cluster_ip.as_deref() == Some("None") {
        return Detail::Headless;
    }
    if spec.type_.as_deref() != Some("ExternalName") {
        return first_node_port(&spec).map_or(Detail::None, Detail::NodePort);
    }
    let mut endpoints = Endpoints { is_barred, ..Endpoints::without_addresses(metadata) };
    if let Some(domain) = non_empty(&spec.external_name) {
        let when_healthy = format!("{domain}: {}", labels::HEALTHY);
        let healthy = endpoints.probe.is_none() || endpoints.health == Some(when_healthy);
        endpoints.addresses.push((domain, healthy && !is_barred));
    }
    Detail::Endpoints(Box::new(endpoints))
}

fn first_node_port(spec: &ServiceSpec) -> Option<u32> {
    let port = count(spec.ports.as_ref()?.first()?.node_port);
    (port > 0).then_some(port)
}

fn endpoint_slice(metadata: &ObjectMeta, listed: Vec<Endpoint>) -> Endpoints {
    let mut endpoints = Endpoints::without_addresses(metadata);
    for endpoint in listed {
        let ready = endpoint.conditions.and_then(|conditions| conditions.ready) == Some(true);
        if let Some(address) = endpoint.addresses.into_iter().next() {
            endpoints.addresses.push((address, ready));
        }
    }
    endpoints
}

impl Endpoints {
    /// Whether any of them is.
    pub fn is_healthy(&self) -> bool {
        self.addresses.iter().any(|(_, is_healthy)| *is_healthy)
    }

    fn without_addresses(metadata: &ObjectMeta) -> Self {
        Self {
            probe: annotation(metadata, labels::PROBE).and_then(|probe| serde_json::from_str(probe).ok()),
            addresses: Vec::new(),
            health: annotation(metadata, labels::HEALTH).map(str::to_owned),
            is_vetted: annotation(metadata, labels::VETTED).is_some(),
            is_barred: false,
        }
    }
}

fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
}

fn lingering_domain(metadata: &ObjectMeta, ingress: &Value) -> Option<String> {
    if !has_finalizer(metadata) {
        return None;
    }
    let spec: IngressSpec = parts::spec(ingress);
    non_empty(&spec.rules?.first()?.host)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stateful_set() -> Value {
        json!({
            "metadata": {"namespace": "acme", "name": "db", "uid": "u", "resourceVersion": "7", "generation": 2,
                         "labels": {labels::SERVICE: "db"}},
            "spec": {"replicas": 4, "later": true, "template": {"metadata": {"labels": {labels::REVISION: "r"}}}},
            "status": {"observedGeneration": 2, "replicas": 3, "updatedReplicas": 2, "availableReplicas": 1},
        })
    }

    fn workload(json: &Value) -> Workload {
        match Object::project(Kind::StatefulSet, json).detail {
            Detail::Workload(workload) => *workload,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_workload_has_its_counts() {
        let Workload { observed, revision, wanted, total, updated, available, .. } = workload(&stateful_set());
        assert_eq!((observed, &*revision, [wanted, total, updated, available]), (true, "r", [4, 3, 2, 1]));
    }

    #[test]
    fn fingerprints_never_change() {
        let slice = json!({"metadata": {"labels": {"a": "b"}}, "ports": [{"port": 80}],
                           "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": true}}]});
        assert_eq!(Object::project(Kind::StatefulSet, &stateful_set()).fingerprint, "5d232b0462aa8c32");
        assert_eq!(Object::project(Kind::EndpointSlice, &slice).fingerprint, "d2304e80508529ad");
    }

    #[test]
    fn a_status_that_does_not_fit_its_type_is_not_believed() {
        let mut json = stateful_set();
        json["status"]["replicas"] = "many".into();
        assert!(!workload(&json).observed);
        assert_eq!(workload(&json).wanted, 4);
    }

    #[test]
    fn metadata_that_does_not_fit_its_type_still_says_whose_the_object_is() {
        let mut json = stateful_set();
        json["metadata"]["creationTimestamp"] = "yesterday".into();
        json["metadata"]["finalizers"] = 1.into();
        let object = Object::project(Kind::StatefulSet, &json);
        assert_eq!(object.owner(), Some(Owner::new("acme", "db")));
        assert_eq!((&*object.key.name, &*object.uid, object.version), ("db", "u", 7));
    }

    #[test]
    fn no_shape_of_json_is_fatal() {
        for &kind in Kind::ALL {
            for odd in [json!(null), json!(1), json!("a"), json!([]), json!({})] {
                Object::project(kind, &odd);
                Object::project(kind, &json!({"metadata": odd, "spec": odd, "status": odd, "endpoints": odd}));
            }
        }
    }
}

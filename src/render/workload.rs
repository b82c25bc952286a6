//! The Deployment or StatefulSet that runs a release's pods.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use serde_json::Value;

use super::{
    Manifest, Renderer,
    fields::{int, non_empty},
    services::{headless_spec, service_port},
    template::Role,
};
use crate::model::{
    definition::{ServiceKind, Strategy},
    kind::Kind,
    labels::Part,
    release::Pod,
};

/// Releases are the history. Kubernetes needs only the revision that it is leaving.
const KEPT_REVISIONS: i32 = 2;

impl Renderer<'_> {
    pub(super) fn workload(&self) -> Vec<Manifest> {
        let Some(pod) = &self.release.pod else { return Vec::new() };
        if self.release.is_job() {
            return self.job(pod);
        }
        let mut objects = self.config(Role::Serving, pod);
        let mut workload = if self.release.identity.kind == ServiceKind::Stateful {
            objects.push(self.headless_service(pod));
            self.stateful_set(pod)
        } else {
            self.deployment(pod, Part::Workload, self.release.identity.object_name(), self.selector())
        };
        // The frozen template goes in as JSON, because the types would drop a field that they don't know.
        workload.json["spec"]["template"] = pod.template.clone();

        let autoscaler = self.release.autoscale.map(|rule| self.autoscaler(rule, &workload.key, pod));
        objects.push(workload);
        objects.extend(autoscaler);
        objects
    }

    /// The Deployment, still without its pod template.
    pub(super) fn deployment(
        &self,
        pod: &Pod,
        part: Part,
        name: String,
        selector: BTreeMap<String, String>,
    ) -> Manifest {
        let spec = apps::DeploymentSpec {
            replicas: Some(int(self.release.replicas)),
            selector: LabelSelector { match_labels: Some(selector), ..Default::default() },
            min_ready_seconds: Some(int(pod.spec.min_ready_seconds)),
            revision_history_limit: Some(KEPT_REVISIONS),
            strategy: Some(deployment_strategy(pod.spec.strategy)),
            // The task has the only deadline. This value is Kubernetes' way to say none.
            progress_deadline_seconds: Some(i32::MAX),
            ..Default::default()
        };
        let deployment = apps::Deployment { spec: Some(spec), ..Default::default() };
        self.manifest(Kind::Deployment, part, name, deployment)
    }

    /// The StatefulSet, still without its pod template.
    fn stateful_set(&self, pod: &Pod) -> Manifest {
        let spec = apps::StatefulSetSpec {
            replicas: Some(int(self.release.replicas)),
            selector: self.label_selector(),
            min_ready_seconds: Some(int(pod.spec.min_ready_seconds)),
            revision_history_limit: Some(KEPT_REVISIONS),
            service_name: Some(self.headless_service_name()),
            // Members that need a quorum to be ready would never start one at a time.
            pod_management_policy: Some("Parallel".into()),
            update_strategy: Some(apps::StatefulSetUpdateStrategy {
                type_: Some("RollingUpdate".into()),
                ..Default::default()
            }),
            volume_claim_templates: non_empty(self.claim_templates()),
            ..Default::default()
        };
        let set = apps::StatefulSet { spec: Some(spec), ..Default::default() };
        let mut manifest = self.manifest(Kind::StatefulSet, Part::Workload, self.release.identity.object_name(), set);
        drop_claim_template_kinds(&mut manifest.json);
        manifest
    }

    pub(super) fn label_selector(&self) -> LabelSelector {
        LabelSelector { match_labels: Some(self.selector()), ..Default::default() }
    }

    fn headless_service_name(&self) -> String {
        self.release.identity.name_for("peers", "")
    }

    fn headless_service(&self, pod: &Pod) -> Manifest {
        let ports = pod.spec.ports.iter().map(|&(port, transport)| service_port(port, port, transport));
        let mut spec = core::ServiceSpec {
            // Members must find each other in DNS before they are ready.
            publish_not_ready_addresses: Some(true),
            selector: Some(self.selector()),
            ports: non_empty(ports.collect()),
            ..headless_spec()
        };
        self.name_protocols(&mut spec);
        let service = core::Service { spec: Some(spec), ..Default::default() };
        self.manifest(Kind::Service, Part::Workload, self.headless_service_name(), service)
    }
}

fn deployment_strategy(strategy: Strategy) -> apps::DeploymentStrategy {
    match strategy {
        Strategy::Rolling => apps::DeploymentStrategy {
            type_: Some("RollingUpdate".into()),
            // Both values are ours, or the server's defaults would block a later switch to Recreate.
            rolling_update: Some(apps::RollingUpdateDeployment {
                max_unavailable: Some(IntOrString::Int(0)),
                max_surge: Some(IntOrString::String("25%".into())),
            }),
        },
        Strategy::Recreate => apps::DeploymentStrategy { type_: Some("Recreate".into()), rolling_update: None },
    }
}

/// k8s-openapi writes `apiVersion` and `kind` into every claim, even one that is only a template.
/// The stored digests of StatefulSets were taken without them.
fn drop_claim_template_kinds(stateful_set: &mut Value) {
    let Some(Value::Array(templates)) = stateful_set.pointer_mut("/spec/volumeClaimTemplates") else { return };
    for template in templates.iter_mut().filter_map(Value::as_object_mut) {
        template.remove("apiVersion");
        template.remove("kind");
    }
}

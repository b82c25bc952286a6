//! The workload, its config and its autoscaler.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{apps::v1 as apps, autoscaling::v2 as autoscaling, core::v1 as core},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use serde_json::Value;

use super::{
    Manifest, Renderer,
    fields::{bytes, int, non_empty},
    services::service_port,
    template::{self, Role},
};
use crate::model::{
    definition::{ServiceKind, Strategy},
    kind::{Key, Kind},
    labels::Part,
    name::MAIN_CONTAINER,
    quantity::Count,
    release::{Autoscale, Bundle, Pod},
    secret::Secret,
};

/// Releases are the history. Kubernetes needs only the revision that it is leaving.
const KEPT_REVISIONS: i32 = 2;
/// In seconds. Kubernetes refuses more.
const LONGEST_SCALING_PERIOD: u32 = 1800;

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

    pub(super) fn config(&self, role: Role, pod: &Pod) -> Vec<Manifest> {
        let [config, plugins] =
            if matches!(role, Role::OneOff(_)) { [Part::Job; 2] } else { [Part::Config, Part::Plugins] };
        let mut objects = Vec::new();
        objects.extend(pod.config_map.as_ref().map(|bundle| self.config_map(config, bundle)));
        objects.extend(pod.secret.as_ref().map(|bundle| self.secret(config, bundle)));
        objects.extend(self.plugin_configs(plugins, role));
        objects
    }

    fn config_map(&self, part: Part, bundle: &Bundle) -> Manifest {
        let (binary, text): (Vec<_>, Vec<_>) = bundle.data.iter().partition(|(key, _)| key.starts_with(Bundle::BINARY));
        let config_map = core::ConfigMap {
            data: non_empty(text.into_iter().map(|(key, value)| (key.clone(), value.expose().to_owned())).collect()),
            binary_data: non_empty(binary.into_iter().map(|(key, value)| (key.clone(), content(key, value))).collect()),
            ..Default::default()
        };
        self.manifest(Kind::ConfigMap, part, bundle.name.clone(), config_map)
    }

    fn secret(&self, part: Part, bundle: &Bundle) -> Manifest {
        let data = bundle.data.iter().map(|(key, value)| (key.clone(), content(key, value)));
        let secret = core::Secret { data: non_empty(data.collect()), ..Default::default() };
        self.manifest(Kind::Secret, part, bundle.name.clone(), secret)
    }

    fn plugin_configs(&self, part: Part, role: Role) -> Option<Manifest> {
        let configs = &self.release.plugin_configs;
        if configs.is_empty() {
            return None;
        }
        let data = configs.iter().map(|(id, config)| (template::plugin_config_key(id), config.text().to_owned()));
        let config_map = core::ConfigMap { data: Some(data.collect()), ..Default::default() };
        let name = template::plugin_config_map(role, &self.release.identity);
        Some(self.manifest(Kind::ConfigMap, part, name, config_map))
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
        let spec = core::ServiceSpec {
            cluster_ip: Some("None".into()),
            // Members must find each other in DNS before they are ready.
            publish_not_ready_addresses: Some(true),
            selector: Some(self.selector()),
            ports: non_empty(ports.collect()),
            ..Default::default()
        };
        let service = core::Service { spec: Some(spec), ..Default::default() };
        self.manifest(Kind::Service, Part::Workload, self.headless_service_name(), service)
    }

    fn autoscaler(&self, rule: Autoscale, workload: &Key, pod: &Pod) -> Manifest {
        let mut metrics = Vec::new();
        metrics.extend(rule.cpu_percent.map(|percent| utilization("cpu", percent)));
        metrics.extend(rule.memory_percent.map(|percent| utilization("memory", percent)));
        let api = workload.kind.api();
        let spec = autoscaling::HorizontalPodAutoscalerSpec {
            scale_target_ref: autoscaling::CrossVersionObjectReference {
                api_version: Some(api.api_version.clone()),
                kind: api.kind.clone(),
                name: workload.name.clone(),
            },
            min_replicas: Some(int(rule.min.get())),
            max_replicas: int(rule.max.get()),
            metrics: non_empty(metrics),
            behavior: (workload.kind == Kind::StatefulSet).then(|| one_member_at_a_time(pod)),
        };
        let autoscaler = autoscaling::HorizontalPodAutoscaler { spec: Some(spec), ..Default::default() };
        self.manifest(Kind::HorizontalPodAutoscaler, Part::Autoscaler, workload.name.clone(), autoscaler)
    }
}

fn content(key: &str, value: &Secret) -> ByteString {
    // It was checked to be base64 before it was released.
    if key.starts_with(Bundle::BINARY) {
        ByteString(value.decoded().unwrap_or_default())
    } else {
        bytes(value.expose())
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

/// Lets an autoscaler remove the next member only when the last has had its time to go.
fn one_member_at_a_time(pod: &Pod) -> autoscaling::HorizontalPodAutoscalerBehavior {
    let period_seconds = int(pod.spec.termination_seconds().clamp(1, LONGEST_SCALING_PERIOD));
    let policy = autoscaling::HPAScalingPolicy { type_: "Pods".into(), value: 1, period_seconds };
    let scale_down = autoscaling::HPAScalingRules { policies: Some(vec![policy]), ..Default::default() };
    autoscaling::HorizontalPodAutoscalerBehavior { scale_down: Some(scale_down), scale_up: None }
}

/// A target for the main container's use of a resource, as a share of what it requests.
fn utilization(resource: &str, percent: Count) -> autoscaling::MetricSpec {
    let source = autoscaling::ContainerResourceMetricSource {
        name: resource.into(),
        container: MAIN_CONTAINER.into(),
        target: autoscaling::MetricTarget {
            type_: "Utilization".into(),
            average_utilization: Some(int(percent.get())),
            ..Default::default()
        },
    };
    autoscaling::MetricSpec {
        type_: "ContainerResource".into(),
        container_resource: Some(source),
        ..Default::default()
    }
}

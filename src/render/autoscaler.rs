//! The autoscaler of a workload.

use k8s_openapi::api::autoscaling::v2 as autoscaling;

use super::{
    Manifest, Renderer,
    fields::{int, non_empty},
};
use crate::model::{
    definition::Autoscale,
    kind::{Key, Kind},
    labels::Part,
    name::MAIN_CONTAINER,
    quantity::Count,
    release::Pod,
};

/// In seconds. Kubernetes refuses more.
const LONGEST_SCALING_PERIOD: u32 = 1800;

impl Renderer<'_> {
    pub(super) fn autoscaler(&self, rule: Autoscale, workload: &Key, pod: &Pod) -> Manifest {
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

/// Lets an autoscaler remove the next member only when the last has had its time to go.
fn one_member_at_a_time(pod: &Pod) -> autoscaling::HorizontalPodAutoscalerBehavior {
    let period_seconds = int(pod.termination_seconds().clamp(1, LONGEST_SCALING_PERIOD));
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

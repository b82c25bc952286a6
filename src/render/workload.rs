//! The workload, its config and its autoscaler.

use serde_json::{Map, Value, json};

use super::{Maker, Manifest, base64, merged, template};
use crate::model::{
    definition::{ServiceKind, Strategy},
    kind::Kind,
    labels::Part,
    release::{Autoscale, Bundle, Pod},
};

/// Releases are the history. Kubernetes needs only the revision that it is leaving.
const KEPT_REVISIONS: u32 = 2;

impl Maker<'_> {
    pub(super) fn workload(&self) -> Vec<Manifest> {
        let Some(pod) = &self.release.pod else { return Vec::new() };
        let mut objects = self.config(pod);
        let workload = if self.release.identity.kind == ServiceKind::Stateful {
            let headless = self.headless_service(pod);
            let set = self.controller(Kind::StatefulSet, pod, self.stateful_set(&headless));
            objects.push(headless);
            set
        } else {
            self.controller(Kind::Deployment, pod, deployment(pod))
        };
        let autoscaler = self.release.autoscale.map(|rule| self.autoscaler(rule, &workload));
        objects.push(workload);
        objects.extend(autoscaler);
        objects
    }

    fn config(&self, pod: &Pod) -> Vec<Manifest> {
        let bundle = |kind, bundle: &Bundle, encode: fn(&str) -> String| {
            let data: Map<_, _> =
                bundle.data.iter().map(|(key, value)| (key.clone(), encode(value.expose()).into())).collect();
            self.manifest(kind, Part::Config, bundle.name.clone(), json!({"data": data}))
        };
        let configs = self.release.plugin_configs.iter();
        let plugins: Map<_, _> =
            configs.map(|(id, config)| (template::plugin_config_key(id), config.text().into())).collect();
        let plugins_name = template::plugin_config_map(&self.release.identity);
        let objects = [
            pod.config_map.as_ref().map(|it| bundle(Kind::ConfigMap, it, str::to_owned)),
            pod.secret.as_ref().map(|it| bundle(Kind::Secret, it, base64)),
            (!plugins.is_empty())
                .then(|| self.manifest(Kind::ConfigMap, Part::Plugins, plugins_name, json!({"data": plugins}))),
        ];
        objects.into_iter().flatten().collect()
    }

    fn controller(&self, kind: Kind, pod: &Pod, particulars: Value) -> Manifest {
        let spec = json!({
            "replicas": self.release.replicas,
            "selector": {"matchLabels": self.selector()},
            "minReadySeconds": pod.spec.min_ready_seconds,
            "revisionHistoryLimit": KEPT_REVISIONS,
            "template": pod.template,
        });
        self.manifest(
            kind,
            Part::Workload,
            self.release.identity.object_name(),
            json!({"spec": merged(spec, particulars)}),
        )
    }

    fn stateful_set(&self, headless: &Manifest) -> Value {
        json!({
            "serviceName": headless.key.name,
            // Members that need a quorum to be ready would never start one at a time.
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "RollingUpdate"},
            "volumeClaimTemplates": self.claim_templates(),
        })
    }

    fn headless_service(&self, pod: &Pod) -> Manifest {
        let ports = pod.spec.ports.iter().map(|&(port, transport)| super::services::service_port(port, transport));
        // Members must find each other in DNS before they are ready.
        let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": self.selector(), "ports": Vec::from_iter(ports)});
        self.manifest(Kind::Service, Part::Workload, self.release.identity.name_for("peers", ""), json!({"spec": spec}))
    }

    fn autoscaler(&self, rule: Autoscale, workload: &Manifest) -> Manifest {
        let metrics = [("cpu", rule.cpu_percent), ("memory", rule.memory_percent)].into_iter().filter_map(|(name, percent)| {
            let target = json!({"type": "Utilization", "averageUtilization": percent?});
            Some(json!({"type": "ContainerResource", "containerResource": {"name": name, "container": template::MAIN_CONTAINER, "target": target}}))
        });
        let spec = json!({
            "scaleTargetRef": {"apiVersion": workload.json["apiVersion"], "kind": workload.key.kind, "name": workload.key.name},
            "minReplicas": rule.min,
            "maxReplicas": rule.max,
            "metrics": Vec::from_iter(metrics),
        });
        self.manifest(Kind::HorizontalPodAutoscaler, Part::Autoscaler, workload.key.name.clone(), json!({"spec": spec}))
    }
}

fn deployment(pod: &Pod) -> Value {
    // Both rolling values are ours, or the server's defaults would block a later switch to Recreate.
    let strategy = match pod.spec.strategy {
        Strategy::Rolling => {
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}})
        }
        Strategy::Recreate => json!({"type": "Recreate"}),
    };
    // The task has the only deadline. This value is Kubernetes' way to say none.
    json!({"strategy": strategy, "progressDeadlineSeconds": i32::MAX})
}

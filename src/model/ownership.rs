//! Tells Towline's objects from those of a controller that has copied their labels, as Istio does for a Gateway's
//! proxy.

use serde_json::Value;

use super::labels::{self, Part};

/// Whether an object has a pool's labels, and yet is another controller's.
pub fn is_another_controllers(kind: &str, object: &Value) -> bool {
    let metadata = &object["metadata"];
    if metadata["labels"][labels::POOL].is_null() {
        return false;
    }
    let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let mut strangers = owners.filter(|owner| !usual_owners(kind).iter().any(|usual| owner["kind"] == *usual));
    // A controller's workload makes these with the labels of what it has copied, which is never a pod template.
    if matches!(kind, "Pod" | "ReplicaSet") {
        let part = metadata["labels"][labels::PART].as_str().and_then(|part| part.parse::<Part>().ok());
        return part.is_some_and(|part| !Part::OF_PODS.contains(&part)) || strangers.any(is_controller);
    }
    // Istio marks no owner as the controller. But a platform may give our objects an owner, to have them collected.
    let mut managers = metadata["managedFields"].as_array().into_iter().flatten();
    let is_written_by_us = managers.any(|entry| entry["manager"] == labels::MANAGER);
    strangers.any(|owner| is_controller(owner) || !is_written_by_us)
}

fn is_controller(owner: &Value) -> bool {
    owner["controller"] == true
}

/// The kinds of Towline's own objects that own one of this kind.
fn usual_owners(kind: &str) -> &'static [&'static str] {
    match kind {
        "Pod" => &["ReplicaSet", "StatefulSet", "Job"],
        "ReplicaSet" => &["Deployment"],
        "Job" => &["CronJob"],
        "ConfigMap" | "Secret" => &["Job"],
        "PersistentVolumeClaim" => &["StatefulSet"],
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_another_controllers_by_its_owner_and_a_pod_by_its_part() {
        let gateway = json!([{"kind": "Gateway"}]);
        let operator = json!([{"kind": "Database", "controller": true}]);
        let controller = |kind: &str| json!([{"kind": kind, "controller": true}]);
        let cases = [
            ("Service", "network", json!(null), "towline", false),
            ("Service", "network", json!(null), "velero", false),
            ("Service", "network", gateway.clone(), "istio", true),
            ("Deployment", "network", gateway.clone(), "istio", true),
            ("Deployment", "workload", gateway, "towline", false),
            ("Deployment", "workload", operator.clone(), "towline", true),
            ("PersistentVolumeClaim", "volume", operator.clone(), "operator", true),
            ("PersistentVolumeClaim", "volume", controller("StatefulSet"), "kube-controller-manager", false),
            ("Job", "workload", controller("CronJob"), "kube-controller-manager", false),
            ("Secret", "job", json!([{"kind": "Job"}]), "towline", false),
            ("ReplicaSet", "network", controller("Deployment"), "kube-controller-manager", true),
            ("Pod", "network", controller("ReplicaSet"), "", true),
            ("Pod", "workload", operator, "", true),
            ("Pod", "canary", controller("ReplicaSet"), "", false),
        ];
        for (kind, part, owners, manager, expected) in cases {
            let object = json!({"metadata": {
                "labels": {labels::POOL: "pool", labels::PART: part},
                "ownerReferences": owners,
                "managedFields": [{"manager": manager}],
            }});
            assert_eq!(is_another_controllers(kind, &object), expected, "{kind} {object}");
        }
    }
}

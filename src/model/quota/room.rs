//! How much of a namespace's quotas is left for one service, and what pods and objects take of it.
//!
//! This follows how the API server counts. What a webhook adds to a pod is not known, so a sum is never too high.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::{json::items, kind::Kind, quantity};

/// By the resource's name, in the form of [`full_name`].
pub type Amounts = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default)]
pub struct Room {
    pub limits: Vec<Limit>,
    /// What a container gets that asks for nothing.
    pub defaults: Amounts,
    /// By the pods that are not the service's, and are there to stay.
    pub held_by_others: Amounts,
}

/// One entry of a ResourceQuota.
#[derive(Clone, Debug)]
pub struct Limit {
    pub quota: String,
    /// As the quota has it.
    pub resource: String,
    pub hard: f64,
    pub used: f64,
}

impl Limit {
    /// A quota with a scope has none, because it may not count the service's pods.
    pub fn all_of(quota: &Value) -> Vec<Self> {
        if !quota["spec"]["scopes"].is_null() || !quota["spec"]["scopeSelector"].is_null() {
            return Vec::new();
        }
        let used = amounts("", &quota["status"]["used"]);
        let limit = |(resource, hard): (String, f64)| Self {
            quota: quota["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
            used: used.get(&resource).copied().unwrap_or(0.0),
            resource,
            hard,
        };
        amounts("", &quota["spec"]["hard"]).into_iter().map(limit).collect()
    }

    pub fn share_of(&self, amounts: &Amounts) -> f64 {
        amounts.get(&full_name(&self.resource)).copied().unwrap_or(0.0)
    }
}

/// A quota has two names for some resources.
fn full_name(resource: &str) -> String {
    match resource {
        "cpu" | "memory" | "ephemeral-storage" => format!("requests.{resource}"),
        "pods" | "services" | "secrets" | "configmaps" | "persistentvolumeclaims" => format!("count/{resource}"),
        _ => resource.to_owned(),
    }
}

fn amounts(prefix: &str, list: &Value) -> Amounts {
    let entries = list.as_object().into_iter().flatten();
    entries.filter_map(|(name, it)| Some((format!("{prefix}{name}"), quantity::parse(it.as_str()?)?))).collect()
}

pub fn add(sum: &mut Amounts, more: Amounts) {
    for (name, amount) in more {
        *sum.entry(name).or_default() += amount;
    }
}

pub fn defaults_of(limit_range: &Value) -> Amounts {
    let of_containers = items(&limit_range["spec"]["limits"]).filter(|item| item["type"] == "Container");
    let both = |item: &Value| [amounts("limits.", &item["default"]), amounts("requests.", &item["defaultRequest"])];
    of_containers.flat_map(both).flatten().collect()
}

/// For a pod, or a template of one.
pub fn of_pod(pod: &Value, defaults: &Amounts) -> Amounts {
    let of_container = |container: &Value| {
        let resources = &container["resources"];
        let mut all = defaults.clone();
        // A limit is also the request, unless that is given.
        all.extend(amounts("requests.", &resources["limits"]));
        all.extend(amounts("requests.", &resources["requests"]));
        all.extend(amounts("limits.", &resources["limits"]));
        all
    };
    let (sidecars, inits): (Vec<_>, Vec<_>) =
        items(&pod["spec"]["initContainers"]).partition(|container| container["restartPolicy"] == "Always");
    let mut sum = Amounts::from([("count/pods".into(), 1.0)]);
    for container in items(&pod["spec"]["containers"]).chain(sidecars) {
        add(&mut sum, of_container(container));
    }
    // Init containers run one at a time, before the others.
    for (name, amount) in inits.into_iter().flat_map(of_container) {
        let most = sum.entry(name).or_default();
        *most = most.max(amount);
    }
    sum
}

/// For any object but a pod.
pub fn of_object(kind: Kind, object: &Value) -> Amounts {
    let api = kind.api().0;
    let counted = format!("count/{}.{}", api.plural, api.group).trim_end_matches('.').to_owned();
    let mut taken = Amounts::from([(counted, 1.0)]);
    let service_type = object["spec"]["type"].as_str().filter(|_| kind == Kind::Service);
    if matches!(service_type, Some("NodePort" | "LoadBalancer")) {
        taken.insert("services.nodeports".into(), items(&object["spec"]["ports"]).count() as f64);
    }
    if service_type == Some("LoadBalancer") {
        taken.insert("services.loadbalancers".into(), 1.0);
    }
    taken
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_takes_what_its_lasting_containers_do_unless_an_init_container_takes_more() {
        let range = json!({"spec": {"limits": [{"type": "Container", "default": {"cpu": "250m"}}]}});
        let pod = json!({"spec": {
            "containers": [{"resources": {"limits": {"cpu": "1", "memory": "1k"}, "requests": {"cpu": "500m"}}}],
            "initContainers": [{"resources": {"limits": {"memory": "4k"}}}, {"restartPolicy": "Always"}],
        }});
        let taken = of_pod(&pod, &defaults_of(&range));
        let quota = json!({"spec": {"hard": {"cpu": "9", "limits.cpu": "9", "memory": "9", "pods": "9"}}});
        let shares = Vec::from_iter(Limit::all_of(&quota).iter().map(|limit| limit.share_of(&taken)));
        assert_eq!(shares, [0.5, 1.25, 4000.0, 1.0]);
    }
}

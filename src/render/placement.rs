//! Where a pod runs, and how it resolves names.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::LabelSelector};

use super::{fields::non_empty, selector};
use crate::model::{
    configs::Configs,
    definition::{Spread, TaintEffect, Toleration},
    labels,
    release::{Identity, PodDns, PodSpec, Surroundings},
};

const HOST: &str = "kubernetes.io/hostname";

/// A pod's spec with only the fields for scheduling and name resolution set.
pub fn pod_spec(spec: &PodSpec, identity: &Identity, surroundings: &Surroundings, pool: &str) -> core::PodSpec {
    let node_selector = spec.node_selector.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    let host_aliases = spec.configs.host_aliases().into_iter().map(|(ip, names)| core::HostAlias {
        ip: ip.into(),
        hostnames: Some(names.into_iter().map(String::from).collect()),
    });
    let mut pod = core::PodSpec {
        node_selector: non_empty(node_selector.collect()),
        tolerations: non_empty(spec.tolerations.iter().map(toleration).collect()),
        affinity: node_affinity(&spec.configs),
        hostname: spec.configs.get("hostname").map(String::from),
        host_aliases: non_empty(host_aliases.collect()),
        ..Default::default()
    };
    if let Some(dns) = &spec.dns {
        pod.dns_policy = Some("None".into());
        pod.dns_config = Some(dns_config(dns, identity));
    }
    let own_pods = LabelSelector { match_labels: Some(selector(pool, identity)), ..Default::default() };
    spread(&mut pod, spec.options.spread.unwrap_or_default(), own_pods, surroundings);
    pod
}

/// The scheduler passes over a node that lacks the label of any constraint, even of a preferred one.
/// So zones are a constraint only where they are known to exist, and otherwise a wish to be apart.
fn spread(pod: &mut core::PodSpec, spread: Spread, own_pods: LabelSelector, surroundings: &Surroundings) {
    let when_unsatisfiable = match spread {
        Spread::Off => return,
        // Karpenter makes a node for each pod, to grant the wish. It doesn't see the scheduler's default constraints,
        // which spread a pod without any of its own over the nodes and zones that there are.
        Spread::Prefer if surroundings.has_karpenter => return,
        Spread::Prefer => "ScheduleAnyway",
        Spread::Require => "DoNotSchedule",
    };
    let constraint = |topology_key: &str| core::TopologySpreadConstraint {
        topology_key: topology_key.into(),
        max_skew: 1,
        when_unsatisfiable: when_unsatisfiable.into(),
        label_selector: Some(own_pods.clone()),
        // Old pods are about to go, so the new ones must be even by themselves.
        match_label_keys: Some(vec![labels::REVISION.into()]),
        // A node that is being drained would otherwise count as an empty one that must be filled first.
        node_taints_policy: Some("Honor".into()),
        ..Default::default()
    };
    if spread == Spread::Require && surroundings.has_zones {
        pod.topology_spread_constraints = Some(vec![constraint(HOST), constraint(labels::ZONE)]);
        return;
    }
    pod.topology_spread_constraints = Some(vec![constraint(HOST)]);
    let pod_affinity_term = core::PodAffinityTerm {
        topology_key: labels::ZONE.into(),
        label_selector: Some(own_pods),
        ..Default::default()
    };
    pod.affinity.get_or_insert_default().pod_anti_affinity = Some(core::PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(vec![core::WeightedPodAffinityTerm {
            weight: 100,
            pod_affinity_term,
        }]),
        ..Default::default()
    });
}

fn toleration(toleration: &Toleration) -> core::Toleration {
    let operator = if toleration.value.is_some() { "Equal" } else { "Exists" };
    let effect = toleration.effect.map(|effect| match effect {
        TaintEffect::NoSchedule => "NoSchedule",
        TaintEffect::PreferNoSchedule => "PreferNoSchedule",
        TaintEffect::NoExecute => "NoExecute",
    });
    core::Toleration {
        key: Some(toleration.key.to_string()),
        operator: Some(operator.into()),
        value: toleration.value.as_ref().map(ToString::to_string),
        effect: effect.map(String::from),
        ..Default::default()
    }
}

/// The pod's `nodeName` would pass the scheduler by. A node without room then turns away pod after
/// pod, and a claim that waits for its first consumer never binds.
fn node_affinity(configs: &Configs) -> Option<core::Affinity> {
    let equals = |key: &str, value: &str| {
        vec![core::NodeSelectorRequirement { key: key.into(), operator: "In".into(), values: Some(vec![value.into()]) }]
    };
    let term = core::NodeSelectorTerm {
        match_expressions: configs.get("selecthost").map(|host| equals(HOST, host)),
        match_fields: configs.selected_node().map(|node| equals("metadata.name", node)),
    };
    if term == core::NodeSelectorTerm::default() {
        return None;
    }
    let selector = core::NodeSelector { node_selector_terms: vec![term] };
    let node_affinity = core::NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(selector),
        ..Default::default()
    };
    Some(core::Affinity { node_affinity: Some(node_affinity), ..Default::default() })
}

fn dns_config(dns: &PodDns, identity: &Identity) -> core::PodDNSConfig {
    let domain = &dns.cluster_domain;
    core::PodDNSConfig {
        nameservers: Some(vec![dns.address.clone()]),
        searches: Some(vec![format!("{}.svc.{domain}", identity.namespace), format!("svc.{domain}"), domain.clone()]),
        options: Some(vec![core::PodDNSConfigOption { name: Some("ndots".into()), value: Some("5".into()) }]),
    }
}

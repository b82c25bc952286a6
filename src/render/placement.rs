//! Where a pod runs, and how it resolves names.

use k8s_openapi::api::core::v1 as core;

use super::fields::non_empty;
use crate::model::{
    configs::Configs,
    definition::TaintEffect,
    release::{Identity, PodDns, PodSpec, Toleration},
};

/// A pod's spec with only the fields for scheduling and name resolution set.
pub fn pod_spec(spec: &PodSpec, identity: &Identity) -> core::PodSpec {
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
    pod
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
        match_expressions: configs.get("selecthost").map(|host| equals("kubernetes.io/hostname", host)),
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

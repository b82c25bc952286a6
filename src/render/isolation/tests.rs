//! No network here enforces a policy, so these tests work out from the objects who may reach what.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};
use serde_json::json;

use super::*;
use crate::{
    render::{RenderSettings, tenant_labels},
    testing::{definitions, release},
};

type Labels = BTreeMap<String, String>;

enum Client {
    /// A pod in a namespace with these labels.
    Pod(Labels),
    Address(IpAddr),
}

fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).unwrap().matches(labels)
}

/// A pod that no policy selects takes everything, and any other what one rule of those policies admits.
fn admits(policies: &[networking::NetworkPolicySpec], client: &Client, pod: &Labels, port: i32) -> bool {
    let selecting = Vec::from_iter(policies.iter().filter(|it| selects(it.pod_selector.as_ref().unwrap(), pod)));
    let is_client = |peer: &networking::NetworkPolicyPeer| match (client, peer) {
        (Client::Pod(labels), networking::NetworkPolicyPeer { namespace_selector: Some(selector), .. }) => {
            selects(selector, labels)
        }
        (Client::Address(ip), networking::NetworkPolicyPeer { ip_block: Some(block), .. }) => {
            block.cidr.parse::<IpNet>().unwrap().contains(ip)
        }
        _ => false,
    };
    let is_port = |listed: &networking::NetworkPolicyPort| listed.port == Some(IntOrString::Int(port));
    let admits = |rule: &networking::NetworkPolicyIngressRule| {
        rule.from.as_ref().is_none_or(|peers| peers.iter().any(is_client))
            && rule.ports.as_ref().is_none_or(|ports| ports.iter().any(is_port))
    };
    selecting.is_empty() || selecting.iter().flat_map(|policy| policy.ingress.iter().flatten()).any(admits)
}

fn pod_in(namespace: &str, tenant: Option<&str>) -> Client {
    let mut labels = tenant.map(|tenant| tenant_labels("any-pool", tenant)).unwrap_or_default();
    labels.insert(labels::NAMESPACE_NAME.into(), namespace.into());
    Client::Pod(labels)
}

/// The ports of `web` that each client reaches, under that isolation: 80 has an HTTP rule, 81 a TCP rule, 82 none.
fn reached(isolation: Isolation, pod_labels: impl Fn(&mut Labels)) -> BTreeMap<&'static str, Vec<i32>> {
    let file = "{tenant: {id: acme}, services: [{id: web, image: a, http_rules: [{domain: a.test}],
                 ports: [{port: 80, service_port: 8, outer: true}, {port: 81, outer: true}, {port: 82, outer: true}],
                 tcp_rules: [{port: 81}]}]}";
    let web = release(&definitions(file)[0]);
    let mut pod: Labels =
        serde_json::from_value(web.pod.as_ref().unwrap().template["metadata"]["labels"].clone()).unwrap();
    let settings = RenderSettings {
        pool: pod[labels::POOL].clone(),
        trusted_namespaces: vec!["shared".into()],
        trusted_networks: vec!["192.0.2.0/24".parse().unwrap()],
        ..Default::default()
    };
    pod_labels(&mut pod);
    let scope = Scope { tenant: "acme", namespace: "acme", settings: &settings };
    let objects = [scope.isolation(isolation), scope.opening(isolation, "web", &web.network.rule_ports()).unwrap()];
    let policies = objects.map(|object| serde_json::from_value(object.json["spec"].clone()).unwrap());
    let clients = [
        ("itself", pod_in("acme", Some("acme"))),
        ("another tenant", pod_in("rival", Some("rival"))),
        ("a trusted tenant", pod_in("shared", Some("shared"))),
        ("monitoring", pod_in("monitoring", None)),
        ("a trusted network", Client::Address("192.0.2.7".parse().unwrap())),
        ("the outside", Client::Address("198.51.100.7".parse().unwrap())),
    ];
    let ports =
        |client: &Client| [80, 81, 82].into_iter().filter(|&port| admits(&policies, client, &pod, port)).collect();
    clients.iter().map(|(name, client)| (*name, ports(client))).collect()
}

#[test]
fn by_default_another_tenant_reaches_only_the_ports_of_rules() {
    let all = vec![80, 81, 82];
    let expected = [
        ("itself", all.clone()),
        ("another tenant", vec![80, 81]),
        ("a trusted tenant", all.clone()),
        ("monitoring", all.clone()),
        ("a trusted network", all),
        ("the outside", vec![80, 81]),
    ];
    assert_eq!(reached(Isolation::FromTenants, |_| {}), expected.into());
}

#[test]
fn an_isolated_tenant_admits_only_the_trusted_and_opens_only_its_tcp_rules() {
    let all = vec![80, 81, 82];
    let expected = [
        ("itself", all.clone()),
        ("another tenant", vec![81]),
        ("a trusted tenant", all.clone()),
        ("monitoring", vec![81]),
        ("a trusted network", all),
        ("the outside", vec![81]),
    ];
    assert_eq!(reached(Isolation::Strict, |_| {}), expected.into());
}

#[test]
fn the_default_covers_canaries_and_jobs_and_leaves_the_pods_of_others_alone() {
    let with_part = |part: &'static str| {
        reached(Isolation::FromTenants, |pod| {
            pod.insert(labels::PART.into(), part.into());
            if part == "job" {
                pod.remove(labels::SERVICE);
            }
        })
    };
    assert_eq!(with_part("canary")["another tenant"], [80, 81]);
    assert!(with_part("job")["another tenant"].is_empty());
    assert_eq!(with_part("network")["the outside"], [80, 81, 82]);
}

#[test]
fn the_default_makes_way_for_any_policy_that_selects_its_pods() {
    let of_pool = |pool: &str, isolation| {
        let settings = RenderSettings { pool: pool.into(), ..Default::default() };
        Scope { tenant: "acme", namespace: "acme", settings: &settings }.isolation(isolation).json
    };
    assert!(would_be_loosened(&json!({"metadata": {"name": "deny-all"}, "spec": {"podSelector": {}}}), "ours"));
    assert!(would_be_loosened(&json!({"spec": {"policyTypes": ["Ingress", "Egress"]}}), "ours"));
    assert!(!would_be_loosened(&json!({"spec": {"policyTypes": ["Egress"]}}), "ours"));
    assert!(would_be_loosened(&of_pool("theirs", Isolation::Strict), "ours"));
    assert!(!would_be_loosened(&of_pool("theirs", Isolation::FromTenants), "ours"));
    assert!(!would_be_loosened(&of_pool("ours", Isolation::Strict), "ours"));
}

//! The NetworkPolicies that keep others from a tenant's pods: one for the tenant, and an *opening* for each service
//! whose rules are for anyone.

#[cfg(test)]
mod tests;

use k8s_openapi::{
    api::networking::v1 as networking,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use serde_json::{Value, json};

use super::{
    fields::{non_empty, numbered_port, protocol, string_map, to_json},
    policy::{PolicyObject, Scope},
};
use crate::model::{
    definition::{Isolation, Transport},
    kind::ApiType,
    labels::{self, Part},
    name,
    quantity::PortNumber,
    release::RulePorts,
};

/// Policies add up, so the default would let in what this one keeps out. Another pool's default is for its own pods.
pub fn would_be_loosened(policy: &Value, pool: &str) -> bool {
    if policy["spec"]["policyTypes"] == json!(["Egress"]) {
        return false;
    }
    let labels = &policy["metadata"]["labels"];
    if labels[labels::MANAGED_BY] != labels::MANAGER {
        return true;
    }
    labels[labels::POOL] != pool && policy["spec"]["podSelector"]["matchLabels"].is_null()
}

impl Scope<'_> {
    pub fn opening_name(&self, service: &str) -> String {
        name::derived(service, "ports", &format!("{}/{service}", self.settings.pool), 63)
    }

    pub fn isolation(&self, isolation: Isolation) -> PolicyObject {
        let pods = match isolation {
            Isolation::Strict => LabelSelector::default(),
            // Others' pods may serve the outside, as a Gateway's proxy does, and nobody has asked to cut them off.
            Isolation::FromTenants => self.own_pods(),
        };
        self.network_policy(self.name(), pods, vec![self.rule_for_friends(isolation)])
    }

    /// Lets anyone reach the ports of one service's rules. It repeats the tenant's own rule, so
    /// that it cuts nobody off while it stands alone.
    pub fn opening(&self, isolation: Isolation, service: &str, ports: &RulePorts) -> Option<PolicyObject> {
        let port = |(port, transport): (PortNumber, Transport)| networking::NetworkPolicyPort {
            port: Some(numbered_port(port)),
            protocol: Some(protocol(transport)),
            end_port: None,
        };
        // A rule without ports would open all of them.
        let ports = non_empty(Vec::from_iter(ports.open_under(isolation).into_iter().map(port)))?;
        let from_anyone = networking::NetworkPolicyIngressRule { from: None, ports: Some(ports) };
        let mut pods = self.own_pods();
        pods.match_labels.get_or_insert_default().insert(labels::SERVICE.into(), service.into());
        Some(self.network_policy(self.opening_name(service), pods, vec![self.rule_for_friends(isolation), from_anyone]))
    }

    fn own_pods(&self) -> LabelSelector {
        let parts = Part::OF_PODS.map(|part| <&str>::from(part).to_owned());
        LabelSelector {
            match_labels: Some(string_map([(labels::POOL, &*self.settings.pool)])),
            match_expressions: Some(vec![requirement(labels::PART, "In", Some(parts.into()))]),
        }
    }

    /// Namespaces are chosen by labels that no tenant can give itself, or take off.
    fn rule_for_friends(&self, isolation: Isolation) -> networking::NetworkPolicyIngressRule {
        let names = [self.namespace.to_owned()].into_iter().chain(self.settings.trusted_namespaces.iter().cloned());
        let mut peers = vec![namespaces(requirement(labels::NAMESPACE_NAME, "In", Some(names.collect())))];
        if isolation == Isolation::FromTenants {
            peers.push(namespaces(requirement(labels::TENANT, "DoesNotExist", None)));
        }
        for network in &self.settings.trusted_networks {
            let block = networking::IPBlock { cidr: network.to_string(), except: None };
            peers.push(networking::NetworkPolicyPeer { ip_block: Some(block), ..Default::default() });
        }
        networking::NetworkPolicyIngressRule { from: Some(peers), ports: None }
    }

    fn network_policy(
        &self,
        name: String,
        pods: LabelSelector,
        rules: Vec<networking::NetworkPolicyIngressRule>,
    ) -> PolicyObject {
        let spec = networking::NetworkPolicySpec {
            pod_selector: Some(pods),
            policy_types: Some(vec!["Ingress".into()]),
            ingress: Some(rules),
            egress: None,
        };
        let policy = networking::NetworkPolicy { metadata: self.metadata(&name), spec: Some(spec) };
        PolicyObject { api: ApiType::of::<networking::NetworkPolicy>(), name, json: to_json(&policy) }
    }
}

fn requirement(key: &str, operator: &str, values: Option<Vec<String>>) -> LabelSelectorRequirement {
    LabelSelectorRequirement { key: key.into(), operator: operator.into(), values }
}

fn namespaces(requirement: LabelSelectorRequirement) -> networking::NetworkPolicyPeer {
    let selector = LabelSelector { match_expressions: Some(vec![requirement]), ..Default::default() };
    networking::NetworkPolicyPeer { namespace_selector: Some(selector), ..Default::default() }
}

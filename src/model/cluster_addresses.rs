//! Which addresses and names are the cluster's own, so that no third-party endpoint leads to them.
//!
//! The worker probes an endpoint, and the ingress controller carries anyone's requests there. Both can reach far more
//! than the endpoint's tenant may.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde_json::Value;

use super::{address, labels};

/// It is kept from the JSON of the cluster's pods, Services, nodes and namespaces.
#[derive(Debug, Default)]
pub struct ClusterAddresses {
    holders: HashMap<IpAddr, Holder>,
    /// The namespaces that have a Service of each name.
    services: HashMap<String, HashSet<String>>,
    pub nodes: Nodes,
    pub tenants_namespaces: HashSet<String>,
}

/// The pod or Service that has an address.
#[derive(Debug)]
struct Holder {
    uid: String,
    namespace: String,
}

#[derive(Debug, Default)]
pub struct Nodes {
    names: HashSet<String>,
    /// Their own addresses, and the ranges from which their pods get theirs.
    networks: Vec<IpNet>,
}

/// What is not refused to one tenant, though it is the cluster's.
#[derive(Clone, Copy)]
pub struct Allowance<'a> {
    pub namespace: &'a str,
    pub trusted_namespaces: &'a [String],
    pub networks: &'a [IpNet],
    pub cluster_domain: &'a str,
}

/// Why an endpoint is refused. The graver one comes last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// A node, or something in a namespace that is no tenant's.
    Infrastructure,
    OtherTenant,
    /// Such as a metadata service's address, which a name resolves to. It has the reason.
    Unreachable(String),
}

impl Obstacle {
    /// It doesn't tell the first two apart, so that no tenant can map the others.
    pub fn describe(&self) -> &str {
        match self {
            Self::Infrastructure | Self::OtherTenant => "it leads into the cluster, outside the tenant's namespace",
            Self::Unreachable(reason) => reason,
        }
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items<'a>(object: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> {
    object.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// A pod on its node's network has the node's addresses, and none of its own.
fn addresses_of(object: &Value) -> Vec<IpAddr> {
    if object["spec"]["hostNetwork"] == true {
        return Vec::new();
    }
    let of_pod = items(object, "/status/podIPs").map(|entry| &entry["ip"]);
    of_pod.chain(items(object, "/spec/clusterIPs")).filter_map(|ip| ip.as_str()?.parse().ok()).collect()
}

impl Nodes {
    pub fn add(&mut self, node: &Value) {
        self.names.insert(text(node, "/metadata/name").to_owned());
        for address in items(node, "/status/addresses").map(|entry| text(entry, "/address")) {
            match address.parse::<IpAddr>() {
                Ok(ip) => self.networks.push(ip.into()),
                Err(_) => _ = self.names.insert(address.to_ascii_lowercase()),
            }
        }
        self.networks.extend(items(node, "/spec/podCIDRs").filter_map(|range| range.as_str()?.parse::<IpNet>().ok()));
    }
}

impl ClusterAddresses {
    /// Takes a pod or a Service as it is now.
    pub fn add(&mut self, object: &Value) {
        // Its address may be another pod's by now.
        if matches!(text(object, "/status/phase"), "Succeeded" | "Failed") {
            return self.remove(object);
        }
        let (uid, namespace) = (text(object, "/metadata/uid"), text(object, "/metadata/namespace"));
        for ip in addresses_of(object) {
            self.holders.insert(ip, Holder { uid: uid.into(), namespace: namespace.into() });
        }
        if object["kind"] == "Service" {
            self.services.entry(text(object, "/metadata/name").into()).or_default().insert(namespace.into());
        }
        // The namespace may be newer than the last list of them.
        if object["metadata"]["labels"][labels::TENANT].is_string() {
            self.tenants_namespaces.insert(namespace.into());
        }
    }

    pub fn remove(&mut self, object: &Value) {
        for ip in addresses_of(object) {
            if self.holders.get(&ip).is_some_and(|holder| holder.uid == text(object, "/metadata/uid")) {
                self.holders.remove(&ip);
            }
        }
        let name = text(object, "/metadata/name");
        if let Some(namespaces) = self.services.get_mut(name).filter(|_| object["kind"] == "Service") {
            namespaces.remove(text(object, "/metadata/namespace"));
            if namespaces.is_empty() {
                self.services.remove(name);
            }
        }
    }

    /// `resolved` has what the address resolves to, if it is a name.
    pub fn obstacle(&self, address: &str, resolved: &[IpAddr], allowance: Allowance) -> Option<Obstacle> {
        let as_written = match address.parse() {
            Ok(ip) => self.obstacle_to_ip(ip, allowance),
            Err(_) => self.obstacle_to_name(address, allowance),
        };
        as_written.into_iter().chain(resolved.iter().filter_map(|&ip| self.obstacle_to_ip(ip, allowance))).max()
    }

    fn obstacle_to_ip(&self, ip: IpAddr, allowance: Allowance) -> Option<Obstacle> {
        let ip = match address::reachable(ip) {
            Ok(ip) => ip,
            Err(reason) => return Some(Obstacle::Unreachable(reason)),
        };
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&ip));
        let obstacle = match self.holders.get(&ip) {
            Some(holder) => self.obstacle_to_namespace(&holder.namespace, allowance),
            None => is_in(&self.nodes.networks).then_some(Obstacle::Infrastructure),
        };
        // A company's whole network may be allowed, and the pods' range lie within it.
        obstacle.filter(|obstacle| *obstacle == Obstacle::OtherTenant || !is_in(allowance.networks))
    }

    /// A resolver in the cluster tries each name below the cluster's domain first, so a short one is the cluster's too.
    fn obstacle_to_name(&self, name: &str, allowance: Allowance) -> Option<Obstacle> {
        if self.nodes.names.contains(name) {
            return Some(Obstacle::Infrastructure);
        }
        let in_domain = name.strip_suffix(allowance.cluster_domain).and_then(|rest| rest.strip_suffix('.'));
        let labels = Vec::from_iter(in_domain.unwrap_or(name).split('.'));
        match labels[..] {
            // The cluster's DNS answers for any address that is written with dashes before a namespace.
            [.., dashed, _, "pod"] => match dashed.replace('-', ".").parse().or(dashed.replace('-', ":").parse()) {
                Ok(ip) => self.obstacle_to_ip(ip, allowance),
                Err(_) => Some(Obstacle::Infrastructure),
            },
            [.., namespace, "svc"] => self.obstacle_to_namespace(namespace, allowance),
            _ if in_domain.is_some() => Some(Obstacle::Infrastructure),
            [service, namespace] | [_, service, namespace] if self.has_service(service, namespace) => {
                self.obstacle_to_namespace(namespace, allowance)
            }
            // It is looked up in the namespace of whoever resolves it, such as the ingress controller.
            [service] => {
                let namespaces = self.services.get(service).into_iter().flatten();
                let mut obstacles = namespaces.filter_map(|namespace| self.obstacle_to_namespace(namespace, allowance));
                obstacles.find(|obstacle| *obstacle == Obstacle::Infrastructure)
            }
            _ => None,
        }
    }

    fn has_service(&self, name: &str, namespace: &str) -> bool {
        self.services.get(name).is_some_and(|namespaces| namespaces.contains(namespace))
    }

    fn obstacle_to_namespace(&self, namespace: &str, allowance: Allowance) -> Option<Obstacle> {
        if namespace == allowance.namespace || allowance.trusted_namespaces.iter().any(|trusted| trusted == namespace) {
            None
        } else if self.tenants_namespaces.contains(namespace) {
            Some(Obstacle::OtherTenant)
        } else {
            Some(Obstacle::Infrastructure)
        }
    }
}

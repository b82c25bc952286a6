//! Services, and for a third-party service the endpoints behind them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Maker, Manifest, merged, template::protocol};
use crate::model::{
    definition::{Exposure, Transport},
    kind::Kind,
    labels::{self, Part},
    ports::lowest_tcp_port,
    quantity::PortNumber,
    release::{Endpoint, Port, Probe},
};

fn port_name(port: PortNumber, transport: Transport) -> String {
    format!("{transport}-{port}")
}

/// The target is a number, not a container's port name, so that a port can open without new pods.
pub(super) fn service_port(port: PortNumber, transport: Transport) -> Value {
    json!({"name": port_name(port, transport), "port": port, "targetPort": port, "protocol": protocol(transport)})
}

impl Maker<'_> {
    pub(super) fn services(&self, open: bool) -> Vec<Manifest> {
        let network = &self.release.network;
        let mut by_name = BTreeMap::<String, Vec<&Port>>::new();
        for port in network.ports.iter().filter(|port| port.inner || port.outer) {
            by_name.entry(self.service_name(port)).or_default().push(port);
        }
        let mut objects: Vec<_> = by_name
            .into_iter()
            .flat_map(|(name, ports)| self.service(name, &ports, json!({"type": "ClusterIP"}), open))
            .collect();

        for (rule, port) in
            network.tcp_rules.iter().filter(|_| open).filter_map(|rule| Some((rule, rule.target(&network.ports)?)))
        {
            // Named after the node port, so that moving it to another port is one change in place.
            let (role, detail) = match rule.node_port {
                Some(node_port) => (format!("node-{node_port}"), String::new()),
                None => (port_name(port.port, port.transport()), "any".into()),
            };
            let kind = if rule.exposure == Exposure::NodePort { "NodePort" } else { "LoadBalancer" };
            let ports = [merged(service_port(port.port, port.transport()), json!({"nodePort": rule.node_port}))];
            objects.extend(self.service(
                self.release.identity.name_for(&role, &detail),
                &[port],
                json!({"type": kind, "ports": ports}),
                open,
            ));
        }
        objects
    }

    /// A port that is only outer stays off the Service that other services use.
    pub(super) fn service_name(&self, port: &Port) -> String {
        if port.inner { self.release.identity.object_name() } else { self.release.identity.name_for("outer", "") }
    }

    /// The number under which a Service offers a port. A DNS alias can't translate it.
    pub(super) fn offered_port(&self, port: &Port) -> PortNumber {
        self.domain().map_or(port.port, |domain| domain.port_for(port.port, &self.release.network.ports))
    }

    fn domain(&self) -> Option<&Endpoint> {
        self.release.network.endpoints.first().filter(|endpoint| endpoint.address.ip().is_none())
    }

    fn service(&self, name: String, ports: &[&Port], particulars: Value, open: bool) -> Vec<Manifest> {
        let offered: BTreeMap<_, _> = ports
            .iter()
            .map(|port| (self.offered_port(port), port.transport()))
            .map(|(port, transport)| (port_name(port, transport), service_port(port, transport)))
            .collect();
        let spec = merged(json!({"ports": Vec::from_iter(offered.values())}), particulars);
        let service = |body| self.manifest(Kind::Service, Part::Network, name.clone(), body);
        match self.domain() {
            _ if !self.release.is_third_party() => {
                vec![service(json!({"spec": merged(spec, json!({"selector": self.selector()}))}))]
            }
            Some(domain) if open => {
                let spec = merged(spec, json!({"type": "ExternalName", "externalName": domain.address}));
                vec![service(json!({"metadata": {"annotations": self.probe_annotation(domain)}, "spec": spec}))]
            }
            Some(_) => Vec::new(),
            None if open => [vec![service(json!({"spec": spec}))], self.slices(&name, ports)].concat(),
            None => vec![service(json!({"spec": spec}))],
        }
    }

    /// A slice has one address family and one set of ports. Its endpoints start out of traffic.
    fn slices(&self, service: &str, ports: &[&Port]) -> Vec<Manifest> {
        let network = &self.release.network;
        let mut groups = BTreeMap::<_, Vec<&Endpoint>>::new();
        for endpoint in &network.endpoints {
            let family = if endpoint.address.ip().is_some_and(|ip| ip.is_ipv6()) { "IPv6" } else { "IPv4" };
            groups.entry((family, endpoint.port)).or_default().push(endpoint);
        }
        let slice = |((family, port), endpoints): ((&str, Option<PortNumber>), Vec<&Endpoint>)| {
            let ports = ports.iter().map(|port| {
                let target = endpoints[0].port_for(port.port, &network.ports);
                json!({"name": port_name(port.port, port.transport()), "port": target, "protocol": protocol(port.transport())})
            });
            let body = json!({
                "metadata": {
                    "labels": {"kubernetes.io/service-name": service, labels::SLICE_MANAGER: labels::MANAGER},
                    "annotations": self.probe_annotation(endpoints[0]),
                },
                "addressType": family,
                "ports": Vec::from_iter(ports),
                "endpoints": Vec::from_iter(endpoints.iter().map(|it| json!({"addresses": [it.address], "conditions": {"ready": network.probe.is_none()}}))),
            });
            let name = self.release.identity.name_for(&family.to_lowercase(), &format!("{service}/{}", json!(port)));
            self.manifest(Kind::EndpointSlice, Part::Network, name, body)
        };
        groups.into_iter().map(slice).collect()
    }

    /// The probe travels with the object, so the prober needs nothing but the store.
    fn probe_annotation(&self, endpoint: &Endpoint) -> Value {
        let network = &self.release.network;
        let probe = network.probe.as_ref().map(|probe| {
            let port = probe.port.or(lowest_tcp_port(&network.ports));
            let listed = |port: &PortNumber| network.ports.iter().any(|it| it.port == *port);
            Probe {
                port: port.filter(listed).map(|port| endpoint.port_for(port, &network.ports)).or(port),
                ..probe.clone()
            }
        });
        json!({labels::PROBE: probe.map(|probe| super::tidy(json!(probe)).to_string())})
    }
}

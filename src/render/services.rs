//! Services, and for a third-party service the endpoints behind them.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{core::v1 as core, discovery::v1 as discovery},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    Manifest, Renderer, aws,
    fields::{int, non_empty, numbered_port, protocol, string_map, to_json},
};
use crate::model::{
    definition::{Endpoint, Exposure, Protocol, Transport},
    kind::Kind,
    labels::{self, Part},
    ports::lowest_tcp_port,
    proxy::Proxy,
    quantity::PortNumber,
    release::{Port, Probe, TcpRule},
};

/// Traefik's Ingress provider reads this, for a whole Service, and not a port's `appProtocol`.
const TRAEFIK_SCHEME: &str = "traefik.ingress.kubernetes.io/service.serversscheme";

/// How a proxy is told to speak something else than plain HTTP/1 to a port.
pub(super) struct BackendProtocol {
    pub app_protocol: &'static str,
    scheme: &'static str,
}

fn port_name(port: PortNumber, transport: Transport) -> String {
    format!("{transport}-{port}")
}

/// The target is a number, not a container's port name, so that a port can open without new pods.
pub(super) fn service_port(offered: PortNumber, target: PortNumber, transport: Transport) -> core::ServicePort {
    core::ServicePort {
        name: Some(port_name(offered, transport)),
        port: int(offered.get()),
        target_port: Some(numbered_port(target)),
        protocol: Some(protocol(transport)),
        ..Default::default()
    }
}

pub(super) fn headless_spec() -> core::ServiceSpec {
    core::ServiceSpec { cluster_ip: Some("None".into()), ..Default::default() }
}

impl Renderer<'_> {
    pub(super) fn services(&self, open: bool) -> Vec<Manifest> {
        let network = &self.release.network;
        let mut by_name = BTreeMap::<String, Vec<&Port>>::new();
        // A port that is only outer needs no Service beside that of its rules.
        for port in network.open_ports().filter(|port| port.inner || !network.has_unique_targets) {
            by_name.entry(self.service_name(port)).or_default().push(port);
        }
        let mut objects = Vec::new();
        for (name, ports) in by_name {
            let mut spec = self.cluster_ip_spec(&ports);
            self.name_protocols(&mut spec);
            objects.extend(self.service(&name, spec, &ports, open));
        }
        if open {
            objects.extend(self.bare_name());
            objects.extend(self.backend_services());
            objects.extend(self.canary_services());
            for rule in network.tcp_rules.iter().filter(|rule| !rule.joins_tcp) {
                objects.extend(self.tcp_rule_service(rule));
            }
        }
        objects
    }

    /// Without ports a Service can have no cluster IP, so its name stands for the addresses of the ready pods.
    fn bare_name(&self) -> Vec<Manifest> {
        if !self.release.network.has_bare_name || self.release.network.has_open_port() {
            return Vec::new();
        }
        self.service(&self.release.identity.object_name(), headless_spec(), &[], true)
    }

    /// Istio reads a port's name, such as `tcp-80`, as opaque TCP unless it has an `appProtocol`. The names stay,
    /// because proxies find a port's endpoints by its name.
    pub(super) fn name_protocols(&self, spec: &mut core::ServiceSpec) {
        let network = &self.release.network;
        if !network.names_protocols {
            return;
        }
        for offered in spec.ports.iter_mut().flatten() {
            let is_target = |port: &&Port| {
                offered.target_port == Some(numbered_port(port.port))
                    && offered.protocol == Some(protocol(port.transport()))
            };
            offered.app_protocol = match network.ports.iter().find(is_target).map(|port| port.protocol) {
                Some(Protocol::Http) => Some("http".into()),
                Some(Protocol::Grpc) => Some("grpc".into()),
                _ => None,
            };
        }
    }

    /// A port that is only outer stays off the Service that other services use.
    pub(super) fn service_name(&self, port: &Port) -> String {
        if port.inner { self.release.identity.object_name() } else { self.release.identity.name_for("outer", "") }
    }

    pub(super) fn backend_protocol(&self, port: &Port) -> Option<BackendProtocol> {
        match port.protocol {
            _ if !self.release.network.has_backends => None,
            Protocol::Grpc => Some(BackendProtocol { app_protocol: "kubernetes.io/h2c", scheme: "h2c" }),
            Protocol::Https => Some(BackendProtocol { app_protocol: "https", scheme: "https" }),
            Protocol::Tcp | Protocol::Udp | Protocol::Http | Protocol::Mysql => None,
        }
    }

    /// The Service through which a rule leads to a port.
    pub(super) fn backend_name(&self, port: &Port) -> String {
        let identity = &self.release.identity;
        let scheme = self.backend_protocol(port).map(|protocol| protocol.scheme);
        match scheme {
            _ if self.release.network.has_unique_targets => identity.target_name(scheme.unwrap_or("http")),
            Some(scheme) => identity.name_for(scheme, ""),
            None => self.service_name(port),
        }
    }

    /// The Services that are only for rules. Each protocol has one of its own, because an annotation holds for all of
    /// a Service's ports.
    fn backend_services(&self) -> Vec<Manifest> {
        let network = &self.release.network;
        let mut by_name = BTreeMap::<String, Vec<&Port>>::new();
        for port in network.ports.iter().filter(|port| port.outer && port.transport() == Transport::Tcp) {
            if network.has_unique_targets || self.backend_protocol(port).is_some() {
                by_name.entry(self.backend_name(port)).or_default().push(port);
            }
        }
        by_name.iter().flat_map(|(name, ports)| self.backend_service(name, ports)).collect()
    }

    fn backend_service(&self, name: &str, ports: &[&Port]) -> Vec<Manifest> {
        let mut spec = self.cluster_ip_spec(ports);
        let Some(protocol) = ports.first().and_then(|port| self.backend_protocol(port)) else {
            // A Gateway's controller may refuse a Service whose `appProtocol` it doesn't know.
            let network = &self.release.network;
            if network.gateway.is_none() || network.proxy == Some(Proxy::Envoy) {
                self.name_protocols(&mut spec);
            }
            return self.service(name, spec, ports, true);
        };
        for port in spec.ports.iter_mut().flatten() {
            port.app_protocol = Some(protocol.app_protocol.into());
        }
        let mut objects = self.service(name, spec, ports, true);
        annotate_services(&mut objects, &string_map([(TRAEFIK_SCHEME, protocol.scheme)]));
        objects
    }

    /// The number under which a Service offers a port. A DNS alias can't translate it.
    pub(super) fn offered_port(&self, port: &Port) -> PortNumber {
        match self.domain() {
            Some(domain) => domain.port_for(port.port, &self.release.network.ports),
            None => port.offered(),
        }
    }

    fn domain(&self) -> Option<&Endpoint> {
        Endpoint::domain_among(&self.release.network.endpoints)
    }

    pub(super) fn cluster_ip_spec(&self, ports: &[&Port]) -> core::ServiceSpec {
        // A domain's own port may equal another of the service's, and a Service can list it only once.
        let mut offered = BTreeMap::new();
        for port in ports {
            let number = self.offered_port(port);
            let target = if self.domain().is_some() { number } else { port.port };
            offered.insert(port_name(number, port.transport()), service_port(number, target, port.transport()));
        }
        core::ServiceSpec {
            type_: Some("ClusterIP".into()),
            ports: Some(offered.into_values().collect()),
            ..Default::default()
        }
    }

    fn tcp_rule_service(&self, rule: &TcpRule) -> Vec<Manifest> {
        let identity = &self.release.identity;
        let network = &self.release.network;
        let Some(port) = rule.target(&network.ports) else { return Vec::new() };
        let joined = network.tcp_rules.iter().find(|other| other.joins_tcp && other.port == rule.port);
        let ports = Vec::from_iter([port].into_iter().chain(joined.and_then(|other| other.target(&network.ports))));
        // The Service is named after its node port, so that leading that to another port is one change in place.
        let name = match rule.node_port {
            Some(node_port) => identity.name_for(&format!("node-{node_port}"), ""),
            None => identity.name_for(&port_name(port.port, port.transport()), "any"),
        };
        let service_type = match rule.exposure {
            Exposure::NodePort => "NodePort",
            Exposure::LoadBalancer => "LoadBalancer",
        };
        let exposed = ports.iter().map(|port| core::ServicePort {
            node_port: rule.node_port.map(|number| int(number.get())),
            ..service_port(port.offered(), port.port, port.transport())
        });
        let spec = core::ServiceSpec {
            type_: Some(service_type.into()),
            ports: Some(exposed.collect()),
            ..Default::default()
        };
        let mut annotations = joined.map(|other| self.allowed_annotations(&other.annotations)).unwrap_or_default();
        annotations.extend(self.allowed_annotations(&rule.annotations));
        if rule.has_cloud_defaults {
            aws::add_to_load_balancer(&mut annotations, joined.is_some());
        }
        let mut objects = self.service(&name, spec, &ports, true);
        annotate_services(&mut objects, &annotations);
        objects
    }

    /// Leads a Service to the pods, to a domain, or to addresses in slices that follow it.
    fn service(&self, name: &str, mut spec: core::ServiceSpec, ports: &[&Port], open: bool) -> Vec<Manifest> {
        let mut metadata = ObjectMeta::default();
        let mut slices = Vec::new();
        if !self.release.is_third_party() {
            spec.selector = Some(self.serving_selector());
        } else if let Some(domain) = self.domain() {
            // A DNS alias has no cluster IP to keep, and it would lead on for as long as it exists.
            if !open {
                return Vec::new();
            }
            spec.type_ = Some("ExternalName".into());
            spec.external_name = Some(domain.address.to_string());
            metadata.annotations = self.annotations_for_prober(domain);
        } else if open {
            slices = self.slices(name, ports);
        }
        let service = core::Service { metadata, spec: Some(spec), ..Default::default() };
        let mut objects = vec![self.manifest(Kind::Service, Part::Network, name.into(), service)];
        objects.extend(slices);
        objects
    }

    /// A slice has one address family and one set of ports, so the endpoints are grouped by both.
    fn slices(&self, service: &str, ports: &[&Port]) -> Vec<Manifest> {
        let mut groups = BTreeMap::<_, Vec<&Endpoint>>::new();
        for endpoint in &self.release.network.endpoints {
            groups.entry((address_family(endpoint), endpoint.port)).or_default().push(endpoint);
        }
        groups.values().filter_map(|endpoints| self.slice(service, ports, endpoints)).collect()
    }

    /// The `endpoints` agree in their address family and their port.
    fn slice(&self, service: &str, ports: &[&Port], endpoints: &[&Endpoint]) -> Option<Manifest> {
        let network = &self.release.network;
        let first = endpoints.first()?;
        let family = address_family(first);
        let ports = ports.iter().map(|port| discovery::EndpointPort {
            name: Some(port_name(port.offered(), port.transport())),
            port: Some(int(first.port_for(port.port, &network.ports).get())),
            protocol: Some(protocol(port.transport())),
            ..Default::default()
        });
        // An endpoint that is probed stays out of traffic until the prober has seen it healthy.
        let conditions = discovery::EndpointConditions { ready: Some(network.probe.is_none()), ..Default::default() };
        let endpoints = endpoints.iter().map(|endpoint| discovery::Endpoint {
            addresses: vec![endpoint.address.to_string()],
            conditions: Some(conditions.clone()),
            ..Default::default()
        });
        let slice = discovery::EndpointSlice {
            metadata: ObjectMeta {
                labels: Some(string_map([(labels::SERVICE_NAME, service), (labels::SLICE_MANAGER, labels::MANAGER)])),
                annotations: self.annotations_for_prober(first),
                ..Default::default()
            },
            address_type: family.into(),
            ports: Some(ports.collect()),
            endpoints: endpoints.collect(),
        };
        // This text is hashed into the names of existing slices, so even the word `null` must stay.
        let detail = match first.port {
            Some(port) => format!("{service}/{port}"),
            None => format!("{service}/null"),
        };
        let name = self.release.identity.name_for(&family.to_lowercase(), &detail);
        Some(self.manifest(Kind::EndpointSlice, Part::Network, name, slice))
    }

    /// They travel with the object, so the prober needs nothing but the store.
    fn annotations_for_prober(&self, endpoint: &Endpoint) -> Option<BTreeMap<String, String>> {
        let mut annotations = BTreeMap::new();
        annotations.extend(self.probe_of(endpoint).map(|probe| (labels::PROBE.to_owned(), probe_text(&probe))));
        if self.release.network.has_vetted_endpoints {
            annotations.insert(labels::VETTED.into(), "true".into());
        }
        non_empty(annotations)
    }

    fn probe_of(&self, endpoint: &Endpoint) -> Option<Probe> {
        let network = &self.release.network;
        let mut probe = network.probe.clone()?;
        probe.port = probe.port.or(lowest_tcp_port(&network.ports));
        // An endpoint's own port stands in only for a port of the service, not for one that is just probed.
        if let Some(port) = probe.port
            && network.ports.iter().any(|listed| listed.port == port)
        {
            probe.port = Some(endpoint.port_for(port, &network.ports));
        }
        Some(probe)
    }
}

fn annotate_services(objects: &mut [Manifest], annotations: &BTreeMap<String, String>) {
    for service in objects.iter_mut().filter(|manifest| manifest.key.kind == Kind::Service) {
        for (key, value) in annotations {
            service.json["metadata"]["annotations"][key] = value.as_str().into();
        }
    }
}

fn address_family(endpoint: &Endpoint) -> &'static str {
    if endpoint.address.ip().is_some_and(|ip| ip.is_ipv6()) { "IPv6" } else { "IPv4" }
}

/// The annotation is a stored form: its keys are sorted, and unlike a release it holds no nulls.
fn probe_text(probe: &Probe) -> String {
    let mut json = to_json(probe);
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    json.to_string()
}

//! The parts of a release that say how a service is reached.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Probe, is_default};
use crate::model::{
    address::{Address, Domain},
    definition::{Exposure, Protocol, RoutePath, Transport},
    name::{Alias, Id, LabelKey},
    ports::{self, ListedPort},
    quantity::PortNumber,
    secret::Secret,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub ports: Vec<Port>,
    /// Only the rules that are served.
    pub http_rules: Vec<HttpRule>,
    pub tcp_rules: Vec<TcpRule>,
    pub certificates: Vec<Certificate>,
    pub endpoints: Vec<Endpoint>,
    /// For the endpoints.
    pub probe: Option<Probe>,
}

impl Network {
    /// The pods' ports that TCP and UDP rules lead to.
    pub fn exposed_ports(&self) -> Vec<(PortNumber, Transport)> {
        let targets = self.tcp_rules.iter().filter_map(|rule| rule.target(&self.ports));
        targets.map(|port| (port.port, port.transport())).collect()
    }

    pub fn has_open_port(&self) -> bool {
        self.ports.iter().any(|port| port.inner || port.outer)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub port: PortNumber,
    pub protocol: Protocol,
    /// Other services reach it.
    pub inner: bool,
    /// Its rules are served.
    pub outer: bool,
    pub alias: Option<Alias>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_port: Option<PortNumber>,
}

impl Port {
    /// The number under which a Service offers it.
    pub fn offered(&self) -> PortNumber {
        self.service_port.unwrap_or(self.port)
    }

    pub fn transport(&self) -> Transport {
        self.protocol.transport()
    }
}

impl ListedPort for Port {
    fn number(&self) -> PortNumber {
        self.port
    }

    fn uses(&self, transport: Transport) -> bool {
        self.transport() == transport
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpRule {
    pub domain: Domain,
    pub path: RoutePath,
    pub port: Option<PortNumber>,
    pub certificate: Option<Id>,
    pub redirect_https: bool,
    /// All that the definition gave. The operator's list of allowed ones applies when they are rendered.
    pub annotations: BTreeMap<LabelKey, String>,
}

impl HttpRule {
    pub fn target<'a>(&self, ports: &'a [Port]) -> Option<&'a Port> {
        ports::http_target(ports, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TcpRule {
    pub port: PortNumber,
    pub protocol: Option<Transport>,
    #[serde(rename = "type")]
    pub exposure: Exposure,
    /// Without one, the cluster picks.
    pub node_port: Option<PortNumber>,
    /// This rule for UDP has no Service of its own, and shares that of the same port's rule for TCP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joins_tcp: bool,
}

impl TcpRule {
    pub fn target<'a>(&self, ports: &'a [Port]) -> Option<&'a Port> {
        ports::tcp_target(ports, self.port, self.protocol)
    }
}

/// PEM text, which was checked before it was released.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub id: Id,
    pub certificate: String,
    pub private_key: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: Address,
    pub port: Option<PortNumber>,
}

impl Endpoint {
    /// Where this endpoint listens for one of its service's ports.
    pub fn port_for(&self, port: PortNumber, ports: &[Port]) -> PortNumber {
        ports::endpoint_port(ports, port, self.port)
    }
}

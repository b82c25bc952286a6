//! The parts of a definition that say how a service is reached.

use std::collections::BTreeMap;

use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{null_as_default, yes};
use crate::model::{
    address::{Address, Domain},
    keyring::Opener,
    name::{Alias, Id, LabelKey, ObjectName, require, validated},
    ports::{self, ListedPort},
    quantity::PortNumber,
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub port: PortNumber,
    #[serde(default, deserialize_with = "null_as_default")]
    pub protocol: Protocol,
    /// Other services reach it.
    #[serde(default = "yes")]
    pub inner: bool,
    /// Its rules are served.
    #[serde(default, deserialize_with = "null_as_default")]
    pub outer: bool,
    pub alias: Option<Alias>,
    /// The number under which the Service offers the port. By default, the same.
    pub service_port: Option<PortNumber>,
}

impl Port {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    #[serde(alias = "TCP")]
    Tcp,
    #[serde(alias = "UDP")]
    Udp,
    #[serde(alias = "HTTP")]
    Http,
    Https,
    Grpc,
    Mysql,
}

impl Protocol {
    pub fn transport(self) -> Transport {
        if self == Self::Udp { Transport::Udp } else { Transport::Tcp }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Transport {
    Tcp,
    Udp,
}

validated!(
    /// The prefix of the paths that a rule serves.
    RoutePath,
    |path| {
        let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._~%:@+,=-".contains(c));
        let has_dot_segment = path.split('/').any(|segment| matches!(segment, "." | ".."));
        let direct = !path.contains("//") && !path.to_lowercase().contains("%2f") && !has_dot_segment;
        require(path.starts_with('/') && path.len() <= 1024 && plain && direct, path, "a plain URL path, such as /api")
    }
);

fn root() -> RoutePath {
    RoutePath("/".into())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpRule {
    pub domain: Domain,
    #[serde(default = "root")]
    pub path: RoutePath,
    /// By default, the lowest TCP port of the service.
    pub port: Option<PortNumber>,
    pub certificate: Option<Id>,
    /// A ClusterIssuer of cert-manager's that the operator allows, in place of `certificate`.
    pub issuer: Option<ObjectName>,
    /// Has an effect only with a certificate or an issuer.
    #[serde(default, deserialize_with = "null_as_default")]
    pub redirect_https: bool,
    /// Only those that the operator allows are passed on.
    #[serde(default, deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<LabelKey, String>,
}

impl HttpRule {
    pub fn target<'a>(&self, ports: &'a [Port]) -> Option<&'a Port> {
        ports::http_target(ports, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TcpRule {
    pub port: PortNumber,
    /// By default, the port's.
    pub protocol: Option<Transport>,
    #[serde(default, deserialize_with = "null_as_default", rename = "type")]
    pub exposure: Exposure,
    /// By default, the cluster picks one.
    pub node_port: Option<PortNumber>,
    /// For its Service. Only those that the operator allows are passed on.
    #[serde(default, deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<LabelKey, String>,
}

impl TcpRule {
    pub fn target<'a>(&self, ports: &'a [Port]) -> Option<&'a Port> {
        ports::tcp_target(ports, self.port, self.protocol)
    }

    /// Whether the two serve one port over TCP and UDP, and can have one outside address.
    pub fn pairs_with(&self, other: &Self, ports: &[Port]) -> bool {
        let (Some(own), Some(others)) = (self.target(ports), other.target(ports)) else { return false };
        let is_one_port = own.port == others.port && own.offered() == others.offered();
        let can_share = self.node_port.zip(other.node_port).is_none_or(|(own, others)| own == others);
        is_one_port && own.transport() != others.transport() && self.exposure == other.exposure && can_share
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exposure {
    #[default]
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub address: Address,
    /// Stands in for the service's lowest port.
    pub port: Option<PortNumber>,
}

impl Endpoint {
    /// The domain that a service with these endpoints is a DNS alias for.
    pub fn domain_among(endpoints: &[Self]) -> Option<&Self> {
        endpoints.iter().find(|endpoint| endpoint.address.is_domain())
    }

    /// Where this endpoint listens for one of its service's ports.
    pub fn port_for(&self, port: PortNumber, ports: &[impl ListedPort]) -> PortNumber {
        ports::endpoint_port(ports, port, self.port)
    }
}

/// PEM text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    pub id: Id,
    pub certificate: String,
    pub private_key: Secret,
    /// The private key is an armoured age file for the pool's key.
    #[serde(default, deserialize_with = "null_as_default")]
    pub sealed: bool,
}

impl Certificate {
    pub fn opened(&self, opener: Opener) -> Result<Self, String> {
        let private_key = opener.read(&self.private_key, self.sealed);
        let private_key =
            private_key.map_err(|cause| format!("the key of certificate {} can't be opened: {cause}", self.id))?;
        Ok(Self { private_key, sealed: false, ..self.clone() })
    }

    /// Checks that both halves parse and belong together. It doesn't check names or dates, or a sealed key.
    pub fn check(&self) -> Result<(), String> {
        if self.sealed {
            return Ok(());
        }
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let key = PrivateKeyDer::from_pem_slice(self.private_key.expose().as_bytes()).ok();
        let key = key.and_then(|key| any_supported_type(&key).ok());
        let fault = match (chain, key) {
            (None, _) => "does not parse as PEM",
            (_, None) => {
                "has a private key that does not parse: it must be unencrypted PEM, \
                 of RSA (2048 to 4096 bits), P-256, P-384 or Ed25519"
            }
            (Some(chain), Some(key)) => match CertifiedKey::new(chain, key).keys_match() {
                Ok(()) => return Ok(()),
                Err(rustls::Error::InconsistentKeys(_)) => "does not match its private key",
                Err(_) => "does not parse as X.509 version 3",
            },
        };
        Err(format!("certificate {} {fault}", self.id))
    }
}

//! Which of a service's ports a rule, a probe or an endpoint means.
//!
//! A definition is checked by these rules and its release is rendered by them, so they have one home.

use super::{definition::Transport, quantity::PortNumber};

/// A port of a definition, or of a release.
pub trait ListedPort {
    fn number(&self) -> PortNumber;
    fn uses(&self, transport: Transport) -> bool;
}

/// A pod's spec keeps only this much of a port.
impl ListedPort for (PortNumber, Transport) {
    fn number(&self) -> PortNumber {
        self.0
    }

    fn uses(&self, transport: Transport) -> bool {
        self.1 == transport
    }
}

pub fn lowest_tcp_port(ports: &[impl ListedPort]) -> Option<PortNumber> {
    ports.iter().filter(|port| port.uses(Transport::Tcp)).map(ListedPort::number).min()
}

/// An HTTP rule that names no port leads to the lowest TCP port.
pub fn http_target<P: ListedPort>(ports: &[P], number: Option<PortNumber>) -> Option<&P> {
    find(ports, number.or(lowest_tcp_port(ports))?, Transport::Tcp)
}

/// A TCP rule that names no transport prefers TCP, where the number is listed for both.
pub fn tcp_target<P: ListedPort>(ports: &[P], number: PortNumber, transport: Option<Transport>) -> Option<&P> {
    match transport {
        Some(transport) => find(ports, number, transport),
        None => find(ports, number, Transport::Tcp).or(find(ports, number, Transport::Udp)),
    }
}

/// Where an endpoint listens for the port `number`. Its `own` port stands in for the lowest port only.
pub fn endpoint_port(ports: &[impl ListedPort], number: PortNumber, own: Option<PortNumber>) -> PortNumber {
    let is_lowest = ports.iter().all(|other| other.number() >= number);
    match own {
        Some(own) if is_lowest => own,
        _ => number,
    }
}

fn find<P: ListedPort>(ports: &[P], number: PortNumber, transport: Transport) -> Option<&P> {
    ports.iter().find(|port| port.number() == number && port.uses(transport))
}

//! Which ports move or go between two networks.

use super::{Network, Port, Release};

/// A port whose traffic goes to another one from now on.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub old: &'a Port,
    pub new: &'a Port,
}

/// A port moves with a rule that leads to it or with its number on the Service, or if it is the only
/// one that goes and one comes.
pub fn moves<'a>(from: &'a Network, to: &'a Network) -> Vec<Move<'a>> {
    let mut moves = Vec::from_iter(moved_http_rules(from, to).chain(moved_tcp_rules(from, to)));
    moves.extend(to.open_ports().filter_map(|new| between(offer(from, new)?, new)));
    let gone = Vec::from_iter(from.open_ports().filter(|port| !offers(to, port)));
    let come = Vec::from_iter(to.open_ports().filter(|port| !offers(from, port)));
    if let ([old], [new]) = (&gone[..], &come[..]) {
        moves.push(Move { old, new });
    }
    moves.retain(|it| it.old.transport() == it.new.transport());
    moves
}

pub fn moved_http_rules<'a>(from: &'a Network, to: &'a Network) -> impl Iterator<Item = Move<'a>> {
    to.http_rules.iter().filter_map(|rule| {
        let earlier = from.http_rules.iter().find(|earlier| earlier.has_place_of(rule))?;
        between(earlier.target(&from.ports)?, rule.target(&to.ports)?)
    })
}

fn moved_tcp_rules<'a>(from: &'a Network, to: &'a Network) -> impl Iterator<Item = Move<'a>> {
    to.tcp_rules.iter().filter(|rule| rule.node_port.is_some()).filter_map(|rule| {
        let earlier = from.tcp_rules.iter().find(|earlier| earlier.node_port == rule.node_port)?;
        between(earlier.target(&from.ports)?, rule.target(&to.ports)?)
    })
}

fn between<'a>(old: &'a Port, new: &'a Port) -> Option<Move<'a>> {
    if old.port == new.port && old.offered() == new.offered() { None } else { Some(Move { old, new }) }
}

/// The network's own port under the same number on the Service.
fn offer<'a>(network: &'a Network, port: &Port) -> Option<&'a Port> {
    network.open_ports().find(|own| own.offered() == port.offered() && own.transport() == port.transport())
}

fn offers(network: &Network, port: &Port) -> bool {
    offer(network, port).is_some()
}

/// The Service that rules lead to has only the outer ports.
pub fn serves(network: &Network, port: &Port) -> bool {
    offer(network, port).is_some_and(|own| own.outer || !port.outer)
}

pub fn dropped_ports(from: &Network, to: &Network) -> Vec<Port> {
    from.open_ports().filter(|port| !serves(to, port)).cloned().collect()
}

impl Release {
    /// Leads the ports that have moved since `earlier` to where its pod listens, which this release has got back. The
    /// Services keep their numbers, so that no client has to change. Returns whether there were any.
    pub fn lead_ports_back(&mut self, earlier: &Release) -> bool {
        let before = self.network.clone();
        let mut moves = moves(&before, &earlier.network);
        moves.retain(|it| !earlier.listens_on(it.old) && earlier.listens_on(it.new));
        let Network { ports, http_rules, tcp_rules, .. } = &mut self.network;
        for Move { old, new } in moves {
            if ports.iter().any(|port| port.port == new.port && port.transport() == new.transport()) {
                continue;
            }
            for port in ports.iter_mut().filter(|port| *port == old) {
                (port.port, port.service_port) = (new.port, Some(old.offered()));
            }
            for rule in http_rules.iter_mut().filter(|rule| rule.target(&before.ports) == Some(old)) {
                rule.port = Some(new.port);
            }
            for rule in tcp_rules.iter_mut().filter(|rule| rule.target(&before.ports) == Some(old)) {
                rule.port = new.port;
            }
        }
        self.network != before
    }
}

//! Which ports move or go between two releases, and whether traffic would meet a gap.

use super::Transition;
use crate::{
    model::{
        definition::ServiceKind,
        release::{Network, Port, Release},
    },
    rollout::plan,
    store::View,
};

/// A port whose traffic goes to another one from now on.
#[derive(Clone, Copy)]
pub(super) struct Move<'a> {
    pub old: &'a Port,
    pub new: &'a Port,
}

/// Whether a rule moves to a port that the Services don't offer yet, or from one that they will stop offering.
pub(super) fn has_gap_on_the_same_pods(Transition { from, to, view, .. }: &Transition) -> bool {
    let Some(from) = from.filter(|from| plan::ready_pods(from, view) > 0) else { return false };
    let has_gap = |it: Move| !serves(&to.network, it.old) || !serves(&from.network, it.new);
    let goes_down_anyway = has_gap_between_pods(to, view) && from.revision() != to.revision();
    !goes_down_anyway && moved_http_rules(&from.network, &to.network).any(has_gap)
}

/// Whether the old pods are gone before the first new one starts, as a StatefulSet's only member is.
pub(super) fn has_gap_between_pods(to: &Release, view: &View) -> bool {
    to.recreates() || (to.identity.kind == ServiceKind::Stateful && plan::count(to, view) < 2)
}

/// A port moves with a rule that leads to it or with its number on the Service, or if it is the only
/// one that goes and one comes.
pub(super) fn moves<'a>(from: &'a Network, to: &'a Network) -> Vec<Move<'a>> {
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

fn moved_http_rules<'a>(from: &'a Network, to: &'a Network) -> impl Iterator<Item = Move<'a>> {
    to.http_rules.iter().filter_map(|rule| {
        let earlier =
            from.http_rules.iter().find(|earlier| earlier.domain == rule.domain && earlier.path == rule.path)?;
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
fn serves(network: &Network, port: &Port) -> bool {
    offer(network, port).is_some_and(|own| own.outer || !port.outer)
}

pub(super) fn dropped_ports(from: &Network, to: &Network) -> Vec<Port> {
    from.open_ports().filter(|port| !serves(to, port)).cloned().collect()
}

//! Changes a service's ports under traffic: routes follow the pods, and old ports go last.
//!
//! A Service sends each port to one number on all of its pods. So where the app moves to another
//! port, the Service is pinned to the pods of one release, and offers both ports. It changes sides
//! in one write, once the new pods are ready and while the old ones are still there.

use super::{Transition, config, routes, upgrade};
use crate::{
    model::{
        definition::ServiceKind,
        labels::Part,
        release::{Network, Port, Release},
    },
    render::bridge::{Bridge, Redirect},
    rollout::{Step, plan},
    store::View,
};

/// A port whose traffic goes to another one from now on.
#[derive(Clone, Copy)]
struct Move<'a> {
    old: &'a Port,
    new: &'a Port,
}

/// The whole of an upgrade whose pods listen on other ports. `None` if they don't, or if there is
/// no traffic to keep up.
pub(super) fn with_new_pods(transition: &Transition) -> Option<Vec<Step>> {
    let Transition { from, leftover, to, view, .. } = *transition;
    let from = from?;
    let has_other_ports = |release: &&Release| {
        let pod_ports = |release: &Release| release.pod_spec().map(|spec| spec.ports.clone());
        pod_ports(release) != pod_ports(to) && release.network.ports != to.network.ports
    };
    let others = Vec::from_iter([from].into_iter().chain(leftover).filter(has_other_ports));
    let old_pods = plan::ready_pods(from, view);
    let new_pods = plan::ready_pods(to, view);
    let can_keep_serving = !has_gap_between_pods(to, view) && old_pods + new_pods > 0;
    if others.is_empty() || !can_keep_serving || !transition.await_ready {
        return None;
    }

    let mut moves = Vec::from_iter(others.iter().flat_map(|other| moves(&other.network, &to.network)));
    // A Service's port that keeps its number leads to the new one at once, whichever pods there are.
    let strands_old_pods = |it: &Move| it.old.offered() == it.new.offered() && !from.listens_on(it.new);
    moves.retain(|it| !to.listens_on(it.old) || strands_old_pods(it));
    let kept_ports = others.iter().flat_map(|other| dropped_ports(&other.network, &to.network)).collect();
    let unpinned = Bridge { kept_ports, ..Bridge::default() };
    let pinned_to = |release: &Release| Bridge {
        revision: release.revision().map(str::to_owned),
        redirects: redirects(release, &moves),
        ..unpinned.clone()
    };
    let to_old_pods = pinned_to(from);
    let to_new_pods = Bridge { has_routes: true, ..pinned_to(to) };

    let mut steps = vec![
        Step::AwaitVacancy(Part::ALL.to_vec()),
        Step::Apply(vec![Part::Volume, Part::Config, Part::Plugins, Part::Autoscaler, Part::Budget]),
    ];
    if moves.is_empty() {
        steps.push(Step::Bridge(unpinned));
    } else if new_pods >= old_pods {
        // This is the way back from a move whose pods never took over.
        steps.push(Step::Bridge(to_new_pods));
    } else {
        steps.extend([Step::Bridge(to_old_pods), Step::Surge, Step::AwaitSurge]);
        steps.extend([Step::Checkpoint, Step::Bridge(to_new_pods)]);
    }
    steps.push(Step::Apply(vec![Part::Workload]));
    steps.extend(config::wake_plugins(transition));
    steps.extend(upgrade::await_pods(transition));
    steps.push(Step::Apply(vec![Part::Network]));
    if routes::changes_way(transition) {
        steps.extend(routes::await_in_force(transition));
    } else {
        steps.extend(routes::await_acceptance(transition));
    }
    steps.push(Step::Prune(upgrade::SERVING.to_vec()));
    steps.extend([Step::ReleaseDomains, Step::MarkStable, Step::Prune(upgrade::CONFIG.to_vec())]);
    Some(steps)
}

/// Whether a rule moves to a port that the Services don't offer yet, or from one that they will stop offering.
pub(super) fn has_gap_on_the_same_pods(Transition { from, to, view, .. }: &Transition) -> bool {
    let Some(from) = from.filter(|from| plan::ready_pods(from, view) > 0) else { return false };
    let has_gap = |it: Move| !offers(&to.network, it.old) || !offers(&from.network, it.new);
    let goes_down_anyway = has_gap_between_pods(to, view) && from.revision() != to.revision();
    !goes_down_anyway && moved_http_rules(&from.network, &to.network).any(has_gap)
}

/// Whether the old pods are gone before the first new one starts, as a StatefulSet's only member is.
fn has_gap_between_pods(to: &Release, view: &View) -> bool {
    to.recreates() || (to.identity.kind == ServiceKind::Stateful && plan::count(to, view) < 2)
}

/// A port moves with a rule that leads to it or with its number on the Service, or if it is the only
/// one that goes and one comes.
fn moves<'a>(from: &'a Network, to: &'a Network) -> Vec<Move<'a>> {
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

/// Leads each port of a move to the one of them on which that release's pods listen.
fn redirects(release: &Release, moves: &[Move]) -> Vec<Redirect> {
    let mut redirects = Vec::new();
    for &Move { new, .. } in moves {
        let merging = moves.iter().filter(|it| it.new == new).map(|it| it.old);
        let (heard, unheard): (Vec<&Port>, Vec<&Port>) = merging.chain([new]).partition(|it| release.listens_on(it));
        let Some(target) = heard.first() else { continue };
        for port in unheard {
            let redirect = Redirect { port: port.offered(), transport: port.transport(), target: target.port };
            if !redirects.contains(&redirect) {
                redirects.push(redirect);
            }
        }
    }
    redirects
}

/// The network's own port under the same number on the Service.
fn offer<'a>(network: &'a Network, port: &Port) -> Option<&'a Port> {
    network.open_ports().find(|own| own.offered() == port.offered() && own.transport() == port.transport())
}

fn offers(network: &Network, port: &Port) -> bool {
    offer(network, port).is_some()
}

pub(super) fn dropped_ports(from: &Network, to: &Network) -> Vec<Port> {
    from.open_ports().filter(|port| !offers(to, port)).cloned().collect()
}

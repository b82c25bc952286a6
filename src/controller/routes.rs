//! Changes ports, rules, certificates and endpoints. For a third-party service that is all there is.

use std::collections::BTreeSet;

use super::{Transition, ports};
use crate::{
    model::{
        kind::Kind,
        labels::Part,
        proxy::Proxy,
        release::{Gateway, Release, port_moves},
    },
    render::bridge::Bridge,
    rollout::{Step, Takings},
};

/// For the Service's endpoints to have a new port, before a route leads there.
pub(super) const ENDPOINT_SECONDS: u64 = 1;

pub(super) fn steps(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(vec![Part::Network])];
    steps.extend(handover(transition));
    steps.push(Step::Apply(vec![Part::Network]));
    steps.extend(await_acceptance(transition));
    steps.extend([Step::Prune(vec![Part::Network]), Step::ReleaseDomains]);
    if transition.await_ready {
        steps.push(Step::AwaitReady);
    }
    steps
}

/// The steps before the network is applied, where traffic is to take another way to the same pods. The
/// new way is in force before the old one goes.
pub(super) fn handover(transition: &Transition) -> Vec<Step> {
    let Some(from) = transition.from else { return Vec::new() };
    if !changes_way(transition) && !ports::has_gap_on_the_same_pods(transition) {
        return Vec::new();
    }
    let kept_ports = port_moves::dropped_ports(&from.network, &transition.to.network);
    let both_ports = Bridge { kept_ports, kept_gateway: left_gateway(from, transition.to), ..Bridge::default() };
    let mut steps = vec![Step::Bridge(both_ports.clone())];
    if changes_targets(from, transition.to) {
        steps.push(Step::AwaitEndpoints);
    }
    steps.extend([Step::Pause { seconds: ENDPOINT_SECONDS }, Step::Bridge(Bridge { has_routes: true, ..both_ports })]);
    steps.extend(await_in_force(transition));
    steps
}

/// Whether rules that serve move between Ingresses and a Gateway, to another Gateway, or to other Services.
pub(super) fn changes_way(Transition { from, to, view, .. }: &Transition) -> bool {
    let is_left =
        |kind: Kind| if to.network.gateway.is_some() { kind == Kind::Ingress } else { kind.is_gateway_route() };
    let leaves_routes = view.iter().any(|object| is_left(object.key.kind) && !object.terminating);
    let changes_services = from.is_some_and(|from| changes_targets(from, to));
    let changes_gateway = from.is_some_and(|from| left_gateway(from, to).is_some());
    let serves = to.is_third_party() || view.pods().any(|(_, pod)| pod.ready);
    (leaves_routes || changes_gateway || changes_services) && serves && !to.network.http_rules.is_empty()
}

/// The Gateway of `from`, if the routes of `to` attach to another one, or to other listeners for their certificates.
pub(super) fn left_gateway(from: &Release, to: &Release) -> Option<Box<Gateway>> {
    let (old, new) = from.network.gateway.as_ref().zip(to.network.gateway.as_ref())?;
    ((&old.namespace, &old.name, old.tls) != (&new.namespace, &new.name, new.tls)).then(|| old.clone())
}

/// Whether the rules of both lead to other Services.
pub(super) fn changes_targets(from: &Release, to: &Release) -> bool {
    let has_rules = |release: &Release| !release.network.http_rules.is_empty();
    has_rules(from) && has_rules(to) && from.network.targets() != to.network.targets()
}

/// Only a Gateway's routes are awaited, because an Ingress has no status that says it was accepted.
pub(super) fn await_acceptance(transition: &Transition) -> Vec<Step> {
    let Some(gateway) = &transition.to.network.gateway else { return Vec::new() };
    let mut steps = vec![Step::AwaitRoutes];
    if answers_for_listeners(transition) {
        steps.push(Step::AwaitListeners);
    }
    if gateway.domains.values().any(|it| it.awaits_issuer) {
        steps.push(Step::AwaitIssuer);
    }
    steps
}

/// A listener that has broken since it was made must not keep a service from getting new pods.
fn answers_for_listeners(transition: &Transition) -> bool {
    let Transition { from, to, .. } = transition;
    let secured = |release: &Release| {
        let rules = release.network.http_rules.iter().filter(|rule| rule.is_secured());
        BTreeSet::from_iter(rules.map(|rule| rule.domain.clone()))
    };
    let only_gets_pods = from.is_some_and(|from| {
        let changes_pods = from.revision() != to.revision() || from.canary.is_some() || to.canary.is_some();
        changes_pods && secured(to).is_subset(&secured(from)) && !changes_way(transition)
    });
    !secured(to).is_empty() && !only_gets_pods
}

/// Siblings lose their routes last, so that they serve on for as long as the service may yet go back.
pub(super) fn with_takings(steps: Vec<Step>, takings: &Takings, to: &Release) -> Vec<Step> {
    let take = Step::TakeFromSiblings(takings.clone());
    if takings.followers.is_empty() {
        steps
    } else if takings.routes.is_empty() {
        [steps, vec![take]].concat()
    } else if to.network.proxy == Some(Proxy::IngressNginx) {
        // Its webhook refuses a second Ingress for one domain and path.
        [vec![take, let_proxy_follow(to)], steps].concat()
    } else {
        [steps, vec![let_proxy_follow(to), take, let_proxy_follow(to)]].concat()
    }
}

pub(super) fn await_in_force(transition: &Transition) -> Vec<Step> {
    await_acceptance(transition).into_iter().chain([let_proxy_follow(transition.to)]).collect()
}

/// Comes between a change of routes or weights, and the removal of what they led to before.
pub(super) fn let_proxy_follow(release: &Release) -> Step {
    Step::Pause { seconds: release.following_seconds().into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        render::route_keys,
        testing::{definitions, release},
    };

    #[test]
    fn a_siblings_route_goes_last_unless_the_proxy_refuses_two() {
        let mut to = release(&definitions("services: [{id: a, image: a}]")[0]);
        let routes = route_keys(&to.identity, "a.test", "/").to_vec();
        let takings = Takings { followers: ["b".parse().unwrap()].into(), routes };
        let mut order = |proxy| {
            to.network.proxy = Some(proxy);
            let mut steps = with_takings(vec![Step::AwaitRoutes], &takings, &to);
            steps.retain(|step| !matches!(step, Step::Pause { .. }));
            steps
        };
        let take = Step::TakeFromSiblings(takings.clone());
        assert_eq!(order(Proxy::Traefik), [Step::AwaitRoutes, take.clone()]);
        assert_eq!(order(Proxy::IngressNginx), [take, Step::AwaitRoutes]);
    }
}

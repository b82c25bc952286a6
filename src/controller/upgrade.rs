//! Takes an open service to another pod template, and perhaps to other routes and counts too.

use super::{Transition, canary, config, port_move, routes, scale};
use crate::{
    model::{definition::ServiceKind, labels::Part},
    rollout::{Step, plan},
};

/// The parts whose stale objects can go at once.
pub(super) const SERVING: &[Part] = &[Part::Network, Part::Autoscaler, Part::Budget, Part::Workload];
/// The parts that old pods read for as long as they run.
pub(super) const CONFIG: &[Part] = &[Part::Config, Part::Plugins];

pub(super) fn everything(transition: &Transition) -> Vec<Step> {
    if let Some(steps) = port_move::with_new_pods(transition) {
        return steps;
    }
    let mut steps = vec![Step::AwaitVacancy(Part::ALL.to_vec())];
    steps.extend(routes::handover(transition));
    steps.extend(apply(Part::ALL, transition));
    steps.extend(routes::await_acceptance(transition));
    steps.extend([Step::Prune(SERVING.to_vec()), Step::ReleaseDomains]);
    steps.extend(config::wake_plugins(transition));
    steps.extend(see_through(transition));
    steps.extend(canary::await_standing(transition));
    steps
}

pub(super) fn pods(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(Part::POD.to_vec())];
    steps.extend(scale::budget(transition));
    steps.extend(apply(Part::POD, transition));
    steps.extend(config::wake_plugins(transition));
    steps.extend(see_through(transition));
    steps
}

/// A StatefulSet has no Recreate strategy, so it is emptied first.
pub(super) fn apply(parts: &[Part], Transition { to, view, .. }: &Transition) -> Vec<Step> {
    if to.identity.kind != ServiceKind::Stateful || !to.recreates() || plan::old_pods(to, view) == 0 {
        return vec![Step::Apply(parts.to_vec())];
    }
    let others = parts.iter().copied().filter(|part| *part != Part::Workload).collect();
    vec![Step::Apply(others), Step::Empty, Step::AwaitEmpty, Step::Apply(vec![Part::Workload])]
}

pub(super) fn see_through(transition: &Transition) -> Vec<Step> {
    if transition.await_ready { [await_pods(transition), conclude(transition)].concat() } else { conclude(transition) }
}

/// Old config can go only where the new pods were awaited.
pub(super) fn conclude(transition: &Transition) -> Vec<Step> {
    if transition.await_ready { vec![Step::MarkStable, Step::Prune(CONFIG.to_vec())] } else { vec![Step::MarkStable] }
}

pub(super) fn await_pods(transition: &Transition) -> Vec<Step> {
    if transition.settles { vec![Step::AwaitReady, Step::Settle] } else { vec![Step::AwaitReady] }
}

/// What a task that was cut short left undone, of a candidate whose pods have come up since.
pub(super) fn remainder() -> Vec<Step> {
    vec![Step::Apply(vec![Part::Network]), Step::Prune([SERVING, CONFIG].concat()), Step::ReleaseDomains]
}

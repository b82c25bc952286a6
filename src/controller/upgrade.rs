//! Takes an open service to another pod template, and perhaps to other routes and counts too.

use super::{
    Transition, config,
    pods::{self, CONFIG, SERVING},
    port_move, routes, scale,
};
use crate::{model::labels::Part, rollout::Step};

pub(super) fn everything(transition: &Transition) -> Vec<Step> {
    if let Some(steps) = port_move::with_new_pods(transition) {
        return steps;
    }
    let mut steps = vec![Step::AwaitVacancy(Part::ALL.to_vec())];
    steps.extend(routes::handover(transition));
    steps.extend(pods::apply(Part::ALL, transition));
    steps.extend(routes::await_acceptance(transition));
    steps.extend([Step::Prune(SERVING.to_vec()), Step::ReleaseDomains]);
    steps.extend(config::wake_plugins(transition));
    steps.extend(pods::see_through(transition));
    steps.extend(transition.await_canary());
    steps
}

pub(super) fn pods(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(Part::POD.to_vec())];
    steps.extend(scale::budget(transition));
    steps.extend(pods::apply(Part::POD, transition));
    steps.extend(config::wake_plugins(transition));
    steps.extend(pods::see_through(transition));
    steps
}

/// What a task that was cut short left undone, of a candidate whose pods have come up since.
pub(super) fn remainder() -> Vec<Step> {
    vec![Step::Apply(vec![Part::Network]), Step::Prune([SERVING, CONFIG].concat()), Step::ReleaseDomains]
}

//! Opens a closed service.

use super::{Transition, routes, upgrade};
use crate::{model::labels::Part, rollout::Step};

pub(super) fn steps(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(Part::ALL.to_vec())];
    steps.extend(upgrade::apply(Part::ALL, transition));
    steps.extend([Step::Prune(upgrade::SERVING.to_vec()), Step::ReleaseDomains]);
    if transition.await_ready {
        steps.extend(upgrade::await_pods(transition));
    }
    // Only now can a controller tell whether a route leads anywhere.
    steps.extend(routes::await_acceptance(transition));
    steps.extend(upgrade::conclude(transition));
    steps
}

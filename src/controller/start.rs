//! Opens a closed service.

use super::{Transition, pods, routes};
use crate::{model::labels::Part, rollout::Step};

pub(super) fn steps(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(Part::ALL.to_vec())];
    steps.extend(pods::apply(Part::ALL, transition));
    steps.extend([Step::Prune(pods::SERVING.to_vec()), Step::ReleaseDomains]);
    if transition.await_ready {
        steps.push(Step::AwaitReady);
    }
    // Only now can a controller tell whether a route leads anywhere.
    steps.extend(routes::await_acceptance(transition));
    if transition.await_ready && transition.settles {
        steps.extend([Step::LetDependantsGo, Step::Settle]);
    }
    steps.extend(pods::conclude(transition));
    steps
}

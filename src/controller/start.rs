//! Opens a closed service.

use super::{Transition, upgrade};
use crate::{model::labels::Part, rollout::Step};

pub(super) fn steps(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(Part::ALL.to_vec())];
    steps.extend(upgrade::apply(Part::ALL, transition));
    steps.extend([Step::Prune(upgrade::SERVING.to_vec()), Step::ReleaseDomains]);
    steps.extend(upgrade::see_through(transition));
    steps
}

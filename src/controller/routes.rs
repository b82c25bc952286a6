//! Changes ports, rules, certificates and endpoints. For a third-party service that is all there is.

use super::{Transition, port_move};
use crate::{model::labels::Part, rollout::Step};

pub(super) fn steps(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(vec![Part::Network])];
    steps.extend(port_move::on_the_same_pods(transition));
    steps.extend([Step::Apply(vec![Part::Network]), Step::Prune(vec![Part::Network]), Step::ReleaseDomains]);
    if transition.await_ready {
        steps.push(Step::AwaitReady);
    }
    steps
}

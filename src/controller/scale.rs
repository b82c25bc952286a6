//! Changes how many pods there are. It never touches their template, even where people have edited it.

use super::Transition;
use crate::{model::labels::Part, rollout::Step};

pub(super) fn count(transition: &Transition) -> Vec<Step> {
    let from = transition.from.unwrap_or(transition.to).replicas;
    let mut steps = vec![Step::AwaitVacancy(vec![Part::Workload]), Step::Scale { from }];
    if transition.await_ready {
        steps.push(Step::AwaitCount);
    }
    steps
}

pub(super) fn autoscaling(transition: &Transition) -> Vec<Step> {
    let mut steps = vec![Step::AwaitVacancy(vec![Part::Autoscaler]), Step::Apply(vec![Part::Autoscaler])];
    steps.extend(count(transition));
    steps
}

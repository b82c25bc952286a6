//! Closes a service. Its volumes and cluster IPs stay.

use super::{Commit, Decision, Record};
use crate::{
    model::outcome::Outcome,
    rollout::{Goal, Program, Step, Tier},
};

/// `closed` is its latest release, if it has one.
pub fn decide(closed: Option<Goal>, success: Outcome) -> Decision {
    let commit = Commit::State(closed.map(Box::new), Record::default());
    Decision::run(Program::one_way(steps(), success, Vec::new()), commit)
}

pub(super) fn steps() -> Vec<Step> {
    let mut steps = vec![Step::SelectUnwanted];
    steps.extend(removal());
    steps.push(Step::ReleaseDomains);
    steps
}

/// Routes and workloads go first. Config and data go once the pods have had their grace period.
pub(super) fn removal() -> [Step; 7] {
    [
        Step::Remove(Tier::Serving),
        Step::AwaitCollector,
        Step::Sweep,
        Step::AwaitGone(Tier::Serving),
        Step::Remove(Tier::Contents),
        Step::AwaitGone(Tier::Contents),
        Step::ConfirmRemoval,
    ]
}

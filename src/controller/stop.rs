//! Closes a service. Its volumes and cluster IPs stay.

use super::{Commit, Decision, Record, Situation, change::MissingObjects};
use crate::{
    model::{
        labels::Part,
        outcome::Outcome,
        release::{CanaryEnd, Numbered},
    },
    render::RenderSettings,
    rollout::{self, Goal, Program, Step, Tier},
};

/// `closed` is its latest release, if it has one.
pub fn decide(closed: Option<Goal>, success: Outcome) -> Decision {
    let commit = Commit::State(closed.map(Box::new), Record::default());
    Decision::run(Program::one_way(steps(), success, Vec::new()), commit)
}

/// Closes the service with its stable release as the latest, in the place of a candidate.
pub fn back_at(stable: &Numbered, success: Outcome, settings: &RenderSettings) -> Decision {
    // A canary that was being promoted has the candidate's pod.
    let canary = stable.release.canary.as_ref();
    let number = canary.map_or(stable.number, |canary| canary.stable_release);
    let success = success.and([format!("the unfinished upgrade is dropped, and release {number} stays")]);
    let closed = Goal::new(stable.release.without_canary(), false, settings);
    let canary_end = canary.map(|_| CanaryEnd::Aborted);
    let record = Record { is_new: true, restores: Some(number), canary_end, ..Record::default() };
    Decision::run(Program::one_way(steps(), success, Vec::new()), Commit::State(Some(Box::new(closed)), record))
}

/// Gives a closed service exactly what it keeps. `None` if it has that, as far as the store shows.
pub fn restore(closed: Goal, success: Outcome, situation: &Situation) -> Option<Decision> {
    let kept = [Step::Apply(vec![Part::Network])];
    if !rollout::has_work(&kept, &closed, situation.view, &situation.state.writes) {
        return None;
    }
    let missing = MissingObjects::of(&kept, &closed, situation);
    let program = Program::one_way(back_to_closed(true), success.and(missing.made_anew), Vec::new());
    let program = Program { facts: missing.volumes, ..program };
    Some(Decision::run(program, Commit::State(Some(Box::new(closed)), Record::default())))
}

/// Leaves exactly what a closed service has.
pub(super) fn back_to_closed(has_release: bool) -> Vec<Step> {
    let mut steps = steps();
    if has_release {
        steps.push(Step::Apply(vec![Part::Network]));
    }
    steps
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

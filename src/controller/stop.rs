//! Closes a service. Its volumes and cluster IPs stay.

use super::{Commit, Decision, Record, Situation, change::MissingObjects};
use crate::{
    model::{
        labels::Part,
        outcome::Outcome,
        release::{CanaryEnd, Numbered},
    },
    rollout::{self, Goal, Program, Step, Tier},
};

/// `closed` is its latest release, if it has one.
pub fn decide(closed: Option<Goal>, success: Outcome) -> Decision {
    let commit = Commit::State(closed.map(Box::new), Record::default());
    Decision::run(Program::one_way(steps(), success, Vec::new()), commit)
}

/// No end of a suspension opens it again.
pub fn for_good(success: Outcome, situation: &Situation) -> Decision {
    close(steps(), success, stable_behind_candidate(situation), false, situation)
}

/// It also ends the service's runs, and its canary.
pub fn for_suspension(success: Outcome, situation: &Situation) -> Decision {
    let state = situation.state;
    let mut steps = vec![Step::AwaitRunsEnded, Step::SelectAllThatRuns];
    steps.extend(removal());
    steps.push(Step::ReleaseDomains);
    let has_canary = |latest: &&Numbered| state.open && latest.release.canary.is_some();
    let stable = stable_behind_candidate(situation).or(state.current.as_ref().filter(has_canary));
    close(steps, success, stable, state.open || state.resumes, situation)
}

/// A closed service has only its latest release to start as it was, and an unproven candidate must not be that.
fn stable_behind_candidate<'a>(situation: &Situation<'a>) -> Option<&'a Numbered> {
    let (latest, stable) = situation.open_release().zip(situation.stable())?;
    (situation.has_unproven_pods() && latest.revision() != stable.release.revision()).then_some(stable)
}

/// The stable side of `stable` becomes the latest release, in the place of a candidate or a canary.
fn close(mut steps: Vec<Step>, success: Outcome, stable: Option<&Numbered>, resumes: bool, at: &Situation) -> Decision {
    let record = Record { resumes: Some(resumes), ..Record::default() };
    // A release whose key is lost can't be stored again.
    let Some(stable) = stable.filter(|stable| stable.release.sealed.is_none()) else {
        let closed = at.state.current.clone().map(|latest| Box::new(Goal::recorded(latest, false, at.settings)));
        return Decision::run(Program::one_way(steps, success, Vec::new()), Commit::State(closed, record));
    };
    // A canary that was being promoted has the candidate's pod.
    let canary = stable.release.canary.as_ref();
    let number = canary.map_or(stable.number, |canary| canary.stable_release);
    let dropped = if at.has_unproven_pods() { "the unfinished upgrade" } else { "the canary" };
    let success = success.and([format!("{dropped} is dropped, and release {number} stays")]);
    let closed = Goal::new(stable.release.without_canary(), false, at.settings);
    // The Services that stay may have been set up for the canary.
    steps.extend(canary.map(|_| Step::Apply(vec![Part::Network])));
    let canary_end = canary.map(|_| CanaryEnd::Aborted);
    let record = Record { is_new: true, restores: Some(number), canary_end, ..record };
    Decision::run(Program::one_way(steps, success, Vec::new()), Commit::State(Some(Box::new(closed)), record))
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

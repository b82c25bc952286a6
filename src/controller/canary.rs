//! Brings a canary up, changes its weight, promotes it and removes it.
//!
//! The stable side is never made smaller. A weight goes up only once the canary's pods are ready. It goes down, and
//! the controller has had time to follow, before any of them goes.

use super::{
    Candidate, Commit, Decision, Record, Situation, Transition,
    routes::{self, ENDPOINT_SECONDS, ROUTE_SECONDS},
    upgrade,
};
use crate::{
    model::{
        definition::CanaryStep,
        labels::Part,
        outcome::Outcome,
        release::{Numbered, Release},
    },
    rollout::{self, Course, Goal, Program, Reach, Recovery, Sequel, Step, plan},
};

/// What follows once a weight is in force.
pub enum Then {
    End,
    /// It serves for that many seconds, and then takes the further steps.
    Hold(u64, Vec<CanaryStep>),
}

/// Takes the service from `base` to `release`, which differs from it only in its canary.
pub fn decide(base: &Numbered, release: Release, then: Then, notes: Vec<String>, situation: &Situation) -> Decision {
    let Situation { state, view, settings, .. } = *situation;
    let (Some(canary), share) = (&release.canary, release.describe_share(plan::count(&release, view))) else {
        return Outcome::skipped("the service has no canary").into();
    };
    let success = Outcome::succeeded(format!("the canary of release {} {share}", canary.release));
    let serves = base.release.canary_revision() == release.canary_revision()
        && rollout::canary_is_up(&base.release, view, &state.writes);
    let in_force = base.release.canary.as_ref().map(|old| old.weight);
    let lowest = in_force.filter(|_| serves).map_or(0, |weight| weight.min(canary.weight));
    let is_raised = canary.weight > lowest || situation.has_unfinished_canary();

    let mut steps = vec![Step::AwaitVacancy(Part::ALL.to_vec())];
    if in_force.is_some_and(|weight| weight > lowest) {
        steps.extend(lower_to(lowest, &release));
    } else if !serves {
        // The Services must tell the two sides apart before the canary has a pod.
        steps.push(Step::Shift { weight: 0 });
    }
    steps.extend([Step::Checkpoint, Step::Apply(vec![Part::Config, Part::Plugins, Part::Canary]), Step::AwaitCanary]);
    if is_raised {
        steps.extend([Step::Pause { seconds: ENDPOINT_SECONDS }, Step::Apply(vec![Part::Network])]);
        steps.extend(release.network.gateway.as_ref().map(|_| Step::AwaitRoutes));
        steps.push(Step::Pause { seconds: ROUTE_SECONDS });
    }
    steps.push(Step::Prune(upgrade::CONFIG.to_vec()));

    // Until its task has seen it through, the release is a candidate, and whoever finds it so aborts the canary.
    let stable = Some(situation.stable.filter(|_| situation.has_unfinished_canary()).unwrap_or(base).number);
    let record = Record {
        is_new: base.release != release,
        stable,
        latest_is_ready: situation.latest_is_ready(),
        restores: None,
    };
    let goal = Goal::new(release, true, settings);
    let whole = [Step::Apply(vec![Part::Config, Part::Plugins, Part::Network, Part::Canary])];
    if matches!(then, Then::End)
        && !record.is_new
        && !is_raised
        && !rollout::has_work(&whole, &goal, view, &state.writes)
    {
        let skipped = Outcome::skipped("nothing to change").noting([success.message]).noting(notes);
        return Outcome { release: Some(base.number), ..skipped }.into();
    }
    let recovery = Recovery {
        was_open: true,
        previous: Some(base.number),
        reach: Reach::Canary,
        await_ready: true,
        aborts_canary: true,
    };
    let mut program = Program::new(steps, Course::Forward { success, recovery: Some(recovery) }, notes);
    match then {
        Then::End => program.steps.push(Step::MarkStable),
        Then::Hold(seconds, further) => {
            program.steps.extend([Step::Checkpoint, Step::Hold { seconds }]);
            program = program.followed_by(Sequel::CanarySteps(further));
        }
    }
    Decision::run(program, Commit::State(Some(Box::new(goal)), record))
}

/// Removes the canary of the base, or what is left of one.
pub fn abort(base: &Numbered, success: Outcome, situation: &Situation) -> Decision {
    let release = base.release.without_canary();
    let candidate = situation.candidate();
    let transition = Transition {
        from: situation.state.release(),
        bystander: None,
        to: &release,
        view: situation.view,
        starts: false,
        await_ready: true,
        settles: false,
        wakes_plugins: situation.state.release().is_some_and(|latest| latest.plugin_configs != release.plugin_configs),
    };
    let mut steps = removal(&transition);
    // A promotion that was cut short has left some of the canary's pods on the stable side.
    if candidate == Candidate::Unfinished {
        steps.extend(upgrade::everything(&transition));
    }
    let record = Record {
        is_new: situation.state.release() != Some(&release),
        restores: (candidate == Candidate::Unfinished).then_some(base.number),
        stable: situation.stable.filter(|_| candidate.is_unproven()).map(|stable| stable.number),
        latest_is_ready: candidate == Candidate::Finished,
    };
    let goal = Goal::new(release, true, situation.settings);
    Decision::run(Program::one_way(steps, success, Vec::new()), Commit::State(Some(Box::new(goal)), record))
}

/// The canary keeps its share until the stable side has proven its new pods. The same steps lead back.
pub(super) fn promotion(transition: &Transition) -> Vec<Step> {
    let mut steps = upgrade::pods(transition);
    if transition.to.canary.is_none() {
        steps.push(Step::Checkpoint);
        steps.extend(routes::handover(transition));
        steps.extend(removal(transition));
        steps.push(Step::Apply(vec![Part::Autoscaler, Part::Budget]));
        steps.extend(routes::await_acceptance(transition));
        steps.extend([Step::Prune(upgrade::SERVING.to_vec()), Step::ReleaseDomains]);
    }
    steps
}

pub(super) fn removal(transition: &Transition) -> Vec<Step> {
    let mut steps = lower_to(0, transition.to);
    steps.extend([Step::Prune(vec![Part::Canary]), Step::AwaitCanaryGone, Step::Checkpoint]);
    steps.extend([Step::Apply(vec![Part::Network]), Step::Prune([&[Part::Network], upgrade::CONFIG].concat())]);
    steps
}

fn lower_to(weight: u32, release: &Release) -> Vec<Step> {
    let mut steps = vec![Step::Shift { weight }];
    steps.extend(release.network.gateway.as_ref().map(|_| Step::AwaitShift));
    steps.push(Step::Pause { seconds: ROUTE_SECONDS });
    steps
}

/// For a change that leaves a canary standing, and may have changed its count or made it anew.
pub(super) fn await_standing(transition: &Transition) -> Option<Step> {
    (transition.to.canary.is_some() && transition.await_ready).then_some(Step::AwaitCanary)
}

//! Brings a canary up, changes its weight, promotes it and removes it.
//!
//! The stable side is never made smaller. A weight goes up only once the canary's pods are ready. It goes down, and
//! the controller has had time to follow, before any of them goes.

use super::{
    Candidate, Commit, Decision, Record, Situation, Transition,
    routes::{ENDPOINT_SECONDS, ROUTE_SECONDS},
    upgrade,
};
use crate::{
    model::{
        definition::CanaryStep,
        labels::Part,
        outcome::Outcome,
        release::{Numbered, Release},
    },
    rollout::{self, Course, Goal, Program, Reach, Sequel, Step, WayBack, plan},
    store::{View, canary::ailment},
};

/// What follows once a weight is in force.
pub enum Then {
    End,
    /// It serves for that many seconds, and then takes the further steps.
    Hold(u64, Vec<CanaryStep>),
}

/// The outcome of a task that needs a canary, and finds none.
pub fn no_canary() -> Outcome {
    Outcome::skipped("the service has no canary")
}

/// Takes the service from `base` to `release`, which differs from it only in its canary.
pub fn decide(base: &Numbered, release: Release, then: Then, notes: Vec<String>, situation: &Situation) -> Decision {
    let Situation { state, view, settings, .. } = *situation;
    let Some(canary) = &release.canary else { return no_canary().into() };
    let share = release.describe_share(plan::count(&release, view));
    let success = Outcome::succeeded(format!("the canary of release {} {share}", canary.release));
    let serves = base.release.canary_revision() == release.canary_revision()
        && rollout::canary_is_up(&base.release, view, &state.writes);
    let in_force = base.release.canary.as_ref().map(|old| old.weight);
    // This is the weight while the canary's pods are being changed.
    let lowest = match in_force {
        Some(weight) if serves => weight.min(canary.weight),
        _ => 0,
    };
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
        if release.network.gateway.is_some() {
            steps.push(Step::AwaitRoutes);
        }
        steps.push(Step::Pause { seconds: ROUTE_SECONDS });
    }
    steps.push(Step::Prune(upgrade::CONFIG.to_vec()));

    // Until its task has seen it through, the release is a candidate, and whoever finds it so aborts the canary.
    let stable = match situation.stable {
        Some(stable) if situation.has_unfinished_canary() => stable,
        _ => base,
    };
    let record = Record {
        is_new: base.release != release,
        stable: Some(stable.number),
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
    let way_back = WayBack {
        was_open: true,
        previous: Some(base.number),
        reach: Reach::Canary,
        await_ready: true,
        aborts_canary: true,
    };
    let mut program = Program::new(steps, Course::Forward { success, way_back: Some(way_back) }, notes);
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
        leftover: None,
        to: &release,
        view: situation.view,
        starts: false,
        await_ready: true,
        settles: false,
        wakes_plugins: situation.state.release().is_some_and(|latest| latest.plugin_configs != release.plugin_configs),
    };
    // A promotion that was cut short has left some of the canary's pods on the stable side.
    let steps = if candidate == Candidate::Unfinished { promotion(&transition) } else { removal(&release) };
    let record = Record {
        is_new: situation.state.release() != Some(&release),
        restores: (candidate == Candidate::Unfinished).then_some(base.number),
        stable: if candidate.is_unproven() { situation.stable.map(|stable| stable.number) } else { None },
        latest_is_ready: candidate == Candidate::Finished,
    };
    let goal = Goal::new(release, true, situation.settings);
    Decision::run(Program::one_way(steps, success, Vec::new()), Commit::State(Some(Box::new(goal)), record))
}

/// Changes the stable pods, forth or back. A sound canary keeps its share until they are proven, because its own
/// may be the only good ones.
pub(super) fn promotion(transition: &Transition) -> Vec<Step> {
    let pods = upgrade::pods(transition);
    if transition.to.canary.is_some() {
        pods
    } else if is_worse_than_stable(transition.to, transition.view) {
        [removal(transition.to), pods].concat()
    } else {
        [pods, vec![Step::Checkpoint], removal(transition.to)].concat()
    }
}

/// Whether the canary is failing, while the stable side has a pod to take its requests.
pub(super) fn is_worse_than_stable(release: &Release, view: &View) -> bool {
    ailment(&view.canary_side(), release.fails_fast()).is_some() && view.pods().any(|(_, pod)| pod.ready)
}

/// Takes the canary out of traffic, and then removes it. This prunes no route, because a task that was superseded
/// may not have seen its new routes in force.
pub(super) fn removal(release: &Release) -> Vec<Step> {
    let mut steps = lower_to(0, release);
    steps.extend([Step::Prune(vec![Part::Canary]), Step::AwaitCanaryGone, Step::Checkpoint]);
    steps.extend([Step::Apply(vec![Part::Network]), Step::Prune(upgrade::CONFIG.to_vec()), Step::DeleteCanaryService]);
    steps
}

fn lower_to(weight: u32, release: &Release) -> Vec<Step> {
    let mut steps = vec![Step::Shift { weight }];
    if release.network.gateway.is_some() {
        steps.push(Step::AwaitShift);
    }
    steps.push(Step::Pause { seconds: ROUTE_SECONDS });
    steps
}

/// For a change that leaves a canary standing, and may have changed its count or made it anew.
pub(super) fn await_standing(transition: &Transition) -> Option<Step> {
    (transition.to.canary.is_some() && transition.await_ready).then_some(Step::AwaitCanary)
}

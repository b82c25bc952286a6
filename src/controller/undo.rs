//! Goes back after a change has failed. The outcome then tells of both.

use super::{Commit, Decision, Record, Transition, canary, policy, stop};
use crate::{
    model::{
        outcome::Outcome,
        release::{Numbered, Release},
    },
    render::RenderSettings,
    rollout::{Course, Findings, Goal, Program, Reach, Setback, Step, WayBack, volumes},
    store::View,
};

const NO_POD_REPLACED: &str = "no good pod was replaced, so the change stays";

/// A change that has failed, and the releases that it can go back to.
pub struct Failure<'a> {
    pub program: &'a Program,
    pub way_back: &'a WayBack,
    pub failed: &'a Release,
    /// The release that [`WayBack::previous`] names.
    pub previous: Option<Numbered>,
    /// The newest good release up to that one.
    pub last_good: Option<Numbered>,
    pub view: &'a View,
    pub settings: &'a RenderSettings,
}

pub fn decide(setback: Setback, failure: &Failure) -> Decision {
    match setback {
        Setback::Refused(outcome) | Setback::Unhealthy(outcome) if failure.way_back.reach == Reach::Canary => {
            go_back(outcome, failure.previous.clone(), true, failure)
        }
        Setback::Refused(outcome) => after_refusal(outcome, failure),
        Setback::Unhealthy(outcome) => match last_good_pods(failure) {
            Ok(target) => go_back(outcome, Some(target), true, failure),
            // The pods before were never all ready, but they are the ones that serve.
            Err(_) if failure.program.pins_services() => go_back(outcome, failure.previous.clone(), false, failure),
            // They were never all ready, but a canary is no reason to leave worse ones in their place.
            Err(_) if failure.way_back.reach == Reach::Promotion => {
                go_back(outcome, failure.previous.clone(), false, failure)
            }
            Err(why) => stay(outcome, why, failure),
        },
    }
}

/// Puts all back as it was. For a closed service, that removes what the task created.
fn after_refusal(outcome: Outcome, failure: &Failure) -> Decision {
    let WayBack { was_open, reach, await_ready, .. } = *failure.way_back;
    let target = match (&failure.previous, &failure.last_good) {
        // The release before may be a bad one that this task was to fix.
        (Some(previous), Some(good))
            if !previous.good
                && was_open
                && replaces_pods(reach)
                && volumes::check_templates(&previous.release, &good.release).is_ok() =>
        {
            Some(with_pod_of(previous, good))
        }
        (previous, _) => previous.clone(),
    };
    let is_good = target.as_ref().is_some_and(|target| target.good);
    go_back(outcome, target, await_ready && is_good, failure)
}

/// The release that brings back the last good pods, or why there is none to go to.
fn last_good_pods(failure: &Failure) -> Result<Numbered, &'static str> {
    if !failure.way_back.was_open {
        return Err("the service stays up for inspection");
    }
    if failure.failed.pod.is_none() || !replaces_pods(failure.way_back.reach) {
        return Err(NO_POD_REPLACED);
    }
    let (Some(previous), Some(good)) = (&failure.previous, &failure.last_good) else {
        return Err("there is no good release to roll back to");
    };
    if good.release.revision() == failure.failed.revision() {
        return Err(NO_POD_REPLACED);
    }
    if volumes::check_templates(failure.failed, &good.release).is_err() {
        return Err("the last good release has other volumes, so it was not rolled back");
    }
    Ok(with_pod_of(previous, good))
}

fn replaces_pods(reach: Reach) -> bool {
    matches!(reach, Reach::Everything | Reach::Pods | Reach::Promotion)
}

fn with_pod_of(previous: &Numbered, good: &Numbered) -> Numbered {
    Numbered { number: good.number, good: true, release: previous.release.with_pod_of(&good.release) }
}

/// Later tasks build on a change that stays, unless it has left the Services pinned.
fn stay(outcome: Outcome, why: &str, Failure { program, .. }: &Failure) -> Decision {
    let findings = Findings { is_stable: !program.pins_services(), ..Findings::default() };
    Decision::End(outcome.noting([why]).noting(&program.notes), findings)
}

fn go_back(mut outcome: Outcome, mut target: Option<Numbered>, await_ready: bool, failure: &Failure) -> Decision {
    let WayBack { was_open, reach, aborts_canary, .. } = *failure.way_back;
    let stable = target.as_ref().map(|target| target.number);
    let canary_has_failed = reach == Reach::Promotion && canary::is_worse_than_stable(failure.failed, failure.view);
    if let Some(target) = &mut target
        && (aborts_canary || canary_has_failed)
    {
        if let Some(canary) = target.release.canary.take() {
            target.number = canary.stable_release;
        }
        outcome = outcome.noting(["the canary is aborted"]);
    }
    let mut steps = match &target {
        Some(target) if was_open => {
            let transition = Transition {
                from: Some(failure.failed),
                leftover: None,
                to: &target.release,
                view: failure.view,
                starts: false,
                await_ready,
                settles: false,
                wakes_plugins: failure.failed.plugin_configs != target.release.plugin_configs,
            };
            super::steps(reach, &transition)
        }
        None if was_open => return stay(outcome, "the release before is no longer kept", failure),
        _ => stop::back_to_closed(target.is_some()),
    };
    steps.extend(policy::on_the_way_back(failure.program));
    let number = target.as_ref().map(|target| target.number);
    let had_good_pods = was_open && replaces_pods(reach) && failure.previous.as_ref().is_some_and(|it| it.good);
    let is_pinned = failure.program.pins_services() || steps.iter().any(Step::is_pinned);
    let record = Record {
        is_new: target.as_ref().is_some_and(|target| target.release != *failure.failed),
        restores: number,
        stable: if had_good_pods || is_pinned { stable } else { None },
        latest_is_ready: false,
    };
    let course = Course::Back { failure: outcome, to: if was_open { number } else { None } };
    let goal = target.map(|target| Box::new(Goal::new(target.release, was_open, failure.settings)));
    Decision::run(Program::new(steps, course, failure.program.notes.clone()), Commit::State(goal, record))
}

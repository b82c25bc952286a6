//! How a member ends once its own work is over: it is kept with all the others, or goes back with them.

use super::{check, tell, wait};
use crate::{
    controller::{Commit, Decision, Situation, Takeover, policy},
    handlers::{Input, Result, way_back},
    model::{
        cohort::{Before, GivenUp, Milestone, News, Seat},
        outcome::{Outcome, State},
        release::{CanaryState, Purpose, Withdrawn},
        task::Task,
    },
    rollout::{Conclusion, Failure, Findings, Reach, Setback, WayBack},
};

pub fn after_own_work(task: &Task, input: &Input, seat: Seat, Conclusion { outcome, withheld }: &Conclusion) -> Result {
    let Some(given_up) = seat.cohort.given_up() else {
        wait(seat.cohort.wait_for_all(Milestone::Released))?;
        return Ok(Decision::End(outcome.clone(), withheld.clone()));
    };
    // Whatever stands behind this member must not ship its pods while the database is being changed.
    wait(seat.cohort.wait_for_command())?;
    let outcome = if outcome.state.is_good() { given_up.outcome().noting(&outcome.notes) } else { outcome.clone() };
    let decision = match to_go_back_to(input, seat, given_up) {
        Some(before) => go_back(input, before, outcome, withheld, false)?,
        None if has_changed(input, seat) => Decision::End(outcome.and([STAYS]), withheld.clone()),
        None => Decision::End(outcome, withheld.clone()),
    };
    Ok(holding_back(decision, task, input, seat, given_up))
}

const STAYS: &str = "the app has no good release to go back to, so the service stays as it is";

/// The others are told first, so that they stop while this member goes back.
pub fn after_failure(task: &Task, input: &Input, seat: Seat, failure: &Failure) -> Result {
    let Some(verdict) = &seat.cohort.verdict else { return Err(tell(News::GivesUp(failure.outcome.clone()))) };
    let Some(given_up) = verdict.given_up() else { return way_back::decide(input, failure) };
    let decision = match to_go_back_to(input, seat, given_up) {
        Some(before) => go_back(input, before, failure.outcome.clone(), &failure.withheld, failure.pins_services)?,
        None => way_back::decide(input, failure)?,
    };
    Ok(holding_back(decision, task, input, seat, given_up))
}

fn has_changed(input: &Input, seat: Seat) -> bool {
    let (now, before) = (check::before(&input.situation()), seat.own.plan.before);
    seat.has_reached(Milestone::Replacing) && (now.latest, now.open) != (before.latest, before.open)
}

fn to_go_back_to(input: &Input, seat: Seat, given_up: &GivenUp) -> Option<Before> {
    if has_changed(input, seat) {
        return (!seat.cohort.is_first()).then_some(seat.own.plan.before);
    }
    // The member has cut an earlier task short, and now puts nothing in its place.
    let situation = input.situation();
    let is_left_unfinished = situation.state.open && situation.takeover() == Some(Takeover::Unfinished);
    (is_left_unfinished && given_up.state != State::Superseded).then(|| check::before(&situation))
}

/// Undoes all of the task's programs at once, as if the cluster had refused a single change.
fn go_back(input: &Input, before: Before, outcome: Outcome, withheld: &Findings, pins_services: bool) -> Result {
    let situation = input.situation();
    let reach = reach_back(&situation);
    let has_lost_its_canary = before.has_canary && situation.canary() != CanaryState::Standing;
    let way_back = WayBack {
        was_open: before.open,
        previous: before.base,
        reach,
        await_ready: true,
        aborts_canary: reach != Reach::Everything || has_lost_its_canary,
    };
    let (setback, withheld) = (Setback::Refused, withheld.clone());
    let failure = Failure { outcome, setback, way_back, pins_services, opens_ports: false, withheld };
    // The change may have got as far as closing the ports of the rules that come back.
    Ok(policy::around(way_back::decide(input, &failure)?, input.service.policy, &situation))
}

/// An upgrade releases the rest of its definition only once its canary is gone.
fn reach_back(situation: &Situation) -> Reach {
    match (situation.purpose(), situation.canary()) {
        (Some(Purpose::CanaryStep), _) => Reach::Canary,
        (Some(Purpose::Promotion), _) | (_, CanaryState::LeftOver) => Reach::Promotion,
        _ => Reach::Everything,
    }
}

/// The rollback holds for every member, or a start or restart of one that had not changed would ship the new build.
fn holding_back(
    mut decision: Decision,
    task: &Task,
    input: &Input,
    Seat { cohort, .. }: Seat,
    given_up: &GivenUp,
) -> Decision {
    // A start that has changed nothing may simply be sent again.
    let holds = !cohort.is_first() && (matches!(task, Task::RollingUpgrade(_)) || cohort.has_begun_replacing());
    let kept = decision.release().or(input.base()).filter(|_| holds);
    let held_back = input.queued_for.zip(kept).and_then(|(dropped, kept)| Withdrawn::unreleased(dropped, kept));
    let withdrawn = held_back.map(|held_back| held_back.added_to(&input.service.state().withdrawn));
    match &mut decision {
        Decision::End(_, findings) => {
            findings.withdrawn = withdrawn;
            findings.lets_dependants_go = given_up.lets_dependants_go;
        }
        Decision::Run(_, Commit::State(_, record)) if record.withdrawn.is_none() => record.withdrawn = withdrawn,
        Decision::Run(..) => {}
    }
    decision
}

//! Groups. Intake has already made their members tasks of their own; a group itself runs last,
//! and only sums them up.

use super::{Input, Need, Result, Undecided};
use crate::{
    db::ledger::Member,
    model::{
        outcome::{Code, Outcome, State},
        task::{ApplyRule, Task},
        text,
    },
};

/// A group's dry run repeats what this many of its members say.
const MOST_PREVIEWS: usize = 50;

pub fn decide(input: &Input, task: &Task) -> Result {
    let members = Need::Members.met_by(&input.facts.members)?;
    if input.is_dry_run && !members.is_empty() && members.iter().all(|member| member.state.is_good()) {
        let notes = members.iter().take(MOST_PREVIEWS).map(describe).collect();
        let message =
            format!("the task of each of {} says what it would change", text::count(members.len(), "service"));
        return Ok(Outcome { notes, ..Outcome::skipped(message) }.into());
    }
    if !members.is_empty() {
        return Ok(sum_up(members).into());
    }
    if let Task::ApplyRule(ApplyRule { certificate_id: Some(id), .. }) = task
        && !*Need::Certificate(id.clone()).met_by(&input.facts.has_certificate)?
    {
        return Err(Outcome::failed(Code::CertificateNotFound, format!("no certificate has the id {id}")).into());
    }
    if let (_, Some(tenant)) = task.ids() {
        input.require_tenant(tenant)?;
    }
    Err(Outcome::skipped("it concerns no service").into())
}

/// The guard of a member: it runs only if those that it comes after went well.
pub fn check_prerequisites(input: &Input) -> Result<()> {
    let prerequisites = Need::Prerequisites.met_by(&input.facts.unmet_prerequisites)?;
    let named = |matches: fn(State) -> bool| names(prerequisites, |member| matches(member.state));
    // It was let through early, to make way for a task behind it.
    if let Some(unfinished) = named(|state| !state.is_final()) {
        return Err(Undecided::Early(format!("waiting for {unfinished}")));
    }
    if let Some(failed) = named(|state| !state.is_good() && state != State::Superseded) {
        let message = format!("held back, because {failed} did not succeed");
        return Err(Outcome::failed(Code::DependencyFailed, message).into());
    }
    if let Some(superseded) = named(|state| state == State::Superseded) {
        return Err(Outcome::superseded(format!("held back, because {superseded} was superseded")).into());
    }
    Ok(())
}

fn names(members: &[Member], matches: impl Fn(&Member) -> bool) -> Option<String> {
    let ids = members.iter().filter(|member| matches(member)).map(|member| &member.service_id);
    let names = text::list(ids);
    if names.is_empty() { None } else { Some(names) }
}

fn describe(member: &Member) -> String {
    let headline = text::headline(member.message.as_deref().unwrap_or_default());
    format!("{} {}: {}", member.service_id, member.state, text::clip(headline, 300))
}

fn sum_up(members: &[Member]) -> Outcome {
    let count = |state| members.iter().filter(|member| member.state == state).count();
    let is_held_back = |member: &Member| member.code == Some(Code::DependencyFailed.to_string());
    let unsuccessful = members.iter().filter(|member| !member.state.is_good() && !is_held_back(member));
    let causes = unsuccessful.take(10).map(describe);
    let notes = causes.chain(names(members, is_held_back).map(|names| format!("held back: {names}")));

    let changed = count(State::Succeeded);
    let unchanged = count(State::Skipped);
    let tally = format!("{} of {} done", changed + unchanged, text::count(members.len(), "service"));
    let failed = members.iter().any(|member| {
        matches!(member.state, State::Failed | State::TimedOut | State::Rejected) && !is_held_back(member)
    });
    if failed {
        Outcome::failed(Code::MembersFailed, tally).and(notes)
    } else if count(State::Cancelled) > 0 {
        Outcome::cancelled(tally).and(notes)
    } else if count(State::Superseded) > 0 {
        Outcome::superseded(tally).and(notes)
    } else if changed == 0 {
        Outcome::skipped(format!("nothing to change in {}", text::count(unchanged, "service")))
    } else {
        Outcome::succeeded(tally)
    }
}

//! Groups. Intake has already made their members tasks of their own; a group itself runs last,
//! and only sums them up.

use crate::{
    controller::{Attempt, Halt, Step},
    db::ledger::Member,
    model::{
        outcome::{Code, Outcome, State},
        task::{ApplyRule, Task},
        text,
    },
};

pub async fn run(attempt: &Attempt<'_>, task: &Task) -> Step<Outcome> {
    let db = &attempt.context.db;
    let members = db.members(&attempt.task.hold.id).await?;
    if !members.is_empty() {
        return Ok(sum_up(&members));
    }
    Ok(match (task, task.ids().1) {
        (Task::ApplyRule(ApplyRule { certificate_id: Some(id), .. }), _) if !db.has_certificate(id).await? => {
            Outcome::failed(Code::CertificateNotFound, format!("no certificate has the id {id}"))
        }
        (_, Some(tenant)) if db.namespace(tenant).await?.is_none() => {
            Outcome::failed(Code::TenantNotFound, format!("no tenant has the id {tenant}"))
        }
        _ => Outcome::skipped("it concerns no service"),
    })
}

/// The guard of a member: it runs only if those that it comes after went well.
pub async fn check_prerequisites(attempt: &Attempt<'_>) -> Step {
    if attempt.task.group_id.is_none() {
        return Ok(());
    }
    let prerequisites = attempt.context.db.unmet_prerequisites(&attempt.task.hold.id).await?;
    let named = |matches: fn(State) -> bool| names(&prerequisites, |member| matches(member.state));
    // It was let through early, to make way for a task behind it.
    if let Some(unfinished) = named(|state| !state.is_final()) {
        return Err(Halt::Snooze(format!("waiting for {unfinished}")));
    }
    if let Some(failed) = named(|state| !state.is_good() && state != State::Superseded) {
        return Err(
            Outcome::failed(Code::DependencyFailed, format!("held back, because {failed} did not succeed")).into()
        );
    }
    named(|state| state == State::Superseded)
        .map_or(Ok(()), |names| Err(Outcome::superseded(format!("held back, because {names} was superseded")).into()))
}

fn names(members: &[Member], matches: impl Fn(&Member) -> bool) -> Option<String> {
    Some(text::list(members.iter().filter(|member| matches(member)).map(|member| &member.service_id)))
        .filter(|names| !names.is_empty())
}

fn sum_up(members: &[Member]) -> Outcome {
    let count = |state| members.iter().filter(|member| member.state == state).count();
    let is_held_back = |member: &Member| member.code == Some(Code::DependencyFailed.to_string());
    let causes =
        members.iter().filter(|member| !member.state.is_good() && !is_held_back(member)).take(10).map(|member| {
            let headline = text::headline(member.message.as_deref().unwrap_or_default());
            format!("{} {}: {}", member.service_id, member.state, text::clip(headline, 300))
        });
    let notes = causes.chain(names(members, is_held_back).map(|names| format!("held back: {names}")));

    let (changed, unchanged) = (count(State::Succeeded), count(State::Skipped));
    let tally = format!("{} of {} done", changed + unchanged, text::count(members.len(), "service"));
    let failed = members.iter().any(|member| {
        matches!(member.state, State::Failed | State::TimedOut | State::Rejected) && !is_held_back(member)
    });
    match () {
        () if failed => Outcome::failed(Code::MembersFailed, tally).noting(notes),
        () if count(State::Cancelled) > 0 => Outcome::cancelled(tally).noting(notes),
        () if count(State::Superseded) > 0 => Outcome::superseded(tally).noting(notes),
        () if changed == 0 => Outcome::skipped(format!("nothing to change in {}", text::count(unchanged, "service"))),
        () => Outcome::succeeded(tally),
    }
}

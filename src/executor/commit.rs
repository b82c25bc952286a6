//! What a task records in the ledger as a program begins, and as it ends.

use super::{Attempt, Halt, Result};
use crate::{
    compose::changes,
    controller::Commit,
    db::services::{ProgramEnd, StateChange},
    model::{release::Release, task::Task, text},
    rollout::{Carryover, Course, Findings, Goal, Program},
};

/// Stores a program with what it changes, and returns its goal. The deadline starts anew.
pub async fn beginning(
    attempt: &Attempt<'_>,
    program: &Program,
    commit: Commit,
    latest: Option<&Release>,
) -> Result<Option<Goal>> {
    let db = &attempt.context.db;
    let lease_id = &attempt.task.lease_id;
    match commit {
        Commit::Nothing | Commit::Postponed(_) => Ok(None),
        Commit::Home(release) => {
            attempt.mask(Some(&release));
            attempt.lease.fence().await?;
            if db.record_home(lease_id, &release.identity).await? { Ok(None) } else { Err(Halt::LeaseLost) }
        }
        Commit::Forget => {
            attempt.lease.fence().await?;
            if db.forget(lease_id, program).await? { Ok(None) } else { Err(Halt::LeaseLost) }
        }
        Commit::State(goal, record) => {
            let release = goal.as_ref().map(|goal| &goal.release);
            if let Some(goal) = goal.as_ref().filter(|goal| goal.open || record.is_new) {
                goal.release.require_open(db.keys())?;
            }
            attempt.mask(release);
            let is_way_back = matches!(program.course, Course::Back { .. });
            let append = release.filter(|_| record.is_new);
            let changes =
                latest.zip(append).and_then(|(old, new)| changes::in_words(old, new)).map(|words| text::inert(&words));
            let change = StateChange {
                open: goal.as_ref().is_some_and(|goal| goal.open),
                resumes: record.resumes,
                append,
                unrelease: release.is_none(),
                cause: if is_way_back { "automatic_rollback" } else { &attempt.task.r#type },
                restores: record.restores,
                candidate: record.candidate,
                sound_paths: &record.sound_paths,
                current_is_ready: record.latest_is_ready,
                domains: &goal.as_deref().map(Goal::domains).unwrap_or_default(),
                withdrawn: record.withdrawn.as_deref(),
                canary_end: record.canary_end,
                changes: changes.as_deref(),
                has_same_pod: latest.zip(append).is_some_and(|(old, new)| old.runs_the_same_as(new)),
                phase: program.phase_at(0),
            };
            attempt.lease.fence().await?;
            attempt.lease.reset_waited();
            let number = db.decide(lease_id, program, &change, attempt.context.kept_releases).await?;
            let number = number.ok_or(Halt::LeaseLost)?;
            Ok(goal.map(|goal| goal.numbered(number)))
        }
    }
}

/// Stores the findings of a program that doesn't end its task, and puts the carryover in the program's place.
pub async fn end(
    attempt: &Attempt<'_>,
    task: &Task,
    program: &Program,
    findings: &Findings,
    carryover: Option<&Carryover>,
) -> Result {
    // Dependencies that keep coming and going must not put the deadline off for good.
    let keeps_deadline = program.course == Course::Preparing;
    let end = ProgramEnd { findings, carryover, keeps_deadline, yields: task.yields() };
    if !attempt.context.db.end_program(&attempt.task.lease_id, end).await? {
        return Err(Halt::LeaseLost);
    }
    if !keeps_deadline {
        attempt.lease.reset_waited();
    }
    Ok(())
}

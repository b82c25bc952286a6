//! Carries a task on, from one program to the next, by one rule: a program's end commits its findings, and the
//! handler is asked again.
//!
//! That is so after a program that was only a part of the task's work, after a Job, after a wait for dependencies,
//! and after a change that has failed.

use super::{
    Attempt, Halt, Result,
    begin::{Beginning, begin},
    cohort,
    interrupts::{self, Intent},
    registry,
    runner::Ending,
};
use crate::{
    controller::Stored,
    db,
    model::{
        outcome::{Code, Outcome},
        task::{Scope, Task, TaskType},
        text,
    },
    rollout::{Carryover, Findings},
};

/// Runs a task as far as this attempt gets. The findings are to be stored with an outcome.
pub async fn run(attempt: &Attempt<'_>) -> (Result<Outcome>, Findings) {
    if attempt.task.is_misplaced {
        return (Err(Halt::misplaced()), Findings::default());
    }
    let (mut result, findings) = match read_claim(attempt) {
        Ok((task, stored)) => run_own_work(attempt, &task, stored).await,
        Err(halt) => stop_between_programs(attempt, halt, None).await,
    };
    if let Ok(outcome) | Err(Halt::End(outcome)) = &mut result {
        *outcome = outcome.clone().noting(Box::pin(left_undone(attempt)).await);
    }
    (result, findings)
}

/// What a task can't mend after a recovery, though its sender may think so.
async fn left_undone(attempt: &Attempt<'_>) -> Option<String> {
    match attempt.task.r#type.parse().ok()? {
        TaskType::Converge | TaskType::GroupConverge => registry::lost_credentials(attempt).await,
        TaskType::DeleteTenant => {
            let places = attempt.context.db.places_of_strays(attempt.task.tenant_id.as_deref()?).await.ok()?;
            let places = (!places.is_empty()).then(|| text::list(&places))?;
            Some(format!("its objects in {places} stay, as it has moved there since the dump: see `towline doctor`"))
        }
        _ => None,
    }
}

fn read_claim(attempt: &Attempt<'_>) -> Result<(Task, Option<Stored>)> {
    let unreadable = |reason| Outcome::failed(Code::Internal, format!("the stored task can't be read: {reason}"));
    let task = attempt.task.task().map_err(unreadable)?;
    let stored = attempt.task.decision.as_ref().map(Stored::read).transpose().map_err(db::Error::from)?;
    Ok((task, stored))
}

/// A member of a cohort doesn't end with its own work. It takes the outcome to one more decision.
async fn run_own_work(attempt: &Attempt<'_>, task: &Task, stored: Option<Stored>) -> (Result<Outcome>, Findings) {
    let mut is_concluding = false;
    match run_programs(attempt, task, stored, &mut is_concluding).await {
        (Ok(outcome) | Err(Halt::End(outcome)), findings) if attempt.task.cohort_id.is_some() && !is_concluding => {
            (Err(Box::pin(cohort::conclude(attempt, outcome, findings)).await), Findings::default())
        }
        ending => ending,
    }
}

async fn run_programs(
    attempt: &Attempt<'_>,
    task: &Task,
    mut stored: Option<Stored>,
    is_concluding: &mut bool,
) -> (Result<Outcome>, Findings) {
    *is_concluding = stored.as_ref().is_some_and(Stored::is_concluding);
    if let Err(halt) = check_cancellation(attempt, task, stored.as_ref()).await {
        return stop_between_programs(attempt, halt, carryover_of(stored.as_ref())).await;
    }
    let mut overlay = None;
    loop {
        let carryover = carryover_of(stored.as_ref());
        let runner = match begin(attempt, task, stored, overlay).await {
            Ok(Beginning::Run(runner)) => runner,
            Ok(Beginning::End(outcome, findings)) => return (Ok(outcome), findings),
            Err(halt) => return stop_between_programs(attempt, halt, carryover).await,
        };
        match runner.run().await {
            Ending::Task(result, findings) => return (result, findings),
            Ending::Program(left, its_overlay) => (stored, overlay) = (left.map(Stored::Carryover), Some(its_overlay)),
        }
        *is_concluding = stored.as_ref().is_some_and(Stored::is_concluding);
    }
}

fn carryover_of(stored: Option<&Stored>) -> Option<Carryover> {
    match stored {
        Some(Stored::Carryover(carryover)) => Some(carryover.clone()),
        _ => None,
    }
}

async fn check_cancellation(attempt: &Attempt<'_>, task: &Task, stored: Option<&Stored>) -> Result {
    // A cancelled group still sums up its members, and a Job's program ends that Job and waits for its pod to go.
    let has_work_left = task.scope() == Scope::Group || stored.is_some_and(Stored::has_started_a_job);
    if !attempt.task.cancel_requested || has_work_left {
        return Ok(());
    }
    interrupts::ask(attempt, Intent::Unknown).await?.map_or(Ok(()), |cancelled| Err(cancelled.into()))
}

/// If that ends the task, its outcome still tells of what the programs before have done.
async fn stop_between_programs(
    attempt: &Attempt<'_>,
    halt: Halt,
    carryover: Option<Carryover>,
) -> (Result<Outcome>, Findings) {
    let intent = if attempt.task.cohort_id.is_some() { Intent::NotYet } else { Intent::Unknown };
    let result = match halt {
        Halt::End(outcome) => Ok(outcome),
        halt if halt.postpones() => interrupts::ask(attempt, intent).await.and_then(|end| end.ok_or(halt)),
        halt => Err(halt),
    };
    match (result, carryover) {
        (Ok(reason), Some(carryover)) => {
            let (outcome, findings) = carryover.cut_short(reason);
            (Ok(outcome), findings)
        }
        (result, _) => (result, Findings::default()),
    }
}

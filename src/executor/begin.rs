//! The start of an attempt: it finds its program stored, or else decides on one and commits it.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Attempt, Halt, Result, decide,
    interrupts::{self, Intent},
    runner::Runner,
    view::Overlay,
};
use crate::{
    controller::{Commit, Decision, Situation, format_1},
    db::{self, services::StateChange, snapshot::Reading},
    handlers,
    model::{
        kind::Kind,
        outcome::{Code, Outcome},
        task::{Scope, Task},
    },
    rollout::{Findings, Goal, Program, Run, Step},
    store::Owner,
};

pub enum Beginning<'a> {
    Run(Box<Runner<'a>>),
    End(Outcome, Findings),
}

/// `earlier` is the task's program that has just succeeded, and has a sequel.
pub async fn begin<'a>(attempt: &'a Attempt<'a>, earlier: Option<&Program>) -> Result<Beginning<'a>> {
    let claimed = attempt.task;
    let task = claimed
        .task()
        .map_err(|reason| Outcome::failed(Code::Internal, format!("the stored task can't be read: {reason}")))?;
    // A cancelled group still sums up its members.
    if claimed.cancel_requested
        && task.scope() != Scope::Group
        && let Some(cancelled) = interrupts::ask(attempt, Intent::Unknown).await?
    {
        return Err(cancelled.into());
    }

    let stored = claimed.decision.as_ref().filter(|_| earlier.is_none());
    if let Some(stored) = stored.filter(|stored| stored["course"]["job"].is_object()) {
        return follow_job(attempt, task, Program::deserialize(stored).map_err(db::Error::from)?).await;
    }

    let reading = if stored.is_some() { reading_to_go_on(&task) } else { handlers::reading(&task) };
    let mut service = attempt.snapshot(reading).await?;
    // SQL learns of that with the next program, or with the outcome.
    if earlier.is_some_and(|earlier| earlier.steps.contains(&Step::MarkStable)) {
        service.stable = None;
    }
    let state = service.state();
    attempt.mask(state.release());
    let owner = service.home().map(|namespace| Owner::new(namespace, &service.id));
    let written = Vec::from_iter(state.writes.iter().map(|write| (write.key.kind, write.version)));
    let mut overlay = Overlay::caught_up(attempt, owner.as_ref(), &written).await?;
    let view = overlay.view(&attempt.context.store, owner.as_ref());
    let settings = &attempt.context.settings;

    let (program, goal) = if let Some(stored) = stored {
        let situation =
            Situation { state, stable: service.stable.as_ref(), view: &view, settings, now: Timestamp::now() };
        let goal = state.current.clone().map(|latest| Goal::recorded(latest, state.open, settings));
        (read_program(stored, &situation).map_err(db::Error::from)?, goal)
    } else {
        let is_member = claimed.group_id.is_some();
        let sequel = earlier.and_then(|earlier| earlier.sequel.as_ref());
        let mut decision =
            decide::decide(attempt, &claimed.lease_id.id, &task, is_member, sequel, &service, &view).await?;
        if let Some(earlier) = earlier {
            decision = decision.after(earlier);
        }
        match decision {
            Decision::End(outcome, findings) => return Ok(Beginning::End(outcome, findings)),
            Decision::Run(program, to_commit) => {
                let goal = commit(attempt, &program, to_commit, &claimed.r#type).await?;
                (*program, goal)
            }
        }
    };
    let run = Run::new(&program, state.writes.clone(), attempt.lease.waited());
    Ok(Beginning::Run(Box::new(Runner::new(attempt, task, program, goal, owner, overlay, run))))
}

/// A Job that has begun needs nothing of its service, which by now may have changed or gone.
async fn follow_job<'a>(attempt: &'a Attempt<'a>, task: Task, program: Program) -> Result<Beginning<'a>> {
    let plan = program.job();
    let owner = plan.zip(attempt.task.service_id.as_ref()).map(|(plan, id)| Owner::new(&plan.key.namespace, id));
    let created = plan.and_then(|plan| plan.started.as_ref()).map(|job| (Kind::Job, job.version));
    let overlay = Overlay::caught_up(attempt, owner.as_ref(), created.as_slice()).await?;
    let run = Run::new(&program, Vec::new(), attempt.lease.waited());
    Ok(Beginning::Run(Box::new(Runner::new(attempt, task, program, None, owner, overlay, run))))
}

/// A task that has decided takes nothing more from the definition.
pub fn reading_to_go_on(task: &Task) -> Reading {
    match handlers::reading(task) {
        Reading::Outline => Reading::Outline,
        _ => Reading::Release,
    }
}

fn read_program(stored: &Value, situation: &Situation) -> serde_json::Result<Program> {
    if stored.get("steps").is_some() {
        Program::deserialize(stored)
    } else {
        Ok(format_1::Decision::deserialize(stored)?.into_program(situation))
    }
}

/// Stores a program with what it changes, and returns its goal. The deadline starts anew.
pub async fn commit(attempt: &Attempt<'_>, program: &Program, commit: Commit, cause: &str) -> Result<Option<Goal>> {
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
            let change = StateChange {
                open: goal.as_ref().is_some_and(|goal| goal.open),
                append: release.filter(|_| record.is_new),
                unrelease: release.is_none(),
                cause,
                restores: record.restores,
                stable: record.stable,
                current_is_ready: record.latest_is_ready,
                domains: goal.as_deref().map(Goal::domains).unwrap_or_default(),
            };
            attempt.lease.fence().await?;
            attempt.lease.reset_waited();
            let number = db.decide(lease_id, program, &change, attempt.context.kept_releases).await?;
            let number = number.ok_or(Halt::LeaseLost)?;
            Ok(goal.map(|goal| goal.numbered(number)))
        }
    }
}

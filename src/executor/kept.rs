//! Has a task of several programs go on with the definition that it has begun to ship.

use super::{Attempt, Halt, Result};
use crate::{
    db::snapshot::Snapshot,
    model::task::Task,
    rollout::{Carryover, Program},
};

/// Puts the task's own definition in the place of the one that SQL has now, if it has kept one.
pub async fn restore(attempt: &Attempt<'_>, carryover: Option<&Carryover>, service: &mut Snapshot) -> Result {
    let task = attempt.task;
    if !task.keeps_definition && carryover.is_none() {
        return Ok(());
    }
    let tenant = task.tenant_id.as_deref().unwrap_or_default();
    if let Some(json) = attempt.context.db.kept_definition(&task.lease_id.id, tenant).await?? {
        service.go_by_kept_definition(json);
    }
    Ok(())
}

/// Stores the definition, if that program will write or run something, and the handler will then be asked again.
pub async fn keep(attempt: &Attempt<'_>, task: &Task, program: &Program, service: &Snapshot) -> Result {
    let claimed = attempt.task;
    // A restart goes on without a definition that names another image than it was queued for.
    let is_as_queued = claimed.queued_for.iter().zip(&service.mark).all(|(then, now)| then.names_the_same_as(now));
    let is_needed = task.takes_definition() && is_as_queued && program.leads_on_after_a_change();
    // A member of a cohort has stored it with its check.
    if is_needed && claimed.cohort_id.is_none() { store(attempt, service).await } else { Ok(()) }
}

/// Stores the definition, if the task has read it whole.
pub async fn store(attempt: &Attempt<'_>, service: &Snapshot) -> Result {
    let claimed = attempt.task;
    let Some(json) = service.definition_to_keep() else { return Ok(()) };
    let tenant = claimed.tenant_id.as_deref().unwrap_or_default();
    if attempt.context.db.keep_definition(&claimed.lease_id, tenant, json).await? {
        Ok(())
    } else {
        Err(Halt::LeaseLost)
    }
}

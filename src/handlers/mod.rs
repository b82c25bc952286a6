//! One file a task type: its guard, what it takes from SQL, and which controller carries it out.

mod apply_plugin_config;
mod apply_registry_auth_secret;
mod apply_rule;
mod converge;
mod group;
mod horizontal_scaling;
mod refreshhpa;
mod restart;
mod rollback;
mod rolling_upgrade;
mod service_gc;
mod start;
mod stop;
mod vertical_scaling;
mod whole;

use std::{fmt::Display, sync::Arc};

use crate::{
    controller::{Attempt, Halt, Step, change::Proposal},
    db::snapshot::Reading,
    model::{
        definition::{Definition, Service},
        labels::Part,
        outcome::{Code, Outcome},
        task::{Lifecycle, Scope, Task},
        text,
    },
    render::{compose::Draft, variables},
};

/// Runs a task as far as this attempt gets.
pub async fn run(attempt: &mut Attempt<'_>) -> Step<Outcome> {
    let result = dispatch(attempt).await;
    if matches!(result, Err(Halt::Retry(_) | Halt::Outage(_) | Halt::Locked(_) | Halt::Snooze(_))) {
        attempt.obey_fresh_orders().await?;
    }
    result
}

async fn dispatch(attempt: &mut Attempt<'_>) -> Step<Outcome> {
    let claimed = attempt.task;
    let unreadable =
        |reason: String| Outcome::failed(Code::Internal, format!("the stored task can't be read: {reason}"));
    let mut body = claimed.body.clone();
    claimed.password.as_ref().inspect(|&password| body["password"] = password.clone().into());
    let kind = claimed.r#type.parse().map_err(|_| unreadable("unknown type".into()))?;
    let task = Task::from_body(kind, body).map_err(unreadable)?;

    if let Some(service) = &claimed.service_id {
        let reading = reading(&task, claimed.decision.is_some());
        attempt.service = attempt.context.db.snapshot(service, reading).await?;
    }
    // A cancelled group still sums up its members.
    if claimed.cancel_requested && task.scope() != Scope::Group {
        attempt.obey_fresh_orders().await?;
    }
    if let Some(decision) = &claimed.decision {
        return attempt.resume(serde_json::from_value(decision.clone()).map_err(crate::db::Error::from)?).await;
    }
    if let (Some(named), Some(actual)) = (task.ids().1, attempt.service.tenant())
        && **named != *actual
    {
        return Ok(wrong_tenant(attempt, named));
    }
    group::check_prerequisites(attempt).await?;

    match task {
        Task::Start(body) => start::run(attempt, &body).await,
        Task::Stop(body) => stop::run(attempt, &body).await,
        Task::Restart(body) => restart::run(attempt, &body).await,
        Task::RollingUpgrade(body) => rolling_upgrade::run(attempt, &body).await,
        Task::HorizontalScaling(body) => horizontal_scaling::run(attempt, &body).await,
        Task::VerticalScaling(body) => vertical_scaling::run(attempt, &body).await,
        Task::ApplyRule(body) if body.service_id.is_some() => apply_rule::run(attempt, &body).await,
        Task::ApplyPluginConfig(_) => apply_plugin_config::run(attempt).await,
        Task::Refreshhpa(_) => refreshhpa::run(attempt).await,
        Task::Rollback(body) => rollback::run(attempt, &body).await,
        Task::ApplyRule(_) | Task::GroupStart(_) | Task::GroupStop(_) | Task::GroupUpgrade(_) => {
            group::run(attempt, &task).await
        }
        Task::ApplyRegistryAuthSecret(body) => apply_registry_auth_secret::run(attempt, body).await,
        Task::ServiceGc(body) => service_gc::run(attempt, &body).await,
        Task::DeleteTenant(body) => attempt.clean_up(Some(body.tenant_id)).await,
        Task::Converge(_) => converge::run(attempt).await,
    }
}

/// How much of its service a task reads. One that has decided takes nothing more from the definition.
fn reading(task: &Task, has_decided: bool) -> Reading {
    match task {
        Task::Stop(_) | Task::ServiceGc(_) => Reading::Outline,
        _ if has_decided => Reading::Release,
        Task::Rollback(_) | Task::Converge(_) => Reading::Release,
        Task::HorizontalScaling(_) | Task::VerticalScaling(_) | Task::Refreshhpa(_) => Reading::Scale,
        Task::ApplyPluginConfig(_) => Reading::PluginConfigs,
        Task::ApplyRule(_) => Reading::Network,
        Task::Start(_) | Task::Restart(_) | Task::RollingUpgrade(_) => Reading::Everything,
        // These have no service.
        Task::GroupStart(_)
        | Task::GroupStop(_)
        | Task::GroupUpgrade(_)
        | Task::ApplyRegistryAuthSecret(_)
        | Task::DeleteTenant(_) => Reading::Outline,
    }
}

fn wrong_tenant(attempt: &Attempt, named: &str) -> Outcome {
    Outcome::rejected(Code::WrongTenant, format!("service {} does not belong to tenant {named}", attempt.service.id))
}

/// The guard of tasks that act only on an open service.
fn require_open(attempt: &Attempt) -> Result<(), Outcome> {
    match attempt.service.state().open {
        true => Ok(()),
        false if attempt.service.exists() => Err(Outcome::skipped("the service is closed")),
        false => Err(attempt.service.not_found()),
    }
}

/// The guard of tasks that act only on running pods. Returns the definition.
fn require_pods(attempt: &Attempt) -> Result<Arc<Definition>, Outcome> {
    require_open(attempt)?;
    match attempt.service.state().release().is_some_and(|release| release.pod.is_some()) {
        true => attempt.service.definition(),
        false => Err(Outcome::skipped("a third-party service has no pods")),
    }
}

/// The next release, so far the same as the last.
fn draft<'a>(attempt: &'a Attempt, definition: &'a Definition) -> Draft<'a> {
    Draft::new(definition, attempt.service.state().release(), &attempt.context.style, &attempt.service.salt)
}

/// Proposes to apply those parts of a draft to an open service, and to wait until it is ready.
fn propose(Draft { release, notes, .. }: Draft, parts: &'static [Part], success: impl Into<String>) -> Proposal {
    Proposal {
        release,
        open: true,
        parts,
        await_ready: true,
        restores: None,
        success: Outcome::succeeded(success),
        notes,
    }
}

/// A note for a value in a task's body that SQL overrules.
fn overruled<T: PartialEq + Display>(what: &str, in_body: Option<T>, in_sql: Option<T>) -> Option<String> {
    let in_body = in_body.filter(|value| Some(value) != in_sql.as_ref())?;
    let in_sql = in_sql.map_or("none".into(), |value| value.to_string());
    Some(format!("the task said {what} {}, but SQL has {in_sql}, which wins", text::clip(&in_body.to_string(), 80)))
}

/// A note for a task that releases nothing.
fn ignored_configs(body: &Lifecycle) -> Option<String> {
    (!body.configs.is_empty()).then(|| format!("ignored configs: {}", text::list(body.configs.keys())))
}

/// A note on the running dependants that don't have what the service now exports.
fn outdated_dependants(attempt: &Attempt, service: &Service) -> Option<String> {
    let dependants = Some(&attempt.service.dependants).filter(|dependants| !dependants.is_empty())?;
    let exports = Some(variables::exports(service).ok()?).filter(|exports| !exports.is_empty());
    let digest = exports.map(|exports| variables::exports_digest(&exports, &attempt.service.salt));
    let outdated: Vec<_> = dependants.iter().filter(|(_, imported)| **imported != digest).map(|(id, _)| id).collect();
    (!outdated.is_empty()).then(|| format!("out of date until they are upgraded: {}", text::list(outdated)))
}

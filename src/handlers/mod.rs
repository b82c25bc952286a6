//! One file a task type: its guard, what it takes from SQL, and which controller carries it out. No I/O.
//!
//! A handler that needs more than its service's snapshot and view names that [`Need`], and is
//! called again once the answer is among its [`Facts`].

mod abort;
mod apply_plugin_config;
mod apply_registry_auth_secret;
mod apply_rule;
mod apply_tenant;
mod canary;
mod converge;
mod group;
mod horizontal_scaling;
mod promote;
mod refreshhpa;
mod restart;
mod rollback;
mod rolling_upgrade;
mod run;
mod service_gc;
mod shared;
mod start;
mod stop;
mod vertical_scaling;

use std::fmt::Display;

pub use self::shared::{
    facts::{Facts, Need},
    input::Input,
};
use crate::{
    controller::{Decision, clean_up, job, policy},
    db::snapshot::Reading,
    model::{
        outcome::{Code, Outcome},
        task::{Lifecycle, Task},
        text,
    },
    rollout::Sequel,
};

/// Why a handler comes to no decision.
#[derive(Debug)]
pub enum Undecided {
    /// A guard ends the task.
    Ends(Outcome),
    Needs(Need),
    /// The task's turn has not come after all.
    Early(String),
}

impl From<Outcome> for Undecided {
    fn from(outcome: Outcome) -> Self {
        Self::Ends(outcome)
    }
}

pub type Result<T = Decision> = std::result::Result<T, Undecided>;

pub fn decide(task: &Task, input: &Input) -> Result {
    if let (Some(named), Some(actual)) = (task.ids().1, input.service.tenant())
        && **named != *actual
    {
        return Err(input.wrong_tenant(named).into());
    }
    if input.is_member {
        group::check_prerequisites(input)?;
    }
    // Once an upgrade's canary stands, that goes on whatever SQL has by then.
    if !matches!(input.sequel, Some(Sequel::CanarySteps(_) | Sequel::RestOfUpgrade)) {
        input.require_version(task.required_version())?;
    }
    let decision = match task {
        Task::Start(body) => start::decide(input, body),
        Task::Stop(body) => stop::decide(input, body),
        Task::Restart(body) => restart::decide(input, body),
        Task::RollingUpgrade(body) => rolling_upgrade::decide(input, body),
        Task::HorizontalScaling(body) => horizontal_scaling::decide(input, body),
        Task::VerticalScaling(body) => vertical_scaling::decide(input, body),
        Task::ApplyRule(body) if body.service_id.is_some() => apply_rule::decide(input, body),
        Task::ApplyPluginConfig(_) => apply_plugin_config::decide(input),
        Task::Refreshhpa(_) => refreshhpa::decide(input),
        Task::Rollback(body) => rollback::decide(input, body),
        Task::ApplyRule(_)
        | Task::GroupStart(_)
        | Task::GroupStop(_)
        | Task::GroupUpgrade(_)
        | Task::GroupConverge(_) => group::decide(input, task),
        Task::ApplyRegistryAuthSecret(body) => apply_registry_auth_secret::decide(input, body),
        Task::ServiceGc(body) => service_gc::decide(input, body),
        Task::DeleteTenant(body) => Ok(clean_up::of_tenant(body.tenant_id.clone())),
        Task::Converge(_) => converge::decide(input),
        Task::ApplyTenant(body) => apply_tenant::decide(input, body),
        Task::Run(body) => run::decide(input, body),
        Task::Canary(body) => canary::decide(input, body),
        Task::Promote(_) => promote::decide(input),
        Task::Abort(body) => abort::decide(input, body),
        Task::Cancel(_) => Err(Outcome::failed(Code::Internal, "intake should have carried this task out").into()),
    }?;
    let situation = input.situation();
    Ok(policy::around(job::after_records(decision, &situation), input.service.policy, &situation))
}

/// How much of its service a task reads to decide.
pub fn reading(task: &Task) -> Reading {
    match task {
        Task::Stop(_) | Task::ServiceGc(_) => Reading::Outline,
        Task::Rollback(_) | Task::Converge(_) | Task::Run(_) | Task::Promote(_) | Task::Abort(_) => Reading::Release,
        Task::Restart(Lifecycle { current: true, .. }) => Reading::Release,
        Task::HorizontalScaling(_) | Task::VerticalScaling(_) | Task::Refreshhpa(_) => Reading::Scale,
        Task::ApplyPluginConfig(_) => Reading::PluginConfigs,
        Task::ApplyRule(_) => Reading::Network,
        Task::Start(_) | Task::Restart(_) | Task::RollingUpgrade(_) | Task::Canary(_) => Reading::Everything,
        // These have no service.
        Task::GroupStart(_)
        | Task::GroupStop(_)
        | Task::GroupUpgrade(_)
        | Task::GroupConverge(_)
        | Task::ApplyRegistryAuthSecret(_)
        | Task::ApplyTenant(_)
        | Task::Cancel(_)
        | Task::DeleteTenant(_) => Reading::Outline,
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
    if body.configs.is_empty() {
        return None;
    }
    Some(format!("ignored configs: {}", text::list(body.configs.keys())))
}

//! What is published on `<pool>.events`. SQL builds these, in the transaction that causes them;
//! the types are their description, and a test holds real events to it.

use schemars::JsonSchema;
use serde::Serialize;

use super::{outcome::State, report::Time};

/// Progress, or an outcome. Its routing key is `<state>.<type>.<service>`, with `-` for no service.
#[derive(Serialize, JsonSchema)]
pub struct TaskEvent {
    id: String,
    r#type: String,
    service_id: Option<String>,
    tenant_id: Option<String>,
    /// Null if its tenant is unknown, or its members are in several.
    cluster_id: Option<String>,
    /// The group that the task is a member of.
    group_id: Option<String>,
    /// As the task's body had it.
    event_id: Option<String>,
    /// Who sent the task, as it says.
    user: Option<String>,
    state: State,
    /// Why the task didn't succeed.
    code: Option<String>,
    message: String,
    /// Remarks, such as the keys of its body that were ignored.
    notes: Vec<String>,
    /// The release that the task made or found.
    release: Option<i32>,
    rolled_back_to: Option<i32>,
    #[schemars(extend("enum" = ["appruntime", "last", "callback"]))]
    step: String,
    #[schemars(extend("enum" = ["starting", "running", "success", "failure", "timeout"]))]
    status: String,
    #[schemars(extend("enum" = ["info", "error"]))]
    level: String,
    time: Time,
}

/// A service's status or drift has changed. Its routing key is `status.<status>.<service>`.
#[derive(Serialize, JsonSchema)]
pub struct StatusEvent {
    #[schemars(extend("const" = "status"))]
    r#type: String,
    service_id: String,
    tenant_id: Option<String>,
    cluster_id: Option<String>,
    status: String,
    /// The same as `status`, if only the drift has changed.
    previous: String,
    replicas: u32,
    ready_replicas: u32,
    /// How its objects differ from its release, in words.
    drift: Option<String>,
    time: Time,
}

/// A scheduled run has ended. Its routing key is `scheduled_run.<state>.<service>`.
#[derive(Serialize, JsonSchema)]
pub struct RunEvent {
    #[schemars(extend("const" = "scheduled_run"))]
    r#type: String,
    /// Its id in `towline.runs`.
    run_id: String,
    service_id: String,
    tenant_id: Option<String>,
    cluster_id: Option<String>,
    state: State,
    message: String,
    exit_code: Option<i32>,
    /// Its last lines.
    output: String,
    started_at: Time,
    finished_at: Time,
    time: Time,
}

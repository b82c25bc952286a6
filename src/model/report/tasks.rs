//! Tasks, and the jobs that they run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Time;
use crate::model::{
    app::report::AppProgress,
    outcome::{Code, State},
    run::Cause,
    text,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskSummary {
    pub id: String,
    pub r#type: String,
    pub service_id: Option<String>,
    pub tenant_id: Option<String>,
    /// Absent if its tenant is unknown, or its members are in several.
    pub cluster_id: Option<String>,
    /// The group that it is a member of.
    pub group_id: Option<String>,
    /// The app whose release it is a part of.
    pub app: Option<String>,
    pub retry_of: Option<String>,
    pub event_id: Option<String>,
    pub user: Option<String>,
    pub state: State,
    /// No worker has it now: it has yet to begin, or is between two of its attempts.
    pub is_in_line: bool,
    pub code: Option<String>,
    /// For a member that has failed only because another has, that one's id.
    pub caused_by: Option<String>,
    /// The outcome, or before that the latest progress.
    pub message: Option<String>,
    /// Remarks, such as the keys of its body that were ignored.
    pub notes: Vec<String>,
    pub release: Option<i32>,
    pub rolled_back_to: Option<i32>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

impl TaskSummary {
    /// The codes of a member that has failed only because another has.
    pub const CONSEQUENCES: [Code; 2] = [Code::DependencyFailed, Code::AppRolledBack];

    /// The app whose release it is a part of, and the group that has made that. Only that group can be retried.
    pub fn app_release(&self) -> Option<(&str, &str)> {
        self.app.as_deref().zip(self.group_id.as_deref())
    }

    pub fn is_consequence(&self) -> bool {
        Self::CONSEQUENCES.iter().any(|code| self.code == Some(code.to_string()))
    }

    /// What it acts on: its service, or else its tenant.
    pub fn subject(&self) -> &str {
        self.service_id.as_deref().or(self.tenant_id.as_deref()).unwrap_or("-")
    }

    /// From intake to its end, or to now.
    pub fn took(&self) -> String {
        text::duration(self.created_at.seconds_until(self.finished_at.unwrap_or_else(Time::now)))
    }

    pub fn headline(&self) -> &str {
        text::headline(self.message.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskDetail {
    #[serde(flatten)]
    pub task: TaskSummary,
    /// Null for a bad message, which the dead queue has, and while the task is in the inbox.
    pub body: Value,
    /// It was queued by SQL, and no worker has taken it in yet.
    #[serde(default)]
    pub is_in_inbox: bool,
    /// How often a worker has taken it up.
    pub attempts: i32,
    pub timeline: Vec<TimelineEntry>,
    /// For a queued task, one that it has to wait for.
    pub behind: Option<TaskSummary>,
    /// For a task that waits for others, the one at the far end, which waits for none.
    pub root: Option<TaskSummary>,
    /// When the root, or else the task itself, gives up its present wait.
    pub gives_up_at: Option<Time>,
    /// The session that has locked the row of the root, or else of the task itself.
    pub locked_by: Option<String>,
    /// Its tenant's `max_tasks`, if that is why the same one has no slot.
    pub reached_cap: Option<i32>,
    /// For a task in a backoff, when it goes on.
    pub due_at: Option<Time>,
    pub members: Vec<TaskSummary>,
    /// Those that a group releases.
    #[serde(default)]
    pub apps: Vec<AppProgress>,
    /// The jobs that it has run, oldest first.
    pub runs: Vec<RunSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    pub time: Time,
    pub state: State,
    pub attempt: i32,
    pub worker_id: Option<String>,
    pub message: String,
}

/// A row of `towline.runs`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    pub id: String,
    /// Of its Job.
    pub name: String,
    pub service_id: String,
    /// Absent for a scheduled run.
    pub task_id: Option<String>,
    pub cause: Cause,
    pub state: State,
    pub exit_code: Option<i32>,
    pub message: Option<String>,
    /// Its last lines.
    pub output: String,
    pub started_at: Time,
    pub finished_at: Option<Time>,
}

impl RunSummary {
    pub fn took(&self) -> String {
        text::duration(self.started_at.seconds_until(self.finished_at.unwrap_or_else(Time::now)))
    }

    pub fn headline(&self) -> &str {
        text::headline(self.message.as_deref().unwrap_or_default())
    }
}

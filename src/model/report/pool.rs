//! The pool as a whole: its workers, its backlog and its dead letters.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

/// Says so if no worker is running, or none is ready.
pub fn lack_of_workers(workers: &[Worker]) -> Option<String> {
    match workers.iter().min_by_key(|worker| worker.missing.len()) {
        None => Some("no worker is running; start one with `towline worker`".into()),
        Some(best) => best.missing.first().map(|need| format!("no worker is ready; {} lacks {need}", best.id)),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Worker {
    pub id: String,
    pub version: String,
    pub capacity: i32,
    pub running: i32,
    /// What it lacks to be ready.
    pub missing: Vec<String>,
    /// What it has found to be stuck. Each line begins with `intake: `, `lock: ` or `turn: `.
    pub stalls: Vec<String>,
    /// By cause, the ids of up to 1,000 tasks that it has found to be stuck.
    pub stalled_tasks: BTreeMap<String, Vec<String>>,
    pub roles: Vec<String>,
    pub started_at: Time,
}

/// A worker that has gone silent without shutting down.
#[derive(Clone, Debug, Deserialize)]
pub struct LostWorker {
    pub id: String,
    pub version: String,
    pub seen_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetter {
    /// As in the message's header `x-towline-letter`.
    pub id: String,
    pub task_id: Option<String>,
    /// The task of that id is this message's. Otherwise the id is another task's, or none's.
    pub has_task: bool,
    pub reason: String,
    pub bytes: i64,
    pub created_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Backlog {
    /// Waiting only for a slot.
    pub runnable: i64,
    /// Behind another task, or in a backoff.
    pub waiting: i64,
    pub running: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub backlog: Backlog,
    /// Those whose members are under way. The backlog counts them as waiting.
    pub running_groups: i64,
    /// As `task_status` has them, and so with the inbox.
    pub queued_tasks: i64,
    pub running_tasks: i64,
    /// The number of services in each status.
    pub services: BTreeMap<String, i64>,
    /// The number of services that show drift.
    pub drifted_services: i64,
    pub dead_letters: i64,
    pub mirror: MirrorHealth,
    /// Each of the last 60 minutes, oldest first.
    pub throughput: Vec<Minute>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MirrorHealth {
    pub stale: bool,
    /// When it was last known to be current.
    pub current_at: Option<Time>,
}

impl MirrorHealth {
    pub fn warning(&self) -> Option<String> {
        if !self.stale {
            return None;
        }
        let since = match self.current_at {
            Some(time) => format!("was last current at {time}"),
            None => "has yet to be written in full".into(),
        };
        Some(format!("the mirror is stale: it {since}, so statuses may be out of date"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Minute {
    pub time: Time,
    /// Succeeded or skipped.
    pub done: i64,
    pub other: i64,
}

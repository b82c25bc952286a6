//! What the command line, the API and the dashboard show. No secret has a place here.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{app::report::AppProgress, definition::Overlap, outcome::State, release::Timetable, run::Cause, schedule};

/// RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(#[schemars(with = "String")] pub Timestamp);

impl Time {
    pub fn seconds_until(self, later: Time) -> f64 {
        later.0.duration_since(self.0).as_secs_f64().max(0.0)
    }

    pub fn now() -> Self {
        Self(Timestamp::now())
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.strftime("%Y-%m-%d %H:%M:%SZ").fmt(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskSummary {
    pub id: String,
    pub r#type: String,
    pub service_id: Option<String>,
    pub tenant_id: Option<String>,
    /// The group that it is a member of.
    pub group_id: Option<String>,
    /// The app whose release it is a part of.
    pub app: Option<String>,
    pub retry_of: Option<String>,
    pub event_id: Option<String>,
    pub user: Option<String>,
    pub state: State,
    pub code: Option<String>,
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
    /// What it acts on: its service, or else its tenant.
    pub fn subject(&self) -> &str {
        self.service_id.as_deref().or(self.tenant_id.as_deref()).unwrap_or("-")
    }

    /// From intake to its end, or to now.
    pub fn took(&self) -> String {
        super::text::duration(self.created_at.seconds_until(self.finished_at.unwrap_or_else(Time::now)))
    }

    pub fn headline(&self) -> &str {
        super::text::headline(self.message.as_deref().unwrap_or_default())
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
    /// For a task in a backoff, when it goes on.
    pub due_at: Option<Time>,
    pub members: Vec<TaskSummary>,
    /// Those that a group releases.
    #[serde(default)]
    pub apps: Vec<AppProgress>,
    /// The jobs that it has run, oldest first.
    pub runs: Vec<RunSummary>,
}

/// Says so if no worker is running, or none is ready.
pub fn lack_of_workers(workers: &[Worker]) -> Option<String> {
    match workers.iter().min_by_key(|worker| worker.missing.len()) {
        None => Some("no worker is running; start one with `towline worker`".into()),
        Some(best) => best.missing.first().map(|need| format!("no worker is ready; {} lacks {need}", best.id)),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    pub time: Time,
    pub state: State,
    pub attempt: i32,
    pub worker_id: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSummary {
    pub service_id: String,
    pub tenant_id: Option<String>,
    /// Absent once its definition has been deleted.
    pub kind: Option<String>,
    /// The app that it is a member of.
    pub app: Option<String>,
    pub status: String,
    pub replicas: i32,
    pub ready_replicas: i32,
    /// How its objects differ from its release, in words.
    pub drift: Option<String>,
    /// Started, and not stopped since.
    pub open: bool,
    pub release: Option<i32>,
    /// The released one.
    pub image: Option<String>,
    /// The unfinished task at the head of its line.
    pub task: Option<TaskSummary>,
    /// With one, the status, the counts and the image above are those of the stable side.
    pub canary: Option<CanarySummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CanarySummary {
    pub release: i32,
    pub stable_release: i32,
    pub image: String,
    /// In percent, as it was asked for.
    pub weight: i32,
    /// In percent. Without a Gateway it follows the counts of ready pods.
    pub share: i32,
    /// `starting`, `running` or `abnormal`.
    pub status: String,
    pub replicas: i32,
    pub ready_replicas: i32,
}

/// The stable pods of a service that has a canary, or the canary's.
pub struct Side<'a> {
    pub name: &'static str,
    pub release: i32,
    pub image: &'a str,
    pub weight: i32,
    pub share: i32,
    pub status: &'a str,
    pub ready: String,
}

impl ServiceSummary {
    /// Empty without a canary.
    pub fn sides(&self) -> Vec<Side<'_>> {
        let Some(canary) = &self.canary else { return Vec::new() };
        vec![
            Side {
                name: "stable",
                release: canary.stable_release,
                image: self.image.as_deref().unwrap_or_default(),
                weight: 100 - canary.weight,
                share: 100 - canary.share,
                status: &self.status,
                ready: format!("{}/{}", self.ready_replicas, self.replicas),
            },
            Side {
                name: "canary",
                release: canary.release,
                image: &canary.image,
                weight: canary.weight,
                share: canary.share,
                status: &canary.status,
                ready: format!("{}/{}", canary.ready_replicas, canary.replicas),
            },
        ]
    }
}

impl CanarySummary {
    pub fn in_words(&self) -> String {
        format!("canary of release {} at {}%: {}", self.release, self.weight, self.status)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceDetail {
    #[serde(flatten)]
    pub service: ServiceSummary,
    /// The parts in which SQL differs from what is released.
    #[serde(default)]
    pub pending: Vec<String>,
    /// Of its release, and of its tenant as SQL has that.
    #[serde(default)]
    pub settings: Vec<super::setting::Setting>,
    #[serde(default)]
    pub pods: Vec<PodSummary>,
    #[serde(default)]
    pub claims: Vec<ClaimSummary>,
    /// Of a third-party service, as they are released.
    pub endpoints: Vec<EndpointSummary>,
    pub routes: Vec<RouteSummary>,
    pub releases: Vec<ReleaseSummary>,
    pub dependencies: Vec<Neighbour>,
    pub dependants: Vec<Neighbour>,
    /// Of a job that has been started with one.
    #[serde(default)]
    pub schedule: Option<ScheduleSummary>,
    /// Its last ten, newest first.
    pub runs: Vec<RunSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleSummary {
    pub schedule: String,
    pub time_zone: String,
    pub overlap: Overlap,
    /// Absent while it is suspended.
    pub next_run: Option<Time>,
    /// Someone has suspended its CronJob.
    #[serde(default)]
    pub is_suspended: bool,
    /// What has kept its last run from beginning.
    #[serde(default)]
    pub obstacle: Option<String>,
}

impl ScheduleSummary {
    pub fn new(timetable: &Timetable, is_suspended: bool, obstacle: Option<String>, now: Time) -> Self {
        let Timetable { schedule, time_zone, overlap } = timetable.clone();
        let next_run = schedule::next_run(&schedule, &time_zone, now.0).filter(|_| !is_suspended).map(Time);
        Self { schedule, time_zone, overlap, next_run, is_suspended, obstacle }
    }

    pub fn in_words(&self) -> String {
        let suspended = if self.is_suspended { "; its CronJob is suspended" } else { "" };
        format!("{} in {}, overlap: {}{suspended}", self.schedule, self.time_zone, self.overlap)
    }

    pub fn next_run_in_words(&self) -> Option<String> {
        self.next_run.map(|time| format!("{time}, in {}", super::text::duration(Time::now().seconds_until(time))))
    }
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
        super::text::duration(self.started_at.seconds_until(self.finished_at.unwrap_or_else(Time::now)))
    }

    pub fn headline(&self) -> &str {
        super::text::headline(self.message.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Neighbour {
    pub service_id: String,
    pub status: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PodSummary {
    pub name: String,
    /// `Ready`, or why not.
    pub state: String,
    pub restarts: i32,
    pub node: Option<String>,
    pub ip: Option<String>,
    pub created_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClaimSummary {
    pub name: String,
    /// The size that it asks for.
    pub request: String,
    /// What its volume really has, once it is bound.
    pub capacity: Option<String>,
    /// What its driver says, while that is at work on its size.
    pub resizing: Option<String>,
}

impl ClaimSummary {
    pub fn in_words(&self) -> String {
        let Self { name, request, capacity, resizing } = self;
        let size = match capacity {
            Some(capacity) if super::quantity::parse(capacity) >= super::quantity::parse(request) => capacity.clone(),
            Some(capacity) => format!("{capacity} of {request}"),
            None => "not bound".into(),
        };
        format!("{name} ({})", super::text::list([&size].into_iter().chain(resizing)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EndpointSummary {
    pub address: String,
    pub port: Option<i32>,
}

impl std::fmt::Display for EndpointSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.port {
            Some(port) if self.address.contains(':') => write!(f, "[{}]:{port}", self.address),
            Some(port) => write!(f, "{}:{port}", self.address),
            None => f.write_str(&self.address),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RouteSummary {
    pub from: String,
    pub port: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseSummary {
    pub number: i32,
    /// The type of the task that made it, or `automatic_rollback`.
    pub cause: String,
    pub task_id: String,
    pub restores: Option<i32>,
    /// Its pods were seen ready, and have settled. For a canary, that it was promoted.
    pub good: bool,
    /// These three are the canary's, if it has one.
    pub image: Option<String>,
    pub version: Option<String>,
    pub digest: Option<String>,
    /// How it differs from the release before. It is not known of a first release, or of one that 0.2.0 has made.
    pub changes: Option<String>,
    pub replicas: i32,
    pub canary_weight: Option<i32>,
    /// `standing`, `promoted`, `aborted`, `failed` or `replaced`.
    pub canary_state: Option<String>,
    pub created_at: Time,
}

impl ReleaseSummary {
    pub fn origin(&self) -> String {
        let mut origin = self.cause.clone();
        if let Some(number) = self.restores {
            origin += &format!(" to {number}");
        }
        if let Some(weight) = self.canary_weight {
            origin += &format!(", with a canary at {weight}%");
        }
        if let Some(state) = &self.canary_state {
            origin += &format!(" ({state})");
        }
        origin
    }

    /// As many digits of its digest as people compare.
    pub fn build(&self) -> Option<&str> {
        self.digest.as_ref()?.split_once(':')?.1.get(..12)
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
pub struct TenantSummary {
    pub id: String,
    pub namespace: String,
    pub services: i64,
    /// Those that are `abnormal` or `some_abnormal`.
    pub abnormal_services: i64,
    pub unfinished_tasks: i64,
    pub max_tasks: Option<i32>,
}

/// A row of `towline.usage()`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub tenant_id: String,
    pub service_id: String,
    pub pod_seconds: f64,
    pub cpu_seconds: f64,
    pub memory_gib_seconds: f64,
    pub storage_gib_seconds: f64,
}

/// A part of a list.
#[derive(Clone, Debug, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub total: u32,
    /// The list goes on past `total`, where the counting stopped.
    #[serde(default)]
    pub is_longer: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetter {
    /// As in the message's header `x-towline-letter`.
    pub id: String,
    pub task_id: Option<String>,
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
    /// The number of services in each status.
    pub services: std::collections::BTreeMap<String, i64>,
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

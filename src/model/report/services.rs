//! Services, with their pods, routes and releases.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RunSummary, TaskSummary, Time};
use crate::model::{
    definition::Overlap, image::short_digest, name::Id, quantity, release::Timetable, schedule, setting::Setting, text,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSummary {
    pub service_id: String,
    pub tenant_id: Option<String>,
    pub cluster_id: Option<String>,
    /// Absent once its definition has been deleted.
    pub kind: Option<String>,
    /// The app that it is a member of.
    pub app: Option<String>,
    pub status: String,
    /// Its cluster's mirror is not current, so what it shows of the service may be out of date.
    pub stale: bool,
    pub replicas: i32,
    pub ready_replicas: i32,
    /// How its objects differ from its release, in words.
    pub drift: Option<String>,
    /// Why it, or its canary, is abnormal, as far as the mirror shows that.
    #[serde(default)]
    pub trouble: Option<String>,
    /// A container has been restarted twice or more, and last ended within five minutes. It may be up for now.
    pub keeps_crashing: bool,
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
    pub fn is_in_trouble(&self) -> bool {
        let statuses = [Some(&self.status), self.canary.as_ref().map(|canary| &canary.status)];
        self.keeps_crashing || statuses.into_iter().flatten().any(|status| status.ends_with("abnormal"))
    }

    /// The crash among its pods that says most about its trouble.
    pub fn crash<'a>(&self, pods: &'a [PodSummary]) -> Option<(&'a PodSummary, &'a CrashSummary)> {
        let pods = pods.iter().filter(|pod| pod.trouble.is_some() || self.keeps_crashing);
        let crashes = pods.filter_map(|pod| Some((pod, pod.crash.as_ref()?)));
        crashes.max_by_key(|(pod, crash)| (pod.trouble.is_some(), crash.ended_at.map(|time| time.0)))
    }

    /// In words. A member that is upgraded alone would go ahead of its app's release commands.
    pub fn way_to_release(&self) -> String {
        match &self.app {
            Some(app) => format!("`towline deploy -f FILE`, or a `group_upgrade` of app {app}, releases it"),
            None => format!("`towline upgrade {}` releases it", self.service_id),
        }
    }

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
    /// The same with what has changed in each.
    #[serde(default)]
    pub pending_changes: Vec<String>,
    /// Their values, where those are no secret.
    #[serde(default)]
    pub pending_values: Vec<ChangedValue>,
    /// What speaks against releasing that.
    #[serde(default)]
    pub pending_caution: Option<String>,
    /// What to do about its trouble.
    #[serde(default)]
    pub remedy: Option<String>,
    /// Of its release, and of its tenant's policy as that is in force.
    #[serde(default)]
    pub settings: Vec<Setting>,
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
        self.next_run.map(|time| format!("{time}, in {}", text::duration(Time::now().seconds_until(time))))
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
    /// Why it is not ready, unless it is only starting.
    pub trouble: Option<String>,
    /// The end of a container that keeps it from being ready, or the last one in a ready pod.
    pub crash: Option<CrashSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CrashSummary {
    /// Absent for the main container.
    pub plugin: Option<Id>,
    pub exit_code: i64,
    pub ended_at: Option<Time>,
    /// The container runs again, so its last lines are in the `previous` log.
    pub is_restarted: bool,
}

/// What is released, and what SQL or the cluster has in its place. Either is absent where there is nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedValue {
    pub field: String,
    pub released: Option<String>,
    pub other: Option<String>,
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
            Some(capacity) if quantity::parse(capacity) >= quantity::parse(request) => capacity.clone(),
            Some(capacity) => format!("{capacity} of {request}"),
            None => "not bound".into(),
        };
        format!("{name} ({})", text::list([&size].into_iter().chain(resizing)))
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

    pub fn build(&self) -> Option<&str> {
        self.digest.as_deref().map(short_digest)
    }
}

//! What the store keeps of a Job, and of its pods.

use jiff::Timestamp;
use k8s_openapi::{
    api::{batch::v1::JobStatus, core::v1::PodStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    life::{condition, timestamp},
    object::parts::{annotation, count, label},
    pod::Pod,
};
use crate::model::{labels, name::MAIN_CONTAINER, run::Cause};

#[derive(Clone, Debug)]
pub struct Job {
    /// The task that made it. A scheduled one has none.
    pub task: Option<String>,
    pub cause: Cause,
    /// It has never been let go.
    pub is_held: bool,
    pub revision: String,
    pub retries: u32,
    pub failed_pods: u32,
    pub created_at: Option<Timestamp>,
    pub end: Option<JobEnd>,
}

#[derive(Clone, Debug)]
pub struct JobEnd {
    pub succeeded: bool,
    pub is_overdue: bool,
    pub at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct JobPod {
    pub job_uid: String,
    pub created_at: Option<Timestamp>,
    /// It waits at Towline's scheduling gate.
    pub is_gated: bool,
    pub main: Main,
    pub pod: Pod,
}

/// How far the container with the job's command has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Main {
    Waiting,
    Running,
    /// With the runtime's word for it, and its message if the program could not be started.
    Exited {
        code: i32,
        reason: String,
        message: Option<String>,
    },
}

impl Job {
    pub(super) fn project(metadata: &ObjectMeta, revision: String, retries: u32, status: &JobStatus) -> Self {
        let mut conditions = status.conditions.iter().flatten().filter(|condition| condition.status == "True");
        // `Failed` follows `FailureTarget` only when the pods have gone, which on a dead node may be never.
        let end =
            conditions.find(|it| matches!(&*it.type_, "Complete" | "Failed" | "FailureTarget")).map(|condition| {
                JobEnd {
                    succeeded: condition.type_ == "Complete",
                    is_overdue: condition.reason.as_deref() == Some("DeadlineExceeded"),
                    at: condition.last_transition_time.as_ref().and_then(timestamp),
                }
            });
        Self {
            task: annotation(metadata, labels::TASK).map(str::to_owned),
            cause: annotation(metadata, labels::CAUSE).and_then(|cause| cause.parse().ok()).unwrap_or(Cause::Schedule),
            is_held: annotation(metadata, labels::HELD).is_some(),
            revision,
            retries,
            failed_pods: count(status.failed),
            created_at: metadata.creation_timestamp.as_ref().and_then(timestamp),
            end,
        }
    }
}

impl JobPod {
    /// Whether its command runs, or is yet to.
    pub fn is_active(&self) -> bool {
        !self.pod.ended && !matches!(self.main, Main::Exited { .. })
    }

    pub(super) fn project(metadata: &ObjectMeta, status: &PodStatus, gates: &[&str], mut pod: Pod) -> Self {
        // Towline's own gate is no trouble, and the status names it until the pod has been scheduled.
        let is_stopped =
            condition(status, "PodScheduled").is_some_and(|it| it.reason.as_deref() == Some("SchedulingGated"));
        if is_stopped && gates.iter().all(|gate| *gate == labels::GATE) {
            pod.trouble = None;
        }
        let container = status.container_statuses.iter().flatten().find(|it| it.name == MAIN_CONTAINER);
        let state = container.and_then(|container| container.state.as_ref());
        let main = match state.map(|state| (&state.terminated, &state.running)) {
            Some((Some(end), _)) => {
                let reason = end.reason.clone().unwrap_or_default();
                let message = end.message.clone().filter(|_| reason == "StartError");
                Main::Exited { code: end.exit_code, reason, message }
            }
            Some((None, Some(_))) => Main::Running,
            _ => Main::Waiting,
        };
        Self {
            job_uid: label(metadata, labels::JOB_UID).unwrap_or_default().to_owned(),
            created_at: metadata.creation_timestamp.as_ref().and_then(timestamp),
            is_gated: gates.contains(&labels::GATE),
            main,
            pod,
        }
    }
}

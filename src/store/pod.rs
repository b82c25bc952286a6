//! What a pod's status says about its health.

use k8s_openapi::{
    api::core::v1::{ContainerState, ContainerStatus, PodCondition, PodStatus},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};

use super::{
    life::Life,
    object::parts::{label, non_empty},
};
use crate::model::labels;

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub revision: String,
    pub ready: bool,
    /// It lost its readiness after its containers had started, so it isn't merely starting.
    pub was_ready: bool,
    /// It will never run again.
    pub ended: bool,
    /// The node's reason for turning the pod away or evicting it.
    pub rejection: Option<String>,
    pub trouble: Option<Trouble>,
    pub life: Life,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    Unschedulable(String),
    ImagePull { image: String, message: String, malformed: bool },
    Config { container: String, message: String },
    Crash(Crash),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    pub container: String,
    pub exit_code: i64,
    pub out_of_memory: bool,
    /// Why it could not be started, or what it wrote to its termination log.
    pub message: Option<String>,
    /// It has been started again since.
    pub running: bool,
    /// It is down, and not for the first time.
    pub looping: bool,
}

impl Pod {
    pub fn is_down_after_a_crash(&self) -> bool {
        matches!(self.trouble, Some(Trouble::Crash(Crash { running: false, .. })))
    }

    pub fn project(metadata: &ObjectMeta, status: &PodStatus) -> Self {
        let ended = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
        let readiness = condition(status, "Ready");
        let readiness_changed = readiness.and_then(|ready| ready.last_transition_time.as_ref());
        let started = status.container_statuses.iter().flatten().filter_map(running_since).max();
        Self {
            revision: label(metadata, labels::REVISION).unwrap_or_default().to_owned(),
            ready: readiness.is_some_and(|ready| ready.status == "True"),
            was_ready: started.is_some() && readiness_changed > started,
            // A pod that is being deleted counts until it is gone, whatever its phase.
            ended: ended && metadata.deletion_timestamp.is_none(),
            rejection: if ended { non_empty(&status.message) } else { None },
            trouble: worst_trouble(status),
            life: Life::default(),
        }
    }
}

fn condition<'a>(status: &'a PodStatus, name: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == name)
}

fn running_since(container: &ContainerStatus) -> Option<&Time> {
    container.state.as_ref()?.running.as_ref()?.started_at.as_ref()
}

/// The first trouble, except that any other goes before a crash that has not become a loop.
fn worst_trouble(status: &PodStatus) -> Option<Trouble> {
    if let Some(scheduled) = condition(status, "PodScheduled")
        && scheduled.status == "False"
        && let Some(message) = non_empty(&scheduled.message)
    {
        return Some(Trouble::Unschedulable(message));
    }
    let of_init = status.init_container_statuses.iter().flatten().filter_map(|container| trouble(container, true));
    let of_others = status.container_statuses.iter().flatten().filter_map(|container| trouble(container, false));
    of_init.chain(of_others).min_by_key(|trouble| matches!(trouble, Trouble::Crash(Crash { looping: false, .. })))
}

fn trouble(container: &ContainerStatus, is_init: bool) -> Option<Trouble> {
    let unknown = ContainerState::default();
    let state = container.state.as_ref().unwrap_or(&unknown);
    let reason = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    let message = state.waiting.as_ref().and_then(|waiting| waiting.message.clone()).unwrap_or_default();
    match reason {
        Some("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull") => {
            let malformed = reason == Some("InvalidImageName");
            return Some(Trouble::ImagePull { image: container.image.clone(), message, malformed });
        }
        Some("CreateContainerConfigError" | "CreateContainerError") => {
            return Some(Trouble::Config { container: container.name.clone(), message });
        }
        _ => {}
    }
    let earlier_end = container.last_state.as_ref().and_then(|last| last.terminated.as_ref());
    let end = state.terminated.as_ref().or(earlier_end)?;
    if container.ready || (is_init && end.exit_code == 0) {
        return None;
    }
    let down = state.terminated.is_some() || matches!(reason, Some("CrashLoopBackOff" | "RunContainerError"));
    Some(Trouble::Crash(Crash {
        container: container.name.clone(),
        exit_code: end.exit_code.into(),
        out_of_memory: end.reason.as_deref() == Some("OOMKilled"),
        message: non_empty(&end.message),
        running: state.running.is_some(),
        looping: down && container.restart_count >= 1,
    }))
}

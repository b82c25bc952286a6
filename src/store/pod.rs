//! What a pod's status says about its health.

mod stage;
mod summary;

use k8s_openapi::{
    api::core::v1::{ContainerState, ContainerStatus, PodStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    jiff::Timestamp,
};

use super::{
    life::{Life, condition, running_since},
    object::parts::{label, non_empty},
};
use crate::model::{image::Digests, labels};

pub use self::{stage::Stage, summary::summarise};

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub revision: String,
    pub ready: bool,
    /// It lost its readiness after its containers had started, so it isn't merely starting.
    pub was_ready: bool,
    /// It will never run again.
    pub ended: bool,
    pub stage: Stage,
    pub loss: Option<Loss>,
    pub trouble: Option<Trouble>,
    /// The latest end of any of its containers, even of one that is ready again.
    pub last_crash: Option<Box<Crash>>,
    pub life: Life,
    pub builds: Digests,
}

/// Why Kubernetes has turned a pod away, or has taken it away, in its own words.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub reason: String,
    pub message: Option<String>,
}

impl Loss {
    /// Otherwise its reason is only the phase in which the pod has ended.
    pub fn is_explained(&self) -> bool {
        !matches!(&*self.reason, "Failed" | "Succeeded")
    }

    /// Whether the kubelet has evicted it for going past its own limit on storage, or that of an `emptyDir`.
    pub fn is_for_own_limit(&self) -> bool {
        let phrases = ["ephemeral local storage usage exceeds", "local ephemeral storage limit", "Usage of EmptyDir"];
        self.message.as_ref().is_some_and(|message| phrases.iter().any(|phrase| message.contains(phrase)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    Unschedulable(String),
    ImagePull(Obstacle),
    Config(Obstacle),
    /// Any other reason for which a container waits, such as a hook that fails.
    Other(Obstacle),
    Crash(Crash),
}

/// Why the kubelet can't start a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub container: String,
    pub image: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    pub container: String,
    pub is_init: bool,
    pub exit_code: i64,
    /// The runtime's word for it, such as `Error` or `StartError`.
    pub reason: String,
    /// When the run that has ended began, by the node's clock.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub out_of_memory: bool,
    /// Why it could not be started, or what it wrote to its termination log.
    pub message: Option<String>,
    /// It has been started again since.
    pub running: bool,
    /// It is down, and not for the first time.
    pub looping: bool,
}

impl Pod {
    /// Every pod with a new claim is unschedulable until that is bound, so this is only slow, and has its deadline.
    pub fn is_in_trouble(&self) -> bool {
        let awaits_claim = |reason: &str| reason.contains("unbound immediate PersistentVolumeClaims");
        self.trouble.as_ref().is_some_and(|it| !matches!(it, Trouble::Unschedulable(reason) if awaits_claim(reason)))
    }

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
            stage: Stage::of(status),
            loss: loss(status, ended, metadata.deletion_timestamp.is_some()),
            trouble: worst_trouble(status),
            last_crash: last_crash(status).map(Box::new),
            life: Life::default(),
            builds: Digests::new(),
        }
    }
}

/// A plain deletion gives no reason, and so is none.
fn loss(status: &PodStatus, has_ended: bool, is_deleted: bool) -> Option<Loss> {
    if !has_ended && !is_deleted {
        return None;
    }
    if let Some(reason) = non_empty(&status.reason) {
        return Some(Loss { reason, message: non_empty(&status.message) });
    }
    if let Some(disruption) = condition(status, "DisruptionTarget").filter(|disruption| disruption.status == "True") {
        let reason = non_empty(&disruption.reason).unwrap_or_else(|| disruption.type_.clone());
        return Some(Loss { reason, message: non_empty(&disruption.message) });
    }
    let phase = status.phase.clone().filter(|_| !is_deleted)?;
    Some(Loss { reason: phase, message: non_empty(&status.message) })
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
    let obstacle = || Obstacle {
        container: container.name.clone(),
        image: container.image.clone(),
        reason: reason.unwrap_or_default().to_owned(),
        message: state.waiting.as_ref().and_then(|waiting| waiting.message.clone()).unwrap_or_default(),
    };
    match reason {
        Some(
            "ErrImagePull"
            | "ImagePullBackOff"
            | "InvalidImageName"
            | "ErrImageNeverPull"
            | "ImageInspectError"
            | "RegistryUnavailable"
            | "SignatureValidationFailed",
        ) => return Some(Trouble::ImagePull(obstacle())),
        Some("CreateContainerConfigError" | "CreateContainerError") => return Some(Trouble::Config(obstacle())),
        _ => {}
    }
    match crash(container, is_init) {
        Some(crash) => (!container.ready).then_some(Trouble::Crash(crash)),
        None if matches!(reason, None | Some("ContainerCreating" | "PodInitializing")) => None,
        None => Some(Trouble::Other(obstacle())),
    }
}

fn last_crash(status: &PodStatus) -> Option<Crash> {
    let of_init = status.init_container_statuses.iter().flatten().filter_map(|container| crash(container, true));
    let of_others = status.container_statuses.iter().flatten().filter_map(|container| crash(container, false));
    of_init.chain(of_others).max_by_key(|crash| (!crash.running, crash.ended_at))
}

fn crash(container: &ContainerStatus, is_init: bool) -> Option<Crash> {
    let unknown = ContainerState::default();
    let state = container.state.as_ref().unwrap_or(&unknown);
    let reason = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    let earlier_end = container.last_state.as_ref().and_then(|last| last.terminated.as_ref());
    let end = state.terminated.as_ref().or(earlier_end)?;
    // An init container that is started again after a success is a sidecar, which must keep running.
    if is_init && end.exit_code == 0 && reason != Some("CrashLoopBackOff") {
        return None;
    }
    let down = state.terminated.is_some()
        || matches!(reason, Some("CrashLoopBackOff" | "RunContainerError" | "PostStartHookError"));
    Some(Crash {
        container: container.name.clone(),
        is_init,
        exit_code: end.exit_code.into(),
        reason: end.reason.clone().unwrap_or_default(),
        started_at: end.started_at.as_ref().map(|time| time.0),
        ended_at: end.finished_at.as_ref().map(|time| time.0),
        out_of_memory: end.reason.as_deref() == Some("OOMKilled"),
        message: non_empty(&end.message),
        running: state.running.is_some(),
        looping: down && container.restart_count >= 1,
    })
}

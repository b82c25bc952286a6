//! How far a pod has come on its way to being ready. That says which of its events still matter.

use k8s_openapi::{
    api::core::v1::{ContainerStatus, PodStatus},
    jiff::Timestamp,
};

use crate::store::{
    life::{condition, running_since},
    object::parts::non_empty,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stage {
    #[default]
    Unscheduled,
    /// It has a node, which has not reported on it yet.
    Assigned,
    /// The node sets up its volumes, its network or an image.
    Creating,
    /// That init container is running.
    Initializing(String),
    /// All of its containers have started, and this is the first that is not ready.
    Running { container: String, since: Option<Timestamp> },
    /// Its containers are ready, and a readiness gate says this.
    Gated(String),
    /// Its containers were ready when its node last reported.
    Up,
}

impl Stage {
    pub(super) fn of(status: &PodStatus) -> Self {
        let inits = status.init_container_statuses.as_deref().unwrap_or_default();
        let containers = status.container_statuses.as_deref().unwrap_or_default();
        if containers.is_empty() {
            let is_scheduled = condition(status, "PodScheduled").is_some_and(|scheduled| scheduled.status == "True");
            return if is_scheduled { Self::Assigned } else { Self::Unscheduled };
        }
        if condition(status, "Initialized").is_some_and(|initialized| initialized.status == "False") {
            // Sidecars that a webhook has put among them keep running, so the last one is the one that is awaited.
            let awaited = inits.iter().rfind(|init| is_running(init) && !init.ready);
            return awaited.map_or(Self::Creating, |init| Self::Initializing(init.name.clone()));
        }
        if !containers.iter().all(is_running) {
            return Self::Creating;
        }
        if let Some(unready) = containers.iter().chain(inits).find(|it| is_running(it) && !it.ready) {
            return Self::Running { container: unready.name.clone(), since: running_since(unready).map(|time| time.0) };
        }
        let gate = condition(status, "Ready").filter(|ready| ready.reason.as_deref() == Some("ReadinessGatesNotReady"));
        gate.and_then(|ready| non_empty(&ready.message)).map_or(Self::Up, Self::Gated)
    }

    /// Whether a container has yet to be started.
    pub fn is_before_start(&self) -> bool {
        matches!(self, Self::Unscheduled | Self::Assigned | Self::Creating | Self::Initializing(_))
    }
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

//! Where a pod runs, since when, and how often it has had to begin again. The times are its node's.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ContainerStatus, PodCondition, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use serde::Deserialize;

use super::object::parts::count;

#[derive(Clone, Debug, Default)]
pub struct Life {
    pub node: Option<String>,
    pub started: Option<Timestamp>,
    /// Since when it has been ready, with no restart.
    pub up_since: Option<Timestamp>,
    /// Of all of its containers together.
    pub restarts: u32,
}

/// All that is read of a pod's spec.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Placement {
    node_name: Option<String>,
}

impl Life {
    pub(super) fn project(placement: Placement, status: &PodStatus) -> Self {
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let last_start = containers().filter_map(running_since).max();
        let ready = condition(status, "Ready").filter(|ready| ready.status == "True");
        Self {
            node: placement.node_name,
            started: status.start_time.as_ref().and_then(timestamp),
            up_since: ready.and_then(|ready| ready.last_transition_time.as_ref().max(last_start)).and_then(timestamp),
            restarts: containers().map(|container| count(Some(container.restart_count))).fold(0, u32::saturating_add),
        }
    }
}

/// Converts from the version of jiff that k8s-openapi uses to ours.
pub(super) fn timestamp(time: &Time) -> Option<Timestamp> {
    Timestamp::from_second(time.0.as_second()).ok()
}

pub(super) fn condition<'a>(status: &'a PodStatus, name: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == name)
}

pub(super) fn running_since(container: &ContainerStatus) -> Option<&Time> {
    container.state.as_ref()?.running.as_ref()?.started_at.as_ref()
}

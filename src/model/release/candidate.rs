//! A release that has not proven itself yet, and what that means for the service's canary.

use serde::{Deserialize, Serialize};

/// Why a service's latest release is a candidate. The task that records the release says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Its pods are to replace the stable ones.
    Upgrade,
    /// It brings a canary or another weight, and leaves the stable pods alone.
    CanaryStep,
    /// The stable side is to get the canary's pod.
    Promotion,
    /// It brings the stable pods back. They have proven themselves before, so they need only take over.
    WayBack,
}

/// What is recorded while the latest release is a candidate. `Stable` is a release, or only its number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate<Stable> {
    pub purpose: Purpose,
    /// The release that it is to replace.
    pub stable: Stable,
}

/// How a service's canary stands. Handlers and the leader both go by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CanaryState {
    Absent,
    /// A task has seen its weight in force.
    Standing,
    /// It is in a release that no task has seen through. Unless that task is still at work, it must be aborted.
    Unproven,
    /// It is in the latest release no more, and keeps its share while the stable side gets its pod.
    BeingPromoted,
    /// It is in the latest release no more, and its removal has not finished.
    LeftOver,
}

impl CanaryState {
    pub fn of(purpose: Option<Purpose>, is_in_latest_release: bool, is_in_cluster: bool) -> Self {
        match purpose {
            None if is_in_latest_release => Self::Standing,
            Some(_) if is_in_latest_release => Self::Unproven,
            Some(Purpose::Promotion) if is_in_cluster => Self::BeingPromoted,
            _ if is_in_cluster => Self::LeftOver,
            _ => Self::Absent,
        }
    }
}

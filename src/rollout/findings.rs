//! What a program has found out about its service.

use serde::{Deserialize, Serialize};

use crate::model::release::{Withdrawn, Write};

/// They are committed when the program ends, however it does, and whether or not its task goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// `None` if it wrote nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes: Option<Vec<Write>>,
    /// A release whose pods it saw ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_release: Option<i32>,
    /// The latest release is no candidate any more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stable: bool,
    /// The only domains that the service still serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domains: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub names_are_free: bool,
    /// What counts as rolled back from now on, if that changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<Vec<Withdrawn>>,
    /// The task was superseded in a way that holds back no other member of its group.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lets_dependants_go: bool,
}

impl Findings {
    /// Parts the writes, which are true whatever follows, from what holds only if the change stays.
    pub(super) fn split(mut self) -> (Self, Self) {
        (Self { writes: self.writes.take(), ..Self::default() }, self)
    }
}

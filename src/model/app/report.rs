//! An app's state and history, as the command line and the dashboard show them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{mark, report::Time};

/// A row of `towline.app_releases`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppRelease {
    pub number: i32,
    pub task_id: String,
    pub cause: String,
    pub restores: Option<i32>,
    pub good: bool,
    /// What it was to ship, in words.
    pub builds: Vec<String>,
    pub created_at: Time,
    /// Absent while it is under way.
    pub ended_at: Option<Time>,
    pub members: Vec<MemberRelease>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberRelease {
    pub service_id: String,
    pub release: i32,
    pub image: Option<String>,
    pub version: Option<String>,
    pub digest: Option<String>,
    /// How it differs from the service's release before, if the app's release has made it.
    pub changes: Option<String>,
}

/// How far one of a group's apps has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AppProgress {
    pub tenant_id: String,
    pub app: String,
    /// The app's release, once that has a number.
    pub release: Option<i32>,
    /// Those that it has entered, in words.
    pub phases: Vec<String>,
}

impl AppRelease {
    /// Of a release that isn't good, only what was tried.
    pub fn images(&self) -> String {
        if !self.good {
            return self.builds.join(" and ");
        }
        let image = |it: &MemberRelease| Some(mark::image_and_version(Some(it.image.as_ref()?), it.version.as_deref()));
        Vec::from_iter(BTreeSet::from_iter(self.members.iter().filter_map(image))).join(" and ")
    }

    pub fn changes(&self) -> Option<String> {
        let changes = self.members.iter().filter_map(|it| Some(format!("{}: {}", it.service_id, it.changes.as_ref()?)));
        Some(Vec::from_iter(changes).join("; ")).filter(|changes| !changes.is_empty())
    }

    /// Whether it is good, and has made that release of the member.
    pub fn has_made(&self, service: &str, release: i32) -> bool {
        let is_meant = |it: &MemberRelease| it.service_id == service && it.release == release;
        self.good && self.members.iter().any(|member| is_meant(member) && member.changes.is_some())
    }

    pub fn origin(&self) -> String {
        match self.restores {
            Some(number) => format!("{} to {number}", self.cause),
            None => self.cause.clone(),
        }
    }
}

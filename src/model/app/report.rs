//! An app's state and history, as the command line shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::report::Time;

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
    pub fn origin(&self) -> String {
        match self.restores {
            Some(number) => format!("{} to {number}", self.cause),
            None => self.cause.clone(),
        }
    }
}

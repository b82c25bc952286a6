//! The commands that go with a release's pod, as they are written. They are expanded each time that they run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{definition::Service, quantity::PositiveSeconds, run::DEFAULT_RELEASE_TIMEOUT_SECONDS};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commands {
    /// The release command that has run for this pod.
    #[serde(skip_serializing_if = "is_default")]
    pub release: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub check: Option<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub command: Vec<String>,
    pub expand: Option<bool>,
    pub timeout_seconds: Option<PositiveSeconds>,
}

impl Commands {
    pub fn of(service: &Service) -> Self {
        let check = (!service.check_command.is_empty()).then(|| Check {
            command: service.check_command.clone(),
            expand: service.expand,
            timeout_seconds: service.release_timeout_seconds,
        });
        Self { release: service.release_command.clone(), check }
    }

    pub fn check_command(&self) -> Option<&[String]> {
        self.check.as_ref().map(|check| &check.command[..])
    }

    /// How long either may run, given the service's `release_timeout_seconds`.
    pub fn timeout(own: Option<PositiveSeconds>) -> Duration {
        Duration::from_secs(own.map_or(DEFAULT_RELEASE_TIMEOUT_SECONDS, |own| own.get()).into())
    }
}

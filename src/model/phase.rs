//! One word for how far a running task has come. `towline.task_status` adds those of a task that is not running.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    #[default]
    Preparing,
    /// For other services.
    Waiting,
    Migrating,
    /// A command or a job.
    Running,
    Applying,
    Canary,
    Checking,
    Settling,
    Reverting,
    Removing,
}

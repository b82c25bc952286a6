//! The released versions, which `scripts/test` has unpacked and built.

use std::path::PathBuf;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Released {
    /// Version 0.1.0.
    Schema7,
    /// Version 0.2.0.
    Schema47,
}

impl Released {
    pub fn file(self, name: &str) -> PathBuf {
        let commit = match self {
            Self::Schema7 => "9bd53a4",
            Self::Schema47 => "ccd3936",
        };
        PathBuf::from(stack_setting("TOWLINE_RELEASED")).join(commit).join(name)
    }
}

impl World {
    /// Migrated by a released version, which is also its program.
    pub async fn released(version: Released) -> Self {
        Self::without_queues(&version.file("towline")).await.migrated().await
    }

    /// From here on, commands and new workers are of the current version.
    pub fn install_current(&mut self) {
        self.program = CURRENT_PROGRAM.into();
    }
}

//! Compares the definition with the one that a task was queued for.
//!
//! A task that has kept its definition has passed these checks, and its snapshot has no mark.

use super::{
    facts::{Need, Result, Undecided},
    input::Input,
};
use crate::{
    controller::Decision,
    model::outcome::{Code, Outcome},
    rollout::Findings,
};

impl Input<'_> {
    /// How the image or the version has changed since the task was queued, if either has.
    pub(in crate::handlers) fn other_build_in_sql(&self) -> Option<String> {
        let (then, now) = self.queued_for.zip(self.service.mark.as_ref())?;
        let words = || format!("the task was queued for {}, but SQL has {}", then.describe(), now.describe());
        (!then.names_the_same_as(now)).then(words)
    }

    /// The end of a task that must not ship the definition as it is now. `None` if it may.
    pub(in crate::handlers) fn end_if_redefined(&self) -> Result<Option<Decision>> {
        if self.queued_for.zip(self.service.mark.as_ref()).is_none_or(|(then, now)| then == now) {
            return Ok(None);
        }
        let later = Need::LaterUpgrade.met_by(&self.facts.later_upgrade)?;
        if later.is_unsettled {
            return Err(Undecided::Early("waiting for a task behind it to get its place in line".into()));
        }
        if let Some(upgrade) = later.task.as_ref().filter(|_| !self.is_dry_run) {
            let message = format!("the definition has changed since it was queued, and {upgrade} stands behind it");
            let findings = Findings { lets_dependants_go: true, ..Findings::default() };
            return Ok(Some(Decision::End(Outcome::superseded(message), findings)));
        }
        Ok(self.other_build_in_sql().map(|mismatch| Outcome::failed(Code::VersionMismatch, mismatch).into()))
    }
}

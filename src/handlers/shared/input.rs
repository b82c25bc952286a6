//! What a handler decides from, and the drafts and proposals that handlers share.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    facts::{Facts, Need},
    risks,
};
use crate::{
    compose::{Draft, variables},
    controller::{
        Decision, Situation,
        change::{self, Proposal, Source},
        stop,
    },
    db::snapshot::Snapshot,
    handlers::{Result, canary},
    model::{definition::Definition, keyring::Opener, outcome::Outcome, release::Release, text},
    render::RenderSettings,
    rollout::{Goal, Reach, Selection, Sequel},
    store::{Owner, View},
};

pub struct Input<'a> {
    pub task_id: &'a str,
    /// The task is a member of a group.
    pub is_member: bool,
    /// What the task's program before has left for it to do.
    pub sequel: Option<&'a Sequel>,
    /// Empty for a task that has no service.
    pub service: &'a Snapshot,
    pub view: &'a View,
    pub settings: &'a RenderSettings,
    pub now: Timestamp,
    pub facts: &'a Facts,
}

impl<'a> Input<'a> {
    pub fn situation(&self) -> Situation<'a> {
        let stable = self.service.stable.as_ref();
        Situation { state: self.service.state(), stable, view: self.view, settings: self.settings, now: self.now }
    }

    pub(in crate::handlers) fn base(&self) -> Option<&'a Release> {
        self.situation().base().map(|base| &base.release)
    }

    pub(in crate::handlers) fn definition(&self) -> Result<Arc<Definition>> {
        Ok(self.service.definition()?)
    }

    /// The next release of a task that takes a part of the definition, so far the same as its base.
    pub(in crate::handlers) fn draft<'d>(&'d self, definition: &'d Definition) -> Draft<'d> {
        Draft::new(definition, self.base(), self.settings, &self.service.salt)
    }

    /// For a draft that has taken the network, and whose rules are to be served.
    pub(in crate::handlers) fn take_entrance(&self, draft: &mut Draft) -> Result<()> {
        if draft.release.network.http_rules.is_empty() {
            return Ok(());
        }
        let serving = if self.service.state().open { self.base().map(|base| &base.network) } else { None };
        draft.judge_certificates(serving, self.now)?;
        let is_new = serving.is_none_or(|serving| serving.http_rules != draft.release.network.http_rules);
        let need = Need::Entrance { of: Box::new(draft.release.outline()), is_new };
        let entrance = need.met_by(&self.facts.entrance)?.as_ref().map_err(Outcome::clone)?;
        Ok(draft.take_entrance(entrance)?)
    }

    pub(in crate::handlers) fn take_budget(&self, draft: &mut Draft) -> Result<()> {
        let namespace = draft.release.identity.namespace.to_string();
        let obstacle = match draft.pods_that_want_a_budget() {
            Some(pod_labels) => Need::BudgetObstacle { namespace, pod_labels }.met_by(&self.facts.budget_obstacle)?,
            None => &None,
        };
        draft.take_budget(obstacle.as_deref());
        Ok(())
    }

    pub(in crate::handlers) fn change(&self, mut proposal: Proposal) -> Result {
        proposal.notes.extend(risks::notes(self, &proposal)?);
        let first = canary::make_way(self, &proposal);
        match change::decide(proposal, &self.situation()) {
            // No canary is aborted for a change that is then refused.
            Decision::End(refusal, _) if !refusal.state.is_good() => Err(refusal.into()),
            decision => Ok(first.unwrap_or(decision)),
        }
    }

    /// Closes the service, unless it is closed and a live list shows nothing left.
    pub(in crate::handlers) fn close(&self, success: Outcome, notes: Vec<String>) -> Result {
        let state = self.service.state();
        let closed = state.current.clone().map(|latest| Goal::recorded(latest, false, self.settings));
        if !state.open {
            let owner = self.service.namespace.as_ref().map(|namespace| Owner::new(namespace, &self.service.id));
            let unwanted = Selection::unwanted(owner.as_ref(), closed.as_ref());
            if !*Need::Leftovers(unwanted).met_by(&self.facts.has_leftovers)? {
                return Ok(Decision::from(Outcome::skipped("the service is already closed").noting(notes)));
            }
        }
        Ok(stop::decide(closed, success.noting(notes)))
    }

    /// A note on the running dependants that don't have what the service now exports.
    pub(in crate::handlers) fn outdated_dependants(&self, definition: &Definition) -> Option<String> {
        if self.service.dependants.is_empty() {
            return None;
        }
        let opener = Opener::Keys { keys: &self.settings.keys, tenant: &definition.tenant.id };
        let exports = variables::exports(&definition.service, opener).ok()?;
        let digest =
            if exports.is_empty() { None } else { Some(variables::exports_digest(&exports, &self.service.salt)) };
        let dependants = self.service.dependants.iter();
        let outdated = Vec::from_iter(dependants.filter(|(_, imported)| **imported != digest).map(|(id, _)| id));
        if outdated.is_empty() {
            return None;
        }
        Some(format!("out of date until they are upgraded: {}", text::list(outdated)))
    }
}

/// Proposes a release that builds on the base to an open service, and to wait until it is ready.
pub(in crate::handlers) fn propose(
    release: Release,
    reach: Reach,
    success: impl Into<String>,
    notes: Vec<String>,
) -> Proposal {
    let success = Outcome::succeeded(success);
    Proposal {
        release,
        source: Source::Base,
        open: true,
        reach,
        await_ready: true,
        aborts_canary: false,
        success,
        notes,
    }
}

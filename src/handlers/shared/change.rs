//! Hands a proposal to its controller, after whatever must come first.

use super::{
    facts::{Need, Result},
    input::Input,
    risks,
};
use crate::{
    controller::{
        Decision, Situation, canary,
        change::{self, Proposal, Source},
        stop,
    },
    model::{
        outcome::Outcome,
        release::{CanaryState, Release},
        single_writer,
    },
    rollout::{Goal, Reach, Selection, Sequel},
    store::Owner,
};

impl Input<'_> {
    pub(in crate::handlers) fn change(&self, mut proposal: Proposal) -> Result {
        self.require_own_namespace_for(&proposal.release)?;
        self.choose_strategy(&mut proposal.release);
        self.settle_with_siblings(&mut proposal)?;
        self.require_room_for(&proposal)?;
        proposal.notes.extend(risks::notes(self, &proposal)?);
        let situation = self.situation();
        let first = make_way(&proposal, &situation).filter(|_| !self.is_dry_run);
        match change::decide(proposal, &situation) {
            // No canary is aborted for a change that is then refused.
            Decision::End(refusal, _) if !refusal.state.is_good() => Err(refusal.into()),
            decision => Ok(first.unwrap_or(decision)),
        }
    }

    /// Where the definition names none, the strategy is chosen whenever pods are replaced, by whichever task.
    fn choose_strategy(&self, release: &mut Release) {
        let replaces_pods = self.service.state().release().and_then(Release::revision) != release.revision();
        let strategy = single_writer::default_strategy(release);
        if let Some(pod) = release.pod.as_mut().filter(|_| replaces_pods && self.service.leaves_strategy_open) {
            pod.spec.strategy = strategy;
        }
    }

    /// Removes what a closed service has and shouldn't, unless a live list shows nothing.
    pub(in crate::handlers) fn close(&self, success: Outcome, facts: Vec<String>) -> Result {
        let state = self.service.state();
        let closed = state.current.clone().map(|latest| Goal::recorded(latest, false, self.settings));
        let owner = self.service.namespace.as_ref().map(|namespace| Owner::new(namespace, &self.service.id));
        let unwanted = Selection::unwanted(owner.as_ref(), closed.as_ref());
        // A task records its service before it writes, so no write of one without a record can be on its way.
        let was_never_started = !self.service.has_state() && self.view.0.is_empty();
        if was_never_started || !state.open && !*Need::Leftovers(unwanted).met_by(&self.facts.has_leftovers)? {
            return Ok(Decision::from(Outcome::skipped("the service is already closed").and(facts)));
        }
        Ok(stop::decide(closed, success.and(facts)))
    }
}

/// Proposes a release that has a canary's pod. That came from the definition, and so it replaces even a candidate
/// that was left behind.
pub fn promotion(promoted: Release, success: impl Into<String>) -> Proposal {
    Proposal { source: Source::Definition, ..Proposal::new(promoted, Reach::Promotion, success, Vec::new()) }
}

/// What must come before a change, if anything. Only what leaves the stable pods alone leaves a canary standing.
fn make_way(proposal: &Proposal, situation: &Situation) -> Option<Decision> {
    let latest = situation.open_release().filter(|_| proposal.reach != Reach::Promotion)?;
    let base = situation.base()?;
    // No abort can store a release whose key is lost. The change replaces it, and the leader removes what is left.
    if base.release.sealed.is_some() && proposal.release.sealed.is_none() {
        return None;
    }
    let ships_pod_of =
        |source, release: &Release| proposal.source == source && proposal.release.revision() == release.revision();
    let must_abort = match situation.canary() {
        CanaryState::BeingPromoted if ships_pod_of(Source::Definition, latest) => {
            let first = promotion(latest.clone(), "a promotion was finished first");
            return Some(change::decide(Proposal { sequel: Some(Sequel::OwnChange), ..first }, situation));
        }
        CanaryState::Unproven => true,
        _ if base.release.canary.is_some() => !ships_pod_of(Source::Base, &base.release),
        CanaryState::BeingPromoted | CanaryState::LeftOver => true,
        CanaryState::Absent | CanaryState::Standing => false,
    };
    let success = Outcome::succeeded("the canary was aborted first");
    let abort = must_abort.then(|| canary::abort(base, success, Some(Sequel::OwnChange), situation))?;
    Some(if proposal.source == Source::Definition { abort.withdrawing_nothing() } else { abort })
}

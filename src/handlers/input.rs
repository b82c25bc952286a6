//! What a handler decides from, and the guards and drafts that handlers share.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Facts, Need, Result, canary, risks};
use crate::{
    controller::{
        Decision, Situation,
        change::{self, Proposal, Source},
        stop,
    },
    db::snapshot::Snapshot,
    model::{
        definition::{Definition, Mistake},
        keyring::Opener,
        name::Id,
        outcome::{Code, Outcome},
        release::Release,
        text,
    },
    render::{RenderSettings, compose::Draft, variables},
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

    pub(super) fn base(&self) -> Option<&'a Release> {
        self.situation().base().map(|base| &base.release)
    }

    pub(super) fn wrong_tenant(&self, named: &str) -> Outcome {
        Outcome::rejected(Code::WrongTenant, format!("service {} does not belong to tenant {named}", self.service.id))
    }

    /// The guard of tasks that act only on an open service.
    pub(super) fn require_open(&self) -> Result<()> {
        if self.service.state().open {
            Ok(())
        } else if self.service.exists() {
            Err(Outcome::skipped("the service is closed").into())
        } else {
            Err(self.service.not_found().into())
        }
    }

    /// The guard of tasks that act only on running pods. Returns the release to build on.
    pub(super) fn require_pods(&self) -> Result<&'a Release> {
        self.require_open()?;
        let base = self.base().filter(|base| base.pod.is_some());
        Ok(base.ok_or_else(|| Outcome::skipped("a third-party service has no pods"))?)
    }

    /// The guard of tasks that change the number of pods.
    pub(super) fn require_replicas(&self) -> Result<()> {
        if self.require_pods()?.is_job() { Err(Outcome::skipped("a job has no replicas").into()) } else { Ok(()) }
    }

    /// The guard of a task that has an `if_version`.
    pub(super) fn require_version(&self, wanted: Option<&str>) -> Result<()> {
        let Some(wanted) = wanted else { return Ok(()) };
        let definition = self.definition()?;
        let found = match definition.service.version.as_deref() {
            Some(version) if version == wanted => return Ok(()),
            Some(version) => text::clip(version, 80),
            None => "none".into(),
        };
        let message = format!("the task is for version {}, but SQL has {found}", text::clip(wanted, 80));
        Err(Outcome::failed(Code::VersionMismatch, message).into())
    }

    /// The guard of a tenant's own tasks. Returns its namespace.
    pub(super) fn require_tenant(&self, tenant: &Id) -> Result<&'a str> {
        let namespace = Need::Namespace(tenant.clone()).met_by(&self.facts.namespace)?.as_deref();
        Ok(namespace.ok_or_else(|| Outcome::failed(Code::TenantNotFound, format!("no tenant has the id {tenant}")))?)
    }

    /// The guard of tasks that take a third-party service's endpoints.
    pub(super) fn require_own_endpoints(&self, release: &Release) -> Result<()> {
        let addresses = Vec::from_iter(release.network.endpoints.iter().map(|endpoint| endpoint.address.to_string()));
        if addresses.is_empty() {
            return Ok(());
        }
        let need = Need::IsolatedAddresses { tenant: release.identity.tenant_id.clone(), addresses };
        match &need.met_by(&self.facts.isolated_addresses)?[..] {
            [] => Ok(()),
            refused => {
                let reason =
                    format!("these are in the namespace of another tenant, which is isolated: {}", text::list(refused));
                Err(Outcome::from(Mistake::new("endpoints", reason)).into())
            }
        }
    }

    pub(super) fn definition(&self) -> Result<Arc<Definition>> {
        Ok(self.service.definition()?)
    }

    /// The next release of a task that takes a part of the definition, so far the same as its base.
    pub(super) fn draft<'d>(&'d self, definition: &'d Definition) -> Draft<'d> {
        Draft::new(definition, self.base(), self.settings, &self.service.salt)
    }

    /// For a draft that has taken the network, and whose rules are to be served.
    pub(super) fn take_entrance(&self, draft: &mut Draft) -> Result<()> {
        if draft.release.network.http_rules.is_empty() {
            return Ok(());
        }
        let serving = self.base().filter(|_| self.service.state().open).map(|base| &base.network);
        draft.judge_certificates(serving, self.now)?;
        let is_new = serving.is_none_or(|serving| serving.http_rules != draft.release.network.http_rules);
        let need = Need::Entrance { of: Box::new(draft.release.outline()), is_new };
        Ok(draft.take_entrance(need.met_by(&self.facts.entrance)?.as_ref().map_err(Outcome::clone)?)?)
    }

    pub(super) fn take_budget(&self, draft: &mut Draft) -> Result<()> {
        let namespace = draft.release.identity.namespace.to_string();
        let obstacle = match draft.pods_that_want_a_budget() {
            Some(pod_labels) => Need::BudgetObstacle { namespace, pod_labels }.met_by(&self.facts.budget_obstacle)?,
            None => &None,
        };
        draft.take_budget(obstacle.as_deref());
        Ok(())
    }

    pub(super) fn change(&self, mut proposal: Proposal) -> Result {
        proposal.notes.extend(risks::notes(self, &proposal)?);
        let first = canary::make_way(self, &proposal);
        match change::decide(proposal, &self.situation()) {
            // No canary is aborted for a change that is then refused.
            Decision::End(refusal, _) if !refusal.state.is_good() => Err(refusal.into()),
            decision => Ok(first.unwrap_or(decision)),
        }
    }

    /// Closes the service, unless it is closed and a live list shows nothing left.
    pub(super) fn close(&self, success: Outcome, notes: Vec<String>) -> Result {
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
    pub(super) fn outdated_dependants(&self, definition: &Definition) -> Option<String> {
        if self.service.dependants.is_empty() {
            return None;
        }
        let opener = Opener::Keys { keys: &self.settings.keys, tenant: &definition.tenant.id };
        let exports = Some(variables::exports(&definition.service, opener).ok()?).filter(|exports| !exports.is_empty());
        let digest = exports.map(|exports| variables::exports_digest(&exports, &self.service.salt));
        let dependants = self.service.dependants.iter();
        let outdated = Vec::from_iter(dependants.filter(|(_, imported)| **imported != digest).map(|(id, _)| id));
        if outdated.is_empty() {
            return None;
        }
        Some(format!("out of date until they are upgraded: {}", text::list(outdated)))
    }
}

/// Proposes a release that builds on the base to an open service, and to wait until it is ready.
pub(super) fn propose(release: Release, reach: Reach, success: impl Into<String>, notes: Vec<String>) -> Proposal {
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

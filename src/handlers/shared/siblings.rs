//! Keeps a service's rules in step with those of the tenant's other services on the same domains.

use std::collections::BTreeSet;

use super::{
    facts::{Need, Result},
    input::Input,
};
use crate::{
    controller::change::Proposal,
    model::{gateway::MOST_PARENTS, release::Release, siblings::Siblings, text},
    render,
    rollout::{Reach, Takings},
};

impl<'a> Input<'a> {
    /// Takes nothing from the definition, which may hold changes that wait for an upgrade.
    pub(in crate::handlers) fn follow_siblings(&self) -> Result {
        self.require_open()?;
        let mut release = self.base().ok_or_else(|| self.service.not_found())?.clone();
        let siblings = self.siblings(&release)?;
        for (domain, attachment) in release.network.gateway.iter_mut().flat_map(|gateway| &mut gateway.domains) {
            let sharers = siblings.and_then(|siblings| siblings.sharers.get(domain)).into_iter().flatten();
            attachment.sharers = sharers.take(MOST_PARENTS).cloned().collect();
        }
        let proposal = Proposal::new(release, Reach::Routes, "routes fitted to its siblings'", Vec::new());
        self.change(Proposal { await_ready: false, ..proposal })
    }

    /// Leaves out the rules that have moved to a sibling, and has the proposal take over those that came from one.
    pub(super) fn settle_with_siblings(&self, proposal: &mut Proposal) -> Result<()> {
        if !proposal.open || !matches!(proposal.reach, Reach::Everything | Reach::Routes) {
            return Ok(());
        }
        let Some(siblings) = self.siblings(&proposal.release)? else { return Ok(()) };
        let Release { identity, network, .. } = &mut proposal.release;

        let ceded = network.http_rules.iter().filter_map(|rule| Some((rule, siblings.successor(rule)?)));
        let ceded = Vec::from_iter(ceded.map(|(rule, to)| format!("{}{} to {to}", rule.domain, rule.path)));
        if !ceded.is_empty() {
            proposal.notes.push(format!("no longer served here, because it has moved: {}", text::list(ceded)));
            network.retain_http_rules(|rule| siblings.successor(rule).is_none());
        }

        let before = self.situation().open_release().map(|release| &release.network);
        let mut takings = Takings::default();
        takings.followers.extend(siblings.outdated_by(&identity.service_id, before, network).into_iter().cloned());
        let mut taken = Vec::new();
        for (sibling, place) in siblings.predecessors(network) {
            let id = &sibling.identity.service_id;
            takings.followers.insert(id.clone());
            takings.routes.extend(render::route_keys(&sibling.identity, &place.domain, &place.path));
            taken.push(format!("{}{} from {id}", place.domain, place.path));
        }
        if !taken.is_empty() {
            proposal.success = proposal.success.clone().and([format!("took over {}", text::list(taken))]);
        }
        proposal.takings = takings;
        Ok(())
    }

    /// Those on the domains that the service has, or is to have. `None` if there are no such domains.
    fn siblings(&self, next: &Release) -> Result<Option<&'a Siblings>> {
        let releases = self.situation().open_release().into_iter().chain([next]);
        let rules = releases.flat_map(|release| &release.network.http_rules);
        let domains = Vec::from_iter(BTreeSet::from_iter(rules.map(|rule| rule.domain.to_string())));
        if domains.is_empty() {
            return Ok(None);
        }
        Need::Siblings { of: Box::new(next.identity.clone()), domains }.met_by(&self.facts.siblings).map(Some)
    }
}

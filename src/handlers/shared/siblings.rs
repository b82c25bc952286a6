//! Keeps a service's rules in step with those of the tenant's other services on the same domains.

use std::collections::BTreeSet;

use super::{
    facts::{Need, Result},
    input::Input,
};
use crate::{
    controller::change::{Proposal, Source},
    model::{
        gateway::MOST_PARENTS,
        outcome::{Code, Outcome},
        release::{HttpRule, Release},
        siblings::Siblings,
        text,
    },
    render,
    rollout::{Reach, Sequel, plan},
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
        self.change(Proposal { await_ready: false, follows_siblings: true, ..proposal })
    }

    /// A rule changes hands only between pods that serve. So its old owner keeps it until the new one deletes its
    /// route, and the new one writes no route before its pods have proven themselves.
    pub(super) fn settle_with_siblings(&self, proposal: &mut Proposal) -> Result<()> {
        if !proposal.open || !matches!(proposal.reach, Reach::Everything | Reach::Routes) {
            return Ok(());
        }
        let Some(siblings) = self.siblings(&proposal.release)? else { return Ok(()) };
        let kept = if proposal.follows_siblings { Vec::new() } else { self.keep_until_taken(proposal, siblings) };
        leave_out_moved_rules(proposal, siblings, &kept);
        self.take_only_with_pods(proposal, siblings)?;

        let Release { identity, network, .. } = &proposal.release;
        let before = self.situation().open_release().map(|release| &release.network);
        let takings = &mut proposal.takings;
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
        Ok(())
    }

    /// Puts back the rules that SQL has given to a sibling, which has yet to delete their routes. Returns them.
    fn keep_until_taken(&self, proposal: &mut Proposal, siblings: &Siblings) -> Vec<&'a HttpRule> {
        let Some(Release { network: before, .. }) = self.situation().open_release() else { return Vec::new() };
        let Release { identity, network, .. } = &mut proposal.release;
        let (mut kept, mut words) = (Vec::new(), Vec::new());
        for rule in &before.http_rules {
            let Some(heir) = siblings.heir(rule) else { continue };
            let keys = render::route_keys(identity, &rule.domain, &rule.path);
            let is_served = keys.iter().any(|key| self.view.get(key).is_some_and(|route| !route.terminating));
            let has_port = rule.target(&network.ports).is_some_and(|port| port.outer);
            if !is_served || !has_port {
                continue;
            }
            if !network.http_rules.contains(rule) {
                network.keep_http_rule(rule, before);
            }
            // A sibling that has released the rule may have been cut short before it deleted the route.
            proposal.takings.followers.extend(siblings.successor(rule).cloned());
            words.push(format!("{} until {heir} takes it over", place(rule)));
            kept.push(rule);
        }
        if !words.is_empty() {
            proposal.notes.push(format!("still served here: {}", text::list(words)));
        }
        kept
    }

    /// Leaves a sibling's rules for a program of their own if this one brings up pods, and refuses them if no pod is
    /// ready to serve them.
    fn take_only_with_pods(&self, proposal: &mut Proposal, siblings: &Siblings) -> Result<()> {
        let situation = self.situation();
        let latest = situation.open_release();
        let own_rules = latest.map(|latest| &latest.network.http_rules[..]).unwrap_or_default();
        let mut coming = siblings.predecessors(&proposal.release.network);
        coming.retain(|(_, place)| !own_rules.iter().any(|rule| place.is_that_of(rule)));
        let Some((sibling, first)) = coming.first() else { return Ok(()) };

        let release = &proposal.release;
        let is_judged_alike = |latest: &Release| {
            latest.revision() == release.revision() && latest.commands.check == release.commands.check
        };
        let has_its_pods = latest.is_some_and(is_judged_alike)
            && situation.latest_is_ready()
            && situation.latest_is_good()
            && !situation.has_unproven_pods();
        let has_ready_pod = self.view.pods().any(|(object, pod)| pod.ready && !object.terminating);
        if proposal.source == Source::Definition && !has_its_pods && !self.is_dry_run {
            proposal.release.network.retain_http_rules(|rule| !coming.iter().any(|(_, place)| place.is_that_of(rule)));
            proposal.sequel = Some(Sequel::RulesOfSiblings);
        } else if release.pod.is_some() && plan::count(release, self.view) == 0 {
            proposal.notes.push(format!("nothing answers at {}{} while it has no replicas", first.domain, first.path));
        } else if release.pod.is_some() && proposal.reach == Reach::Routes && !has_ready_pod {
            let message = format!(
                "{}{} stays with {}, because no pod is ready to take it over",
                first.domain, first.path, sibling.identity.service_id
            );
            return Err(Outcome::failed(Code::NotReady, message).into());
        }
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

fn place(rule: &HttpRule) -> String {
    format!("{}{}", rule.domain, rule.path)
}

/// A release that comes back may have rules that a sibling serves by now.
fn leave_out_moved_rules(proposal: &mut Proposal, siblings: &Siblings, kept: &[&HttpRule]) {
    let network = &mut proposal.release.network;
    let successor = |rule: &HttpRule| siblings.successor(rule).filter(|_| !kept.contains(&rule));
    let moved = network.http_rules.iter().filter_map(|rule| Some((rule, successor(rule)?)));
    let moved = Vec::from_iter(moved.map(|(rule, to)| format!("{} to {to}", place(rule))));
    if !moved.is_empty() {
        proposal.notes.push(format!("no longer served here, because it has moved: {}", text::list(moved)));
        network.retain_http_rules(|rule| successor(rule).is_none());
    }
}

//! Puts a pod beside the stable one: for a `canary` task, and for each of an upgrade's canary steps.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    change::promotion,
    facts::{Need, Result},
    input::Input,
};
use crate::{
    controller::{
        canary::{self, Then},
        change::{self, Proposal},
    },
    model::{
        definition::CanaryStep,
        outcome::{Code, Outcome},
        release::{Canary, Numbered, Release},
        single_writer, text,
    },
    render::volumes::claims,
    rollout::{Reach, Sequel, census, volumes},
};

pub fn refusal(reason: &str) -> Outcome {
    Outcome::failed(Code::CanaryRefused, reason)
}

/// Puts the pod of a proposal beside the stable one.
pub fn propose_beside(input: &Input, proposal: Proposal, weight: u32, then: Then) -> Result {
    let situation = input.situation();
    let base = situation.base().ok_or_else(|| input.service.not_found())?;
    let Proposal { release: candidate, mut notes, .. } = proposal;
    if candidate.revision() == base.release.revision() {
        return Err(Outcome::skipped("the definition has the stable pod, so there is nothing to try").into());
    }
    check_fit(&candidate, &base.release, input)?;
    let further = match &then {
        Then::Hold(_, further) => Some(&further[..]),
        Then::End => None,
    };
    input.require_room_for_canary(&base.release, &candidate, weight, further)?;
    if situation.takeover().is_some() {
        let done = "an earlier change was put in order first";
        let in_order = Proposal::new(base.release.clone(), Reach::Everything, done, Vec::new());
        return input.change(Proposal { sequel: Some(Sequel::OwnChange), ..in_order });
    }
    notes.extend(single_writer::warning_on_release(&candidate, input.service.leaves_strategy_open));

    let standing = base.release.canary.as_ref();
    let same = standing.filter(|canary| Some(&*canary.pod.revision) == candidate.revision());
    // A canary that stays as it is needs no new budget, unless it has requests to lose.
    let unchanged = same.filter(|canary| canary.weight == weight && !base.release.canary_serves_alone());
    let has_budget = match unchanged {
        Some(canary) => canary.has_budget,
        None => may_have_budget(input, &base.release)?,
    };
    let Release { pod, plugin_configs, configs, version, timeout_seconds, settle_seconds, fail_fast, commands, .. } =
        candidate;
    let canary = Canary {
        pod: pod.ok_or_else(|| refusal("the definition has no pod"))?,
        plugin_configs,
        configs,
        version,
        timeout_seconds,
        settle_seconds,
        fail_fast,
        commands,
        weight,
        replicas: 0,
        release: same.map_or(base.number + 1, |canary| canary.release),
        stable_release: standing.map_or(base.number, |canary| canary.stable_release),
        has_budget,
    };
    with_canary(input, base, canary, then, notes)
}

fn may_have_budget(input: &Input, stable: &Release) -> Result<bool> {
    let pod_labels =
        stable.pod.as_ref().and_then(|pod| BTreeMap::deserialize(&pod.template["metadata"]["labels"]).ok());
    let need = Need::BudgetObstacle {
        namespace: stable.identity.namespace.to_string(),
        pod_labels: pod_labels.unwrap_or_default(),
    };
    Ok(stable.has_budget || need.met_by(&input.facts.budget_obstacle)?.is_none())
}

fn with_canary(input: &Input, base: &Numbered, canary: Canary, then: Then, notes: Vec<String>) -> Result {
    let mut release = Release { canary: Some(Box::new(canary)), ..base.release.clone() };
    release.size_canary(census::count(&release, input.view));
    // A further pod could pull another build than the canary's, if its template names only a tag.
    let standing = base.release.canary.as_ref().map_or(0, |canary| canary.replicas);
    if let (Some(mut side), Some(canary)) = (release.promoted(), &mut release.canary)
        && canary.replicas > standing
    {
        input.pin_builds(&mut side)?;
        canary.pod = side.pod.ok_or_else(|| refusal("the definition has no pod"))?;
    }
    Ok(canary::decide(base, release, then, notes, &input.situation()))
}

/// The two sides share their Services' ports and their claims.
fn check_fit(candidate: &Release, stable: &Release, input: &Input) -> std::result::Result<(), Outcome> {
    let remedy = "release that by an upgrade without canary steps";
    if census::count(stable, input.view) == 0 {
        return Err(refusal("the service has no replicas, so there is no traffic to share"));
    }
    let served = stable.network.open_ports().filter(|port| stable.listens_on(port));
    let dropped = Vec::from_iter(served.filter(|port| !candidate.listens_on(port)).map(|port| port.port));
    if !dropped.is_empty() {
        return Err(refusal(&format!(
            "a canary must have the stable ports, and lacks {}: {remedy}",
            text::list(dropped)
        )));
    }
    let same_claims = claims(candidate).map(|claim| claim.name).eq(claims(stable).map(|claim| claim.name));
    if !same_claims {
        return Err(refusal(&format!("a canary must have the stable persistent and shared volumes: {remedy}")));
    }
    volumes::check(candidate, input.service.state(), input.view)
}

/// The first of an upgrade's steps, unless it has no serving pods to replace.
pub fn begin(input: &Input, mut proposal: Proposal, steps: &[CanaryStep]) -> Result {
    let state = input.service.state();
    let replaces = |release: Option<&Release>| release.is_some_and(|it| it.revision() != proposal.release.revision());
    if !state.open || !replaces(input.base()) || !replaces(state.release()) {
        return input.change(proposal);
    }
    // A canary that has served a weight already goes on from there.
    let standing = input.base().and_then(|base| base.canary.as_ref());
    let reached = match standing {
        Some(canary) if Some(&*canary.pod.revision) == proposal.release.revision() => canary.weight,
        _ => 0,
    };
    let next = steps.iter().position(|step| step.weight.get() >= reached).unwrap_or(steps.len().saturating_sub(1));
    match steps[next..].split_first() {
        Some((step, further)) if input.view.pods().any(|(_, pod)| pod.ready) => {
            propose_beside(input, proposal, step.weight.get(), hold(step, further))
        }
        _ => {
            proposal.notes.push("the canary steps were left out, because no pod was serving".into());
            input.change(proposal)
        }
    }
}

fn hold(step: &CanaryStep, further: &[CanaryStep]) -> Then {
    Then::Hold(step.seconds.get().into(), further.to_vec())
}

/// The next of an upgrade's steps, or else the promotion. The canary stays the same, whatever SQL has by now.
pub fn go_on(input: &Input, steps: &[CanaryStep]) -> Result {
    let lost = || Outcome::failed(Code::Internal, "the canary that this task made is gone from the database");
    let latest = input.service.state().current.as_ref().ok_or_else(lost)?;
    let canary = latest.release.canary.as_deref().ok_or_else(lost)?;
    if let Some((step, further)) = steps.split_first() {
        let canary = Canary { weight: step.weight.get(), ..canary.clone() };
        return with_canary(input, latest, canary, hold(step, further), Vec::new());
    }
    let mut promoted = latest.release.promoted().ok_or_else(lost)?;
    input.pin_builds(&mut promoted)?;
    let proposal = promotion(promoted, "its canary was promoted");
    let proposal = Proposal { aborts_canary: true, sequel: Some(Sequel::RestOfUpgrade), ..proposal };
    Ok(change::decide(proposal, &input.situation()))
}

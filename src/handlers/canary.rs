//! `canary`: puts the definition's pod beside the stable one, and takes nothing else of it. An upgrade with canary
//! steps comes this way too.

use super::{
    Input, Result, promote,
    shared::{
        input::propose,
        whole_definition::{self, Composed, Pods},
    },
};
use crate::{
    controller::{
        Candidate, Decision, Situation,
        canary::{self, Then},
        change::{self, Proposal, Source},
    },
    model::{
        definition::CanaryStep,
        outcome::{Code, Outcome},
        release::{Canary, Numbered, Release},
        shared_volumes,
        task::{self, Lifecycle},
        text,
    },
    render::volumes::claims,
    rollout::{Reach, Sequel, plan},
};

const UPGRADED: &str = "upgraded";

pub fn decide(input: &Input, body: &task::Canary) -> Result {
    input.require_open()?;
    let fit = input.definition()?.service.check_fit_for_canary();
    fit.map_err(|mistake| refusal(&format!("it can't have a canary: {}", mistake.reason)))?;
    whole_definition::release(input, &Lifecycle::of(body.service_id.clone()), Pods::Beside(body.weight))
}

fn refusal(reason: &str) -> Outcome {
    Outcome::failed(Code::CanaryRefused, reason)
}

/// Puts the pod of a proposal beside the stable one.
pub(super) fn propose_beside(input: &Input, proposal: Proposal, weight: u32, then: Then) -> Result {
    let situation = input.situation();
    let base = situation.base().ok_or_else(|| input.service.not_found())?;
    let Proposal { release: candidate, mut notes, .. } = proposal;
    if candidate.revision() == base.release.revision() {
        return Err(Outcome::skipped("the definition has the stable pod, so there is nothing to try").into());
    }
    check_fit(&candidate, &base.release, input)?;
    if situation.candidate() != Candidate::None {
        let in_order =
            propose(base.release.clone(), Reach::Everything, "an earlier change was put in order first", Vec::new());
        let decision = input.change(in_order)?;
        if matches!(decision, Decision::Run(..)) {
            return Ok(decision.followed_by(Sequel::OwnChange));
        }
    }
    notes.extend(shared_volumes::of_release(&candidate));

    let standing = base.release.canary.as_ref();
    let same = standing.filter(|canary| Some(&*canary.pod.revision) == candidate.revision());
    let Release { pod, plugin_configs, configs, version, timeout_seconds, settle_seconds, fail_fast, .. } = candidate;
    let canary = Canary {
        pod: pod.ok_or_else(|| refusal("the definition has no pod"))?,
        plugin_configs,
        configs,
        version,
        timeout_seconds,
        settle_seconds,
        fail_fast,
        weight,
        replicas: 0,
        release: same.map_or(base.number + 1, |canary| canary.release),
        stable_release: standing.map_or(base.number, |canary| canary.stable_release),
    };
    Ok(with_canary(input, base, canary, then, notes))
}

fn with_canary(input: &Input, base: &Numbered, canary: Canary, then: Then, notes: Vec<String>) -> Decision {
    let mut release = Release { canary: Some(Box::new(canary)), ..base.release.clone() };
    release.size_canary(plan::count(&release, input.view));
    canary::decide(base, release, then, notes, &input.situation())
}

/// The two sides share their Services' ports and their claims.
fn check_fit(candidate: &Release, stable: &Release, input: &Input) -> std::result::Result<(), Outcome> {
    let remedy = "release that by an upgrade without canary steps";
    if plan::count(stable, input.view) == 0 {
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
    Ok(())
}

/// The first of an upgrade's steps, unless it has no serving pods to replace.
pub(super) fn upgrade(input: &Input, mut proposal: Proposal, steps: &[CanaryStep]) -> Result {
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
pub(super) fn go_on(input: &Input, steps: &[CanaryStep]) -> Result {
    let lost = || Outcome::failed(Code::Internal, "the canary that this task made is gone from the database");
    let latest = input.service.state().current.as_ref().ok_or_else(lost)?;
    let canary = latest.release.canary.as_deref().ok_or_else(lost)?;
    if let Some((step, further)) = steps.split_first() {
        let canary = Canary { weight: step.weight.get(), ..canary.clone() };
        return Ok(with_canary(input, latest, canary, hold(step, further), Vec::new()));
    }
    let promoted = latest.release.promoted().ok_or_else(lost)?;
    let proposal = propose(promoted, Reach::Promotion, "its canary was promoted", Vec::new());
    // The task's own canary is no candidate that someone has left behind.
    let situation = Situation { stable: None, ..input.situation() };
    let promotion =
        change::decide(Proposal { source: Source::Definition, aborts_canary: true, ..proposal }, &situation);
    Ok(promotion.followed_by(Sequel::RestOfUpgrade))
}

/// Releases what an upgrade has beside its pod. That is a change of its own, with its own way back.
pub(super) fn finish_upgrade(input: &Input, body: &Lifecycle) -> Result {
    let promoted = input.base().ok_or_else(|| input.service.not_found())?;
    let is_same_version = input.require_version(body.if_version.as_deref()).is_ok();
    let Composed { release, notes, .. } = whole_definition::compose(input, body, Pods::ReplaceIfChanged)?;
    let proposal = if is_same_version && release.revision() == promoted.revision() {
        Proposal { source: Source::Definition, ..propose(release, Reach::Everything, UPGRADED, notes) }
    } else {
        let note = "the definition has another pod or version by now, so only the canary's was released";
        propose(promoted.clone(), Reach::Nothing, UPGRADED, vec![note.into()])
    };
    let notes = proposal.notes.clone();
    Ok(match input.change(proposal)? {
        Decision::End(Outcome { release, .. }, findings) => {
            Decision::End(Outcome { release, ..Outcome::succeeded(UPGRADED).noting(notes) }, findings)
        }
        decision => decision,
    })
}

/// What must come before a change, if anything. Only what leaves the stable pods alone leaves a canary standing.
pub(super) fn make_way(input: &Input, proposal: &Proposal) -> Option<Decision> {
    let situation = input.situation();
    if !situation.state.open || proposal.reach == Reach::Promotion {
        return None;
    }
    let base = situation.base()?;
    // No abort can store a release whose key is lost. The change replaces it, and the leader removes what is left.
    if base.release.sealed.is_some() && proposal.release.sealed.is_none() {
        return None;
    }
    let wants_latest_pod = situation.state.release()?.revision() == proposal.release.revision();
    if situation.has_unfinished_promotion() && wants_latest_pod && proposal.source == Source::Definition {
        return Some(promote::resume(&situation, "a promotion was finished first")?.followed_by(Sequel::OwnChange));
    }
    let must_go = match &base.release.canary {
        Some(_) => {
            let keeps_pods = proposal.source == Source::Base && proposal.release.revision() == base.release.revision();
            !keeps_pods || situation.has_unfinished_canary()
        }
        None => situation.shows_canary(),
    };
    let success = Outcome::succeeded("the canary was aborted first");
    must_go.then(|| canary::abort(base, success, &situation).followed_by(Sequel::OwnChange))
}

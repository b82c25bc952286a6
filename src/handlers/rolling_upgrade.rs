//! `rolling_upgrade`: releases the whole definition, and starts the service if it is closed.
//!
//! With canary steps it takes one program for each step, one for the promotion, and one for the rest.

use super::{
    Input, Result, Undecided,
    shared::{
        canary_steps,
        composition::{self, Pods},
        whole_definition,
    },
};
use crate::{
    controller::change::{Proposal, Source},
    model::{outcome::Outcome, release::Release, task::Lifecycle, text},
    rollout::{Reach, Sequel},
};

const UPGRADED: &str = "upgraded";
const ANOTHER_POD: &str = "the definition has another pod or version by now, so only the canary's was released";

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    match input.sequel() {
        Some(Sequel::OwnChange) | None => whole_definition::release(input, body, Pods::ReplaceIfChanged),
        Some(Sequel::CanarySteps(steps)) => canary_steps::go_on(input, steps),
        Some(Sequel::RestOfUpgrade) => release_the_rest(input, body),
    }
}

/// Releases what the upgrade has beside its pod. That is a change of its own, with its own way back.
fn release_the_rest(input: &Input, body: &Lifecycle) -> Result {
    let promoted = input.base().ok_or_else(|| input.service.not_found())?;
    let proposal = match note_on_later_definition(input, body, promoted)? {
        Some(note) => only_the_pod(promoted, note),
        None => the_rest(input, body, promoted)?,
    };
    let success = Outcome::succeeded(UPGRADED).noting(&proposal.notes);
    Ok(input.change(proposal)?.or_else_succeeding(success))
}

/// `None` if SQL still has the pod that was promoted. Otherwise it has the next upgrade's definition, and whatever is
/// wrong with that is not this task's failure.
fn note_on_later_definition(input: &Input, body: &Lifecycle, promoted: &Release) -> Result<Option<String>> {
    if input.require_version(body.if_version.as_deref()).is_err() {
        return Ok(Some(ANOTHER_POD.into()));
    }
    match defines_pod_of(input, body, promoted) {
        Ok(true) => Ok(None),
        Ok(false) => Ok(Some(ANOTHER_POD.into())),
        // The task's own definition has passed these checks.
        Err(Undecided::Ends(refusal)) => Ok(Some(format!(
            "the definition has changed since, so only the canary's pod was released ({})",
            text::headline(&refusal.message)
        ))),
        Err(undecided) => Err(undecided),
    }
}

fn defines_pod_of(input: &Input, body: &Lifecycle, promoted: &Release) -> Result<bool> {
    let definition = input.definition()?;
    let draft = composition::draft(input, &definition, body, Pods::ReplaceIfChanged)?;
    Ok(draft.release.revision() == promoted.revision())
}

fn the_rest(input: &Input, body: &Lifecycle, promoted: &Release) -> Result<Proposal> {
    let composed = composition::compose(input, body, Pods::ReplaceIfChanged)?;
    // Other surroundings make another pod too, and no canary has tried that one.
    if composed.release.revision() != promoted.revision() {
        return Ok(only_the_pod(promoted, ANOTHER_POD.into()));
    }
    let proposal = Proposal::new(composed.release.clone(), Reach::Everything, UPGRADED, composed.notes.clone());
    Ok(Proposal { source: Source::Definition, ..proposal })
}

fn only_the_pod(promoted: &Release, note: String) -> Proposal {
    Proposal::new(promoted.clone(), Reach::Nothing, UPGRADED, vec![note])
}

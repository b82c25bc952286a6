//! `rolling_upgrade`: releases the whole definition, and starts the service if it is closed.
//!
//! With canary steps it takes one program for each step, one for the promotion, and one for the rest.

use super::{
    Input, Result,
    shared::{
        canary_steps,
        composition::{self, Pods},
        whole_definition,
    },
};
use crate::{
    controller::change::{Proposal, Source},
    model::{outcome::Outcome, task::Lifecycle},
    rollout::{Reach, Sequel},
};

const UPGRADED: &str = "upgraded";

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    match input.sequel() {
        Some(Sequel::OwnChange) | None => match input.end_if_redefined()? {
            Some(end) => Ok(end),
            None => whole_definition::release(input, body, Pods::ReplaceIfChanged),
        },
        Some(Sequel::CanarySteps(steps)) => canary_steps::go_on(input, steps),
        Some(Sequel::RestOfUpgrade | Sequel::RulesOfSiblings) => release_the_rest(input, body),
    }
}

/// Releases what the upgrade has beside its pod. That is a change of its own, with its own way back.
fn release_the_rest(input: &Input, body: &Lifecycle) -> Result {
    let promoted = input.base().ok_or_else(|| input.service.not_found())?;
    let composed = composition::compose(input, body, Pods::ReplaceIfChanged)?;
    // The operator's settings or the pod's surroundings may make another pod by now, and no canary has tried that one.
    let mut proposal = if composed.release.revision() == promoted.revision() {
        let proposal = Proposal::new(composed.release.clone(), Reach::Everything, UPGRADED, composed.notes.clone());
        Proposal { source: Source::Definition, ..proposal }
    } else {
        let note = "the definition makes another pod by now, so only the canary's was released";
        Proposal::new(promoted.clone(), Reach::Nothing, UPGRADED, vec![note.into()])
    };
    proposal.success = Outcome::succeeded(UPGRADED).naming(promoted.describe_build());
    let success = proposal.success.clone().noting(&proposal.notes);
    Ok(input.change(proposal)?.or_else_succeeding(success))
}

//! `horizontal_scaling`: takes the replica count, and nothing else.

use super::{Input, Result, overruled};
use crate::{
    controller::change::Proposal,
    model::{outcome::Outcome, task::HorizontalScaling},
    rollout::Reach,
};

pub fn decide(input: &Input, body: &HorizontalScaling) -> Result {
    input.require_replicas()?;
    let definition = input.definition()?;
    let mut draft = input.draft(&definition, |draft| {
        draft.take_replicas();
        Ok(())
    })?;
    if draft.release.autoscale.is_none() {
        input.take_budget(&mut draft)?;
        draft.release.size_canary(draft.release.replicas);
    }
    let replicas = draft.release.replicas;
    draft.notes.extend(overruled("replicas", body.replicas, Some(replicas.into())));

    let mut proposal = Proposal::new(draft.release, Reach::Count, format!("scaled to {replicas}"), draft.notes);
    if proposal.release.autoscale.is_some() {
        proposal.notes.push(format!("the autoscaler sets the count; {replicas} applies once it is switched off"));
        let success = Outcome::skipped("nothing to change");
        proposal = Proposal { reach: Reach::Nothing, await_ready: false, success, ..proposal };
    }
    input.change(proposal)
}

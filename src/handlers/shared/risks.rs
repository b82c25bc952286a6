//! What an outcome warns of, whichever task puts those pods on the cluster.

use super::{facts::Need, input::Input};
use crate::{
    compose::imports,
    controller::{
        Candidate,
        change::{Proposal, Source},
    },
    handlers::Result,
    model::{release::Release, shared_volumes},
};

pub fn notes(input: &Input, proposal: &Proposal) -> Result<Vec<String>> {
    let release = &proposal.release;
    let mut notes = Vec::new();
    if let Some(number) = restored_release(input, proposal) {
        let need = Need::Exports { of: Box::new(release.identity.clone()), sources: imports::sources(release) };
        notes.extend(imports::outdated(release, number, need.met_by(&input.facts.exports)?));
    }
    let replaces_pods = input.service.state().release().and_then(Release::revision) != release.revision();
    if replaces_pods || proposal.source == Source::Definition {
        notes.extend(shared_volumes::of_release(release));
    }
    Ok(notes)
}

/// The earlier release whose variables the proposal brings back.
fn restored_release(input: &Input, proposal: &Proposal) -> Option<i32> {
    let situation = input.situation();
    match proposal.source {
        Source::Release(number) => Some(number),
        Source::Base if situation.candidate() == Candidate::Unfinished => situation.stable.map(|stable| stable.number),
        Source::Base | Source::Definition => None,
    }
}

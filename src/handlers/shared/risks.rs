//! What an outcome warns of, whichever task puts those pods on the cluster.

use super::{
    facts::{Need, Result},
    input::Input,
};
use crate::{
    compose::imports::{self, Exported},
    controller::{
        Takeover,
        change::{Proposal, Source},
    },
    model::{release::Release, single_writer},
    rollout::growth,
};

pub fn notes(input: &Input, proposal: &Proposal) -> Result<Vec<String>> {
    let release = &proposal.release;
    let mut notes = Vec::new();
    if let Some(number) = restored_release(input, proposal) {
        notes.extend(outdated_imports(input, release, number)?);
    }
    let latest = input.service.state().release();
    let replaces_pods = latest.and_then(Release::revision) != release.revision();
    let scales = latest.is_some_and(|it| it.replicas != release.replicas || it.autoscale != release.autoscale);
    if replaces_pods || scales || proposal.source == Source::Definition {
        notes.extend(single_writer::warning_on_release(release, input.service.leaves_strategy_open));
    }
    notes.extend(growth::note(release, input.view));
    Ok(notes)
}

/// A note if that earlier release brings back variables which its dependencies no longer export.
pub fn outdated_imports(input: &Input, release: &Release, number: i32) -> Result<Option<String>> {
    let need = Need::Exports { of: Box::new(release.identity.clone()), sources: imports::sources(release) };
    let mut exports = need.met_by(&input.facts.exports)?.clone();
    // The members of its app go back with it.
    for (_, exported) in exports.iter_mut().filter(|(id, _)| input.goes_with(id)) {
        *exported = Exported::AsItWas;
    }
    Ok(imports::outdated(release, number, &exports))
}

/// The earlier release whose variables the proposal brings back.
fn restored_release(input: &Input, proposal: &Proposal) -> Option<i32> {
    let situation = input.situation();
    match proposal.source {
        Source::Release(number) => Some(number),
        Source::Base if situation.takeover() == Some(Takeover::Unfinished) => {
            situation.stable().map(|stable| stable.number)
        }
        Source::Base | Source::Definition => None,
    }
}

//! Finds out whether a release that is brought back has outdated variables of its dependencies.

use crate::{
    compose::imports::{self, Exported, Exports},
    controller::{Commit, Decision},
    executor::{Attempt, Result},
    model::{
        keyring::Opener,
        name::Id,
        release::{Identity, Release},
    },
};

/// What the service's dependencies export now, and those `sources` that it once had.
pub async fn exports(attempt: &Attempt<'_>, service: &Identity, sources: &[Id]) -> Result<Exports> {
    let sources = Vec::from_iter(sources.iter().map(|id| &**id));
    let opener = Opener::Keys { keys: &attempt.context.settings.keys, tenant: &service.tenant_id };
    Ok(attempt.context.db.exports(service, &sources, |json, salt| Exported::of(json, salt, opener)).await?)
}

/// Adds a note to a way back that brings outdated variables in place of the `failed` release's pods.
pub async fn noting_outdated(attempt: &Attempt<'_>, mut way_back: Decision, failed: &Release) -> Result<Decision> {
    if let Decision::Run(program, Commit::State(Some(goal), record)) = &mut way_back
        && let Some(number) = record.restores
        && goal.open
        && goal.release.revision() != failed.revision()
    {
        let now = exports(attempt, &failed.identity, &imports::sources(&goal.release)).await?;
        let note = imports::outdated(&goal.release, number, &now);
        program.notes.extend(note.filter(|note| !program.notes.contains(note)));
    }
    Ok(way_back)
}

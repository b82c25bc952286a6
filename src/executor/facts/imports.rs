//! Finds out whether a release that is brought back has outdated variables of its dependencies.

use crate::{
    compose::imports::{Exported, Exports},
    executor::{Attempt, Result},
    model::{keyring::Opener, name::Id, release::Identity},
};

/// What the service's dependencies export now, and those `sources` that it once had.
pub async fn exports(attempt: &Attempt<'_>, service: &Identity, sources: &[Id]) -> Result<Exports> {
    let sources = Vec::from_iter(sources.iter().map(|id| &**id));
    let opener = Opener::Keys { keys: &attempt.context.settings.keys, tenant: &service.tenant_id };
    Ok(attempt.context.db.exports(service, &sources, |json, salt| Exported::of(json, salt, opener)).await?)
}

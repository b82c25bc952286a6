//! `apply_registry_auth_secret`: adds credentials to the tenant's pull secret, or removes them.

use super::{Input, Result};
use crate::{
    controller::{Commit, Decision},
    model::{
        keyring::Opener,
        outcome::{Code, Outcome},
        task::{RegistryAction, RegistryAuth},
    },
    render::pull_secret::Credential,
    rollout::{CredentialChange, CredentialEdit, Program, Step},
};

pub fn decide(input: &Input, body: &RegistryAuth) -> Result {
    let RegistryAuth { tenant_id, action, secret_id, domain, username, password, sealed } = body.clone();
    let namespace = input.require_tenant(&tenant_id)?;
    let change = match (action, secret_id, domain) {
        (RegistryAction::Apply, id, domain) => {
            input.require_own_namespace(&tenant_id, namespace)?;
            let domain = domain.unwrap_or_default();
            let id = id.unwrap_or_else(|| domain.clone());
            let username = username.unwrap_or_default();
            let opener = Opener::Keys { keys: &input.settings.keys, tenant: &tenant_id };
            let password = opener.read(&password.unwrap_or_default(), sealed == Some(true)).map_err(|cause| {
                Outcome::failed(Code::SecretSealed, format!("the password can't be opened: {cause}"))
            })?;
            CredentialChange::Put { id, credential: Credential { domain, username, password } }
        }
        (RegistryAction::Delete, Some(id), _) => CredentialChange::RemoveById(id),
        (RegistryAction::Delete, None, Some(domain)) => CredentialChange::RemoveByDomain(domain),
        (RegistryAction::Delete, None, None) => CredentialChange::RemoveAll,
    };
    let success = match action {
        RegistryAction::Apply => "the pull secret has the credentials",
        RegistryAction::Delete => "the credentials are gone from the pull secret",
    };
    let steps = vec![Step::EditCredentials(CredentialEdit { tenant: tenant_id, namespace: namespace.into(), change })];
    Ok(Decision::run(Program::one_way(steps, Outcome::succeeded(success), Vec::new()), Commit::Nothing))
}

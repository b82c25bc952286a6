//! `apply_registry_auth_secret`: adds credentials to the tenant's pull secret, or removes them.

use super::{Input, Need, Result};
use crate::{
    controller::{Commit, Decision},
    model::{
        outcome::{Code, Outcome},
        task::{RegistryAction, RegistryAuth},
    },
    render::pull_secret::Credential,
    rollout::{CredentialChange, CredentialEdit, Program, Step},
};

pub fn decide(input: &Input, body: &RegistryAuth) -> Result {
    let RegistryAuth { tenant_id, action, secret_id, domain, username, password } = body.clone();
    let Some(namespace) = Need::Namespace(tenant_id.clone()).met_by(&input.facts.namespace)? else {
        return Err(Outcome::failed(Code::TenantNotFound, format!("no tenant has the id {tenant_id}")).into());
    };
    let change = match (action, secret_id, domain) {
        (RegistryAction::Apply, id, domain) => {
            let domain = domain.unwrap_or_default();
            let id = id.unwrap_or_else(|| domain.clone());
            let username = username.unwrap_or_default();
            let password = password.unwrap_or_default();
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
    let steps = vec![Step::EditCredentials(CredentialEdit { tenant: tenant_id, namespace: namespace.clone(), change })];
    Ok(Decision::run(Program::one_way(steps, Outcome::succeeded(success), Vec::new()), Commit::Nothing))
}

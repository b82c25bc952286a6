//! `apply_registry_auth_secret`: adds credentials to the tenant's pull secret, or removes them.

use crate::{
    controller::{Attempt, Step},
    model::{
        outcome::{Code, Outcome},
        task::{RegistryAction, RegistryAuth},
    },
    render::pull_secret::{Credential, Credentials},
};

pub async fn run(attempt: &mut Attempt<'_>, body: RegistryAuth) -> Step<Outcome> {
    let RegistryAuth { tenant_id, action, secret_id, domain, username, password } = body;
    let Some(namespace) = attempt.context.db.namespace(&tenant_id).await? else {
        return Ok(Outcome::failed(Code::TenantNotFound, format!("no tenant has the id {tenant_id}")));
    };
    let edit = |credentials: &mut Credentials| match (action, secret_id, domain) {
        (RegistryAction::Apply, id, domain) => {
            let domain = domain.unwrap_or_default();
            let id = id.unwrap_or_else(|| domain.clone());
            credentials.insert(
                id,
                Credential { domain, username: username.unwrap_or_default(), password: password.unwrap_or_default() },
            );
        }
        (RegistryAction::Delete, Some(id), _) => _ = credentials.remove(&id),
        (RegistryAction::Delete, None, Some(domain)) => credentials.retain(|_, credential| credential.domain != domain),
        (RegistryAction::Delete, None, None) => credentials.clear(),
    };
    attempt.edit_credentials(&tenant_id, &namespace, edit).await?;
    Ok(Outcome::succeeded(if action == RegistryAction::Apply {
        "the pull secret has the credentials"
    } else {
        "the credentials are gone from the pull secret"
    }))
}

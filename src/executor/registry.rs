//! Edits a tenant's image pull secret.

use serde::de::IgnoredAny;

use super::{
    Attempt, Halt, Result,
    apply::{create_namespace, read_own},
    ownership::guarded,
};
use crate::{
    model::kind::{Key, Kind},
    render::{self, pull_secret},
    rollout::{CredentialChange, CredentialEdit},
    store::Object,
};

/// A note if the task's tenant had credentials, and the cluster no longer has them. They are kept nowhere else.
pub async fn lost_credentials(attempt: &Attempt<'_>) -> Option<String> {
    let context = attempt.context;
    let tenant = attempt.task.tenant_id.as_deref()?;
    for (_, namespace) in context.db.pull_secrets(Some(tenant)).await.ok()? {
        let key = Key { kind: Kind::Secret, namespace, name: render::pull_secret_name(&context.settings.pool) };
        if context.cluster.get::<IgnoredAny>(&key.path()).await.ok()?.is_none() {
            return Some(format!(
                "the registry credentials of tenant {tenant} are gone for good: send apply_registry_auth_secret again"
            ));
        }
    }
    None
}

/// With no credentials left, the Secret goes.
pub async fn edit(attempt: &Attempt<'_>, CredentialEdit { tenant, namespace, change }: CredentialEdit) -> Result {
    let context = attempt.context;
    let pool = &context.settings.pool;
    let key = Key { kind: Kind::Secret, namespace: namespace.clone(), name: render::pull_secret_name(pool) };
    let json = read_own(attempt, &key).await?;
    let live = json.as_ref().map(|json| Object::project(key.kind, json));
    let before = json.and_then(pull_secret::stored).unwrap_or_default();
    let mut after = before.clone();
    match change {
        CredentialChange::Put { id, credential } => _ = after.insert(id, credential),
        CredentialChange::RemoveById(id) => _ = after.remove(&id),
        CredentialChange::RemoveByDomain(domain) => after.retain(|_, credential| credential.domain != domain),
        CredentialChange::RemoveAll => after.clear(),
    }

    // The record errs on the side of the Secret's being there.
    if !after.is_empty() {
        context.db.record_pull_secret(&tenant, &namespace, true).await?;
    }
    let result = match &live {
        _ if after == before => Ok(()),
        Some(live) if after.is_empty() => attempt.write(context.cluster.delete(&key.path(), &live.uid, false)).await?,
        _ => {
            let secret = guarded(render::pull_secret(&namespace, pool, &tenant, &after), live.as_ref());
            match attempt.write(context.cluster.apply(&key, &secret, false)).await? {
                Err(error) if error.is_not_found() => {
                    create_namespace(attempt, &namespace, &tenant).await?;
                    attempt.write(context.cluster.apply(&key, &secret, false)).await?.map(drop)
                }
                Err(error) if error.is_conflict() => return Err(Halt::Retry(format!("{key} changed meanwhile"))),
                result => result.map(drop),
            }
        }
    };
    attempt.or_blame(result, format!("write {key}")).await?;
    if after.is_empty() {
        context.db.record_pull_secret(&tenant, &namespace, false).await?;
    }
    Ok(())
}

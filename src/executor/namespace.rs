//! Keeps a tenant to a namespace that is its own.

use k8s_openapi::api::core::v1::Namespace;

use super::{Attempt, Result};
use crate::{
    model::{
        kind::ApiType,
        outcome::Outcome,
        tenancy::{self, Standing},
    },
    render,
};

/// Why the tenant can't have that namespace, if it can't. It writes nothing.
pub async fn refusal(attempt: &Attempt<'_>, name: &str, tenant: &str) -> Result<Option<Outcome>> {
    let is_foreign = matches!(look_up(attempt, name, tenant).await?, Some((_, Standing::Foreign)));
    Ok(is_foreign.then(|| tenancy::refusal(name, tenant)))
}

/// A create, not an apply, so that a namespace which exists never passes for one that Towline made.
pub async fn ensure(attempt: &Attempt<'_>, name: &str, tenant: &str) -> Result {
    let cluster = &attempt.context.cluster;
    let api = ApiType::of::<Namespace>();
    let namespace = render::namespace(name, &attempt.context.settings.pool, tenant);
    match attempt.write(cluster.create(&api.path(None), &namespace)).await? {
        Err(error) if error.is_conflict() => {}
        result => return attempt.or_blame(result, format!("create namespace {name}")).await.map(drop),
    }
    match look_up(attempt, name, tenant).await? {
        None | Some((_, Standing::Own)) => Ok(()),
        Some((_, Standing::Foreign)) => Err(tenancy::refusal(name, tenant).into()),
        Some((live, Standing::Unlabelled)) => {
            let label = render::label_of_namespace(&live, tenant);
            let result = attempt.write(cluster.apply_at(&api.object_path(None, name), &label, false)).await?;
            attempt.or_blame(result, format!("label namespace {name}")).await.map(drop)
        }
    }
}

async fn look_up(attempt: &Attempt<'_>, name: &str, tenant: &str) -> Result<Option<(Namespace, Standing)>> {
    // The leader ends an inheritance after it has written the label, so these two must be read in this order.
    let is_inherited = attempt.context.db.has_inherited(tenant, name).await?;
    let live = attempt.context.cluster.namespace(name).await;
    let Some(live) = attempt.or_blame(live, format!("read namespace {name}")).await? else { return Ok(None) };
    let standing = tenancy::standing(&live, tenant, is_inherited);
    Ok(Some((live, standing)))
}

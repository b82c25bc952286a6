//! The doctor's checks for a cluster that was replaced, and a database that was restored.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};

use super::{Checks, unless_warned};
use crate::{
    cluster::Cluster,
    db::Db,
    health::Requirement,
    model::{kind::Kind, text},
    render,
};

pub(super) async fn check(db: &Db, cluster: Option<&Cluster>, pool: &str, checks: &mut Checks) {
    let recovery = match db.recovery().await {
        Ok(recovery) => recovery,
        Err(error) => {
            checks.add_fault("recovery", "remove the cause that is named", error);
            return;
        }
    };
    let remedy = "give every worker, and this command, the same KUBECONFIG; a new cluster is taken up \
                  once no running worker has the old one";
    let identity = identity(db, cluster, recovery.cluster_uid.as_deref()).await;
    checks.add("identity", remedy, identity.map(|()| "all reach the same cluster"));

    let remedy = "run `towline converge --all`; see docs/recovery.md";
    checks.add("replacement", remedy, unless_warned(recovery.of_cluster(), "no service waits to be rebuilt"));

    let remedy = "for each, define and upgrade it to keep what runs, or `towline converge` it to go back; \
                  see docs/recovery.md";
    checks.add("restore", remedy, unless_warned(recovery.of_database(), "no service is in doubt since a restore"));

    let remedy = "adopt each by deploying its definition, or remove it, volumes too, with `towline delete`; \
                  see docs/recovery.md";
    checks.add("orphans", remedy, unless_warned(recovery.of_orphans(), "SQL knows every service that has objects"));

    if let Some(cluster) = cluster {
        let credentials = credentials(db, cluster, pool).await.map(|()| "no pull secret is missing");
        checks.add("credentials", "send apply_registry_auth_secret again, to apply them or to delete all", credentials);
    }
}

async fn identity(db: &Db, cluster: Option<&Cluster>, recorded_uid: Option<&str>) -> anyhow::Result<()> {
    let prefix = format!("{}: ", Requirement::Identity);
    for worker in db.workers().await? {
        if let Some(reason) = worker.missing.iter().find_map(|line| line.strip_prefix(&prefix)) {
            return Err(anyhow!("{} says: {reason}", worker.id));
        }
    }
    if let (Some(cluster), Some(recorded)) = (cluster, recorded_uid) {
        let seen = match cluster.identity().await {
            // The check of the permissions names that.
            Err(error) if error.is_forbidden() => return Ok(()),
            result => result?,
        };
        ensure!(seen.uid == recorded, "KUBECONFIG leads to another cluster than the one that the workers last had");
    }
    Ok(())
}

async fn credentials(db: &Db, cluster: &Cluster, pool: &str) -> anyhow::Result<()> {
    let recorded = db.pull_secrets(None).await?;
    if recorded.is_empty() {
        return Ok(());
    }
    let live = cluster.tenants_objects(pool, Kind::Secret, &render::pull_secret_name(pool)).await?;
    let live = BTreeSet::from_iter(live.into_iter().map(|secret| (secret.tenant, secret.namespace)));
    let lost = Vec::from_iter(recorded.iter().filter(|secret| !live.contains(secret)).map(|(tenant, _)| tenant));
    ensure!(lost.is_empty(), "the registry credentials of these tenants are gone for good: {}", text::list(lost));
    Ok(())
}

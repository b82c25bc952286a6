//! The doctor's checks for a cluster that was replaced, and a database that was restored.

use std::collections::BTreeSet;

use anyhow::ensure;

use super::{Checks, cluster::Reached, unless_warned};
use crate::{
    cluster::Cluster,
    db::Db,
    health::Requirement,
    model::{kind::Kind, recovery::Recovery, report::Worker, text},
    render,
};

pub(super) async fn check(db: &Db, reached: Option<&Reached>, pool: &str, checks: &mut Checks) {
    let recoveries = match db.recoveries().await {
        Ok(recoveries) => recoveries,
        Err(error) => {
            checks.add_fault("recovery", "remove the cause that is named", error);
            return;
        }
    };
    let warnings = |of: fn(&Recovery) -> Option<String>| {
        recoveries.iter().filter_map(of).reduce(|earlier, next| format!("{earlier}; {next}"))
    };
    let remedy = "give every worker of a cluster the same TOWLINE_CLUSTER_ID and KUBECONFIG, and this command one of \
                  those; an id passes to a new cluster once no running worker has the old one";
    let identity = identity(db, reached.map(|reached| &reached.cluster)).await;
    checks.add("identity", remedy, identity.map(|()| "each worker reaches the cluster of its id"));

    let remedy = "run `towline converge --cluster ID`, or for a pool's only cluster `towline converge --all`; \
                  see docs/recovery.md";
    checks.add("replacement", remedy, unless_warned(warnings(Recovery::of_cluster), "no service waits to be rebuilt"));
    let remedy = "once a worker of that cluster has compared the two, define and upgrade each service to keep what \
                  runs, or `towline converge` it to go back; see docs/recovery.md";
    let finding = unless_warned(warnings(Recovery::of_database), "no service is in doubt since a restore");
    checks.add("restore", remedy, finding);
    let remedy = "adopt each by deploying its definition, or remove it, volumes too, with `towline delete`; \
                  see docs/recovery.md";
    let finding = unless_warned(warnings(Recovery::of_orphans), "SQL knows every service that has objects");
    checks.add("orphans", remedy, finding);
    // A pool with one cluster can have neither of these.
    if recoveries.len() > 1 {
        let remedy = "to keep what runs, move each tenant to that namespace there; or else delete the objects; \
                      see docs/clusters.md";
        let finding = unless_warned(warnings(Recovery::of_strays), "no tenant has moved since a dump");
        checks.add("moves", remedy, finding);
        let remedy = "take the domain out of the rules of the tenant that is not to have it, and send apply_rule";
        checks.add("domains", remedy, domains(db).await.map(|()| "each has one owner"));
    }

    if let Some(reached) = reached
        && let Some(db) = reached.own_rows(db)
    {
        let credentials = credentials(&db, &reached.cluster, pool).await.map(|()| "no pull secret is missing");
        checks.add("credentials", "send apply_registry_auth_secret again, to apply them or to delete all", credentials);
    }
}

async fn domains(db: &Db) -> anyhow::Result<()> {
    let contested = db.contested_domains().await?;
    let named = text::list(contested.iter().map(|(domain, tenants)| format!("{domain} ({})", tenants.join(" and "))));
    ensure!(contested.is_empty(), "since a restore, these have more than one owner: {named}");
    Ok(())
}

async fn identity(db: &Db, cluster: Option<&Cluster>) -> anyhow::Result<()> {
    let prefix = format!("{}: ", Requirement::Identity);
    let complaint = |worker: &Worker| {
        let reason = worker.missing.iter().find_map(|line| line.strip_prefix(&prefix))?;
        Some(format!("{} says: {reason}", worker.id))
    };
    let complaints = Vec::from_iter(db.workers().await?.iter().filter_map(complaint));
    ensure!(complaints.is_empty(), "{}", complaints.join("; "));
    let recorded = Vec::from_iter(db.cluster_records().await?.into_iter().filter_map(|record| record.uid));
    if let Some(cluster) = cluster.filter(|_| !recorded.is_empty()) {
        let seen = match cluster.identity().await {
            // The check of the permissions names that.
            Err(error) if error.is_forbidden() => return Ok(()),
            result => result?,
        };
        ensure!(recorded.contains(&seen.uid), "KUBECONFIG leads to another cluster than any that the workers last had");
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

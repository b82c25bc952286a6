//! Keeps the default isolation true where no task would see to it.
//!
//! It rests on each tenant's namespace having its label. And it must not stand beside someone else's NetworkPolicy,
//! which it would loosen: a policy engine often adds one a moment after the namespace is made.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::api::{core::v1::Namespace, networking::v1::NetworkPolicy};
use serde_json::Value;

use crate::{
    cluster::Query,
    db::Db,
    health::Missing,
    leases::term::Term,
    model::{
        kind::ApiType,
        labels,
        tenancy::{self, Standing},
    },
    render::{self, isolation},
    store::watch::Watches,
};

const INTERVAL: Duration = Duration::from_secs(15);

pub(super) async fn keep_reviewing(db: &Db, watches: &Watches, term: &Term) {
    loop {
        watches.health.until(Missing::can_work).await;
        for result in [label_inherited(db, watches, term).await, review_defaults(db, watches).await] {
            if let Err(error) = result
                && watches.health.missing().can_work()
            {
                tracing::warn!("could not review the tenants' namespaces: {error}");
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn label_inherited(db: &Db, Watches { cluster, .. }: &Watches, term: &Term) -> anyhow::Result<()> {
    for (tenant, name) in db.inherited_namespaces().await? {
        let Some(live) = cluster.namespace(&name).await? else {
            db.end_inheritance(&name).await?;
            continue;
        };
        if tenancy::standing(&live, &tenant, false) == Standing::Own {
            db.end_inheritance(&name).await?;
        } else if tenancy::standing(&live, &tenant, true) == Standing::Unlabelled && term.holds() {
            let path = ApiType::of::<Namespace>().object_path(None, &name);
            match cluster.apply_at(&path, &render::label_of_namespace(&live, &tenant), false).await {
                Ok(_) => db.end_inheritance(&name).await?,
                // A policy on one namespace must not keep the others from getting theirs.
                Err(error) => tracing::warn!("could not label namespace {name}: {error}"),
            }
        }
    }
    Ok(())
}

/// Queues `apply_tenant` for each tenant whose namespace has got a policy of someone else's, or has lost the last.
async fn review_defaults(db: &Db, Watches { cluster, pool, .. }: &Watches) -> anyhow::Result<()> {
    let defaults = db.default_isolations().await?;
    if defaults.is_empty() {
        return Ok(());
    }
    let mut policed = HashSet::new();
    let note = |policy: Value| {
        if isolation::would_be_loosened(&policy, pool) {
            policed.extend(policy["metadata"]["namespace"].as_str().map(str::to_owned));
        }
    };
    cluster.list(&Query::of(ApiType::of::<NetworkPolicy>(), None, format!("{}!={pool}", labels::POOL)), note).await?;
    for default in defaults.iter().filter(|default| default.is_in_place == policed.contains(&default.namespace)) {
        db.queue_policy(default).await?;
    }
    Ok(())
}

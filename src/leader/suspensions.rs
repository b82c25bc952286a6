//! Keeps a mark in the namespace of each suspended tenant, so that a database from before its suspension learns of it.
//! It also sees to it that no release command keeps a suspension waiting.

use std::time::Duration;

use kube::core::PartialObjectMeta;

use crate::{
    db::{Db, suspensions::DueMark},
    health::Missing,
    leases::term::Term,
    render::suspension,
    store::watch::Watches,
};

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn keep_marking(db: &Db, watches: &Watches, term: &Term) {
    loop {
        watches.health.until(Missing::can_work).await;
        // The next round makes up for a failure.
        _ = db.hasten_suspensions().await;
        for mark in db.due_suspension_marks().await.unwrap_or_default() {
            if term.holds()
                && let Err(error) = see_to(&mark, db, watches).await
                && watches.health.missing().can_work()
            {
                tracing::warn!(tenant = mark.tenant_id, "could not record its suspension on the cluster: {error}");
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn see_to(mark: &DueMark, db: &Db, Watches { cluster, pool, .. }: &Watches) -> anyhow::Result<()> {
    let key = suspension::key(pool, &mark.namespace);
    let live = cluster.get::<PartialObjectMeta>(&key.path()).await?.map(|live| live.metadata);
    let is_someone_elses = live.as_ref().is_some_and(|live| !suspension::is_mark(live, pool));
    anyhow::ensure!(!is_someone_elses, "{key} is someone else's");
    if mark.is_wanted {
        match cluster.apply(&key, &suspension::mark(&key, pool, &mark.tenant_id, &mark.task_id), false).await {
            // The namespace is gone, and all that ran in it.
            Err(error) if error.is_not_found() => {}
            result => drop(result?),
        }
    } else if let Some(uid) = live.and_then(|live| live.uid) {
        cluster.delete(&key.path(), &uid, false).await?;
    }
    Ok(db.record_suspension_mark(mark).await?)
}

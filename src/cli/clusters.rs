//! `towline clusters`, and the option by which other commands take one.

use anyhow::{Context, ensure};
use serde_json::json;

use super::{
    Session, Verdict,
    args::{ClusterChange, OneCluster},
    output::{self, or_dash, table},
};
use crate::{
    broker::Queue,
    db::Db,
    model::{name::Id, report::ClusterSummary, text},
};

impl OneCluster {
    /// A mistyped id must not pass for a cluster that has nothing to show.
    pub(super) async fn confine(&self, db: Db) -> anyhow::Result<Db> {
        let Some(id) = self.cluster.as_deref() else { return Ok(db) };
        let known = db.cluster_ids().await?;
        ensure!(known.iter().any(|it| it == id), "no cluster has the id {id}; the pool has: {}", text::list(&known));
        Ok(db.confined_to(Some(id)))
    }

    /// The same for a mistyped tenant. Only that tenant's own cluster then has to have a current mirror.
    pub(super) async fn confine_for(&self, tenant: Option<&Id>, db: Db) -> anyhow::Result<Db> {
        let db = self.confine(db).await?;
        let Some(tenant) = tenant else { return Ok(db) };
        ensure!(db.has_namespace_on_record(tenant).await?, "no tenant has the id {tenant}");
        Ok(if db.cluster().is_none() { db.in_cluster_of(tenant).await? } else { db })
    }

    /// The same for what is on record of a cluster, which stays when that is removed.
    pub(super) async fn confine_history(&self, db: Db) -> anyhow::Result<Db> {
        let id = self.cluster.as_deref();
        db.history_of(id).await?.with_context(|| format!("no cluster has had the id {}", id.unwrap_or_default()))
    }
}

impl Session {
    pub(super) async fn clusters(&self, change: Option<ClusterChange>) -> Verdict {
        let Some(change) = change else { return self.list_clusters().await };
        let db = self.settings.checked_db().await?;
        let (unused_queue, id, done) = match &change {
            ClusterChange::Rename { old, new } => {
                (db.rename_cluster(old, new).await?, new, format!("cluster {old} is now {new}"))
            }
            ClusterChange::Remove { id } => (db.remove_cluster(id).await?, id, format!("cluster {id} is removed")),
        };
        if let Some(end) = unused_queue
            && let Err(error) = self.delete_queue(Queue::WorkOf(&end)).await
        {
            let pool = &self.settings.pool;
            output::warn(format_args!(
                "warning: delete the unused queue {pool}.{} yourself: {error}",
                Queue::WorkOf(&end)
            ));
        }
        self.out.show(&json!({"id": id}), || done);
        Ok(true)
    }

    async fn list_clusters(&self) -> Verdict {
        let clusters = self.settings.db_for_reading().await?.clusters().await?;
        self.out.show(&clusters, || {
            if clusters.is_empty() {
                return "no cluster yet: each joins the pool when its first worker starts".into();
            }
            table(["CLUSTER", "STATE", "WORKERS", "TENANTS", "TASKS", "SEEN", "NOTE"], clusters.iter().map(row))
        });
        Ok(true)
    }

    async fn delete_queue(&self, queue: Queue<'_>) -> anyhow::Result<()> {
        let link = self.settings.broker()?.open("command line").await?;
        link.delete(queue).await?;
        link.close().await;
        Ok(())
    }
}

fn row(cluster: &ClusterSummary) -> [String; 7] {
    [
        cluster.id.clone(),
        cluster.state().into(),
        cluster.ready_workers.to_string(),
        cluster.tenants.to_string(),
        cluster.unfinished_tasks.to_string(),
        or_dash(cluster.seen_at),
        if cluster.is_first { "has the tenants that name no cluster" } else { "" }.into(),
    ]
}

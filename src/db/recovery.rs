//! The pool's record of which database and cluster it has, and of what is in doubt since either went back.

use serde::Deserialize;
use sqlx::types::Json;

use super::{Db, Error, Result, parsed};
use crate::model::{
    recovery::Recovery,
    release::Write,
    restore::{Beat, Loss, Signs},
};

/// How many tasks or services one statement takes.
const BATCH: i32 = 1000;

/// The one row of `towline.continuity`, as a beat has left it.
#[derive(Debug, Deserialize)]
pub struct ContinuityRecord {
    pub beat: Beat,
    /// `None` until a worker has reached a cluster.
    pub cluster_uid: Option<String>,
    pub cluster_version: i64,
    pub cluster_epoch: i64,
}

/// Some services' writes, all as recorded in one epoch of the cluster.
pub struct RecordedWrites {
    pub epoch: i64,
    pub last_service: String,
    pub writes: Vec<Write>,
}

impl Db {
    /// Counts the record up, and notes a restore if the database shows one to a worker whose last beat was `own`.
    pub async fn beat(&self, own: Option<Beat>) -> Result<ContinuityRecord> {
        // The signs change between the two statements only if a restore has just come, or was just recorded.
        loop {
            let read = sqlx::query_scalar!("select towline.restore_signs()");
            let signs = self.run(async |db| read.fetch_one(db).await).await?;
            let loss = parsed::<Signs>(signs.clone())?.loss(own);
            let beat = sqlx::query_scalar!(
                "select to_jsonb(recorded)
                        || jsonb_build_object('beat', jsonb_build_object('count', beats, 'at', beat_at))
                 from towline.beat($1, $2, $3) recorded",
                signs,
                loss != Loss::Nothing,
                loss == Loss::History
            );
            if let Some(record) = self.run(async |db| beat.fetch_optional(db).await).await? {
                return parsed(record);
            }
        }
    }

    /// `seen` is the cluster's uid and version, if it answers. False if another cluster is on record by now.
    pub async fn witness_cluster(&self, worker: &str, epoch: i64, seen: Option<(&str, i64)>) -> Result<bool> {
        let (uid, version) = seen.unzip();
        let witness = sqlx::query_scalar!(
            r#"select towline.witness_cluster($1, $2, $3, $4) as "held!""#,
            worker,
            epoch,
            uid,
            version
        );
        self.run(async |db| witness.fetch_one(db).await).await
    }

    /// The uid of the recorded cluster, while workers stand by it. It can be asked before a migration.
    pub async fn witnessed_cluster(&self) -> Result<Option<String>> {
        let read = sqlx::query_scalar!(
            "select cluster_uid from towline.continuity
             where exists (select from towline.cluster_witnesses where seen_at > now() - interval '12 s')"
        );
        match self.run(async |db| read.fetch_optional(db).await).await {
            Err(Error::NotMigrated) => Ok(None),
            result => Ok(result?.flatten()),
        }
    }

    /// Records another cluster, unless workers still stand by that of the epoch. It returns those.
    pub async fn dispute_cluster(&self, worker: &str, epoch: i64, uid: &str, version: i64) -> Result<Vec<String>> {
        let dispute = sqlx::query_scalar!(
            r#"select towline.dispute_cluster($1, $2, $3, $4) as "witnesses!""#,
            worker,
            epoch,
            uid,
            version
        );
        self.run(async |db| dispute.fetch_one(db).await).await
    }

    /// Records that the cluster of that epoch has gone back, whatever other workers say.
    pub async fn replace_cluster(&self, epoch: i64) -> Result<()> {
        let replace = sqlx::query!("select from towline.replace_cluster($1, null, 0)", epoch);
        self.run(async |db| replace.execute(db).await).await.map(drop)
    }

    /// Of the next services after that one. `None` if there are no more.
    pub async fn writes_after(&self, service: &str) -> Result<Option<RecordedWrites>> {
        let page = sqlx::query!(
            r#"select (select cluster_epoch from towline.continuity) as "epoch!", max(service_id) as last_service,
                      json_agg(writes) as "writes: Json<Vec<Vec<Write>>>"
               from (select service_id, writes from towline.service_states
                     where service_id > $1 order by 1 limit $2) page"#,
            service,
            i64::from(BATCH)
        );
        let page = self.run(async |db| page.fetch_one(db).await).await?;
        let writes = page.writes.into_iter().flat_map(|writes| writes.0).flatten().collect();
        Ok(page.last_service.map(|last_service| RecordedWrites { epoch: page.epoch, last_service, writes }))
    }

    pub async fn awaits_comparison(&self) -> Result<bool> {
        let awaits = sqlx::query_scalar!(r#"select towline.awaits_comparison() as "awaits!""#);
        self.run(async |db| awaits.fetch_one(db).await).await
    }

    /// Ends some of the tasks that a restore has brought back. False once none is left.
    pub async fn cancel_restored_tasks(&self, term: i64) -> Result<bool> {
        let cancel = sqlx::query_scalar!(r#"select towline.cancel_restored_tasks($1, $2) as "any!""#, term, BATCH);
        self.run(async |db| cancel.fetch_one(db).await).await
    }

    /// Records a pull secret that was found in the cluster, unless it is a copy.
    pub async fn keep_pull_secret(&self, tenant: &str, namespace: &str) -> Result<()> {
        let keep = sqlx::query!(
            "select case when towline.keep_namespace($1, $2)
                         then towline.record_pull_secret($2, $1, true) is null end as kept",
            tenant,
            namespace
        );
        self.run(async |db| keep.fetch_one(db).await).await.map(drop)
    }

    /// Records the services that the mirror has objects of, and SQL doesn't know. Returns the ids of the new ones.
    pub async fn record_orphans(&self, term: i64) -> Result<Vec<String>> {
        let record = sqlx::query_scalar!(r#"select id as "id!" from towline.record_orphans($1) id"#, term);
        self.run(async |db| record.fetch_all(db).await).await
    }

    pub async fn finish_comparison(&self, term: i64) -> Result<()> {
        let finish = sqlx::query!("select from towline.finish_comparison($1)", term);
        self.run(async |db| finish.execute(db).await).await.map(drop)
    }

    /// Nothing is repaired until the next comparison has finished.
    pub async fn void_comparison(&self, term: i64) -> Result<()> {
        let void =
            sqlx::query!("update towline.continuity set compared_in_term = null where compared_in_term = $1", term);
        self.run(async |db| void.execute(db).await).await.map(drop)
    }

    /// Frees the namespace and domains of each orphan whose objects are gone, and returns their ids.
    pub async fn release_vanished_orphans(&self, term: i64) -> Result<Vec<String>> {
        let release = sqlx::query_scalar!(r#"select id as "id!" from towline.release_vanished_orphans($1) id"#, term);
        self.run(async |db| release.fetch_all(db).await).await
    }

    /// Ends the doubt about these services, which the cluster was seen to have as released.
    pub async fn end_doubt(&self, term: i64, services: &[&str]) -> Result<()> {
        let end = sqlx::query!(
            "update towline.service_states set doubted_after = null from towline.lead_mirror($1)
             where service_id = any($2)",
            term,
            services as &[&str]
        );
        self.run(async |db| end.execute(db).await).await.map(drop)
    }

    /// Whether the service may be put back as recorded without anyone's asking.
    pub async fn is_trusted(&self, service: &str) -> Result<bool> {
        let trusted = sqlx::query_scalar!(r#"select towline.is_trusted($1) as "trusted!""#, service);
        self.run(async |db| trusted.fetch_one(db).await).await
    }

    pub async fn recovery(&self) -> Result<Recovery> {
        let report = sqlx::query_scalar!(
            "with doubted as (select service_id, tenant_id, namespace, release, doubted_after
                              from towline.service_states where doubted_after is not null)
             select jsonb_build_object(
                 'cluster_uid', cluster_uid, 'awaits_comparison', towline.awaits_comparison(),
                 'replaced_at', towline.rfc3339(replaced_at), 'restored_at', towline.rfc3339(restored_at),
                 'unbuilt', array(select service_id from doubted
                                  where release is not null and doubted_after = 'replacement' order by 1),
                 'behind', array(select service_id from doubted
                                 where release is not null and doubted_after = 'restore' order by 1),
                 'orphans', array(
                     select jsonb_build_object(
                         'service_id', service_id, 'tenant_id', tenant_id, 'namespace', namespace,
                         'domains', array(select domain from towline.served_domains
                                          where service_id = d.service_id order by 1))
                     from doubted d where release is null and namespace is not null order by service_id))
             from towline.continuity"
        );
        parsed(self.run(async |db| report.fetch_one(db).await).await?)
    }
}

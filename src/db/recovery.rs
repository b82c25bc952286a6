//! The pool's record of which database and clusters it has, and of what is in doubt since one of them went back.

use serde_json::Value;
use sqlx::types::Json;

use super::{Db, Error, Result, parsed};
use crate::model::{
    recovery::Recovery,
    release::Write,
    restore::{Beat, Loss, Signs},
    task::TaskType,
};

/// How many tasks or services one statement takes.
const BATCH: i32 = 1000;

/// What a worker knows its cluster by.
#[derive(Debug)]
pub struct RecordedIdentity {
    /// `None` until a worker has reached a cluster.
    pub uid: Option<String>,
    pub version: i64,
    pub epoch: i64,
}

/// Some services' writes, all as recorded in one epoch of the cluster.
pub struct RecordedWrites {
    pub epoch: i64,
    pub last_service: String,
    pub writes: Vec<Write>,
}

impl Db {
    /// Counts the record up, and notes a restore if the database shows one to a worker whose last beat was `own`.
    pub async fn beat(&self, own: Option<Beat>) -> Result<Beat> {
        // The signs change between the two statements only if a restore has just come, or was just recorded.
        loop {
            let read = sqlx::query_scalar!("select towline.restore_signs()");
            let signs = self.run(async |db| read.fetch_one(db).await).await?;
            let loss = parsed::<Signs>(signs.clone())?.loss(own);
            let beat = sqlx::query_scalar!(
                "select jsonb_build_object('count', beats, 'at', beat_at) from towline.beat($1, $2, $3)",
                signs,
                loss != Loss::Nothing,
                loss == Loss::History
            );
            if let Some(record) = self.run(async |db| beat.fetch_optional(db).await).await? {
                return parsed(record);
            }
        }
    }

    /// Notes that a worker of this cluster has reached the database. `None` if the pool doesn't know its id.
    pub async fn hear_from_cluster(&self) -> Result<Option<RecordedIdentity>> {
        let hear = sqlx::query_as!(
            RecordedIdentity,
            r#"select uid, version as "version!", epoch as "epoch!"
               from towline.hear_from_cluster($1), towline.skip_flush()"#,
            self.cluster()
        );
        self.run(async |db| hear.fetch_optional(db).await).await
    }

    /// Returns the other id under which the pool has the cluster of that uid, if it has. Otherwise a new id becomes
    /// that cluster's.
    pub async fn join_cluster(&self, uid: &str) -> Result<Option<String>> {
        let join = sqlx::query_scalar!("select towline.join_cluster($1, $2)", self.cluster(), uid);
        self.run(async |db| join.fetch_one(db).await).await
    }

    /// `seen` is the cluster's uid and version, if it answers. False if another cluster is on record by now.
    pub async fn witness_cluster(
        &self,
        worker: &str,
        epoch: i64,
        seen: Option<(&str, i64)>,
        settings: &Value,
    ) -> Result<bool> {
        let (uid, version) = seen.unzip();
        let witness = sqlx::query_scalar!(
            r#"select towline.witness_cluster(towline.cluster_number($1), $2, $3, $4, $5, $6) as "held!""#,
            self.cluster(),
            worker,
            epoch,
            uid,
            version,
            settings
        );
        self.run(async |db| witness.fetch_one(db).await).await
    }

    /// The uids of the clusters that workers stand by. It can be asked before a migration.
    pub async fn witnessed_clusters(&self) -> Result<Vec<String>> {
        // Before schema 59, the one cluster's uid was in `continuity`.
        let read = sqlx::query_scalar!(
            "select distinct (to_jsonb(c) || to_jsonb(w)) ->> 'cluster_uid'
             from towline.continuity c, towline.cluster_witnesses w where seen_at > now() - interval '12 s'"
        );
        match self.run(async |db| read.fetch_all(db).await).await {
            Err(Error::NotMigrated) => Ok(Vec::new()),
            result => Ok(result?.into_iter().flatten().collect()),
        }
    }

    /// Records another cluster, unless workers still stand by that of the epoch. It returns those.
    pub async fn dispute_cluster(&self, worker: &str, epoch: i64, uid: &str, version: i64) -> Result<Vec<String>> {
        let dispute = sqlx::query_scalar!(
            r#"select towline.dispute_cluster(towline.cluster_number($1), $2, $3, $4, $5) as "witnesses!""#,
            self.cluster(),
            worker,
            epoch,
            uid,
            version
        );
        self.run(async |db| dispute.fetch_one(db).await).await
    }

    /// Records that the cluster of that epoch has gone back, whatever other workers say.
    pub async fn replace_cluster(&self, epoch: i64) -> Result<()> {
        let replace = sqlx::query!(
            "select from towline.replace_cluster(towline.cluster_number($1), $2, null, 0)",
            self.cluster(),
            epoch
        );
        self.run(async |db| replace.execute(db).await).await.map(drop)
    }

    /// Of the next services after that one. `None` if there are no more.
    pub async fn writes_after(&self, service: &str) -> Result<Option<RecordedWrites>> {
        let page = sqlx::query!(
            r#"select (select epoch from towline.cluster_records where number = towline.cluster_number($3)) as "epoch!",
                      max(service_id) as last_service, json_agg(writes) as "writes: Json<Vec<Vec<Write>>>"
               from (select service_id, writes from towline.service_states
                     where service_id > $1 and cluster_number = (select towline.cluster_number($3))
                     order by 1 limit $2) page"#,
            service,
            i64::from(BATCH),
            self.cluster()
        );
        let page = self.run(async |db| page.fetch_one(db).await).await?;
        let writes = page.writes.into_iter().flat_map(|writes| writes.0).flatten().collect();
        Ok(page.last_service.map(|last_service| RecordedWrites { epoch: page.epoch, last_service, writes }))
    }

    pub async fn awaits_comparison(&self) -> Result<bool> {
        let awaits = sqlx::query_scalar!(
            r#"select towline.awaits_comparison(towline.cluster_number($1)) as "awaits!""#,
            self.cluster()
        );
        self.run(async |db| awaits.fetch_one(db).await).await
    }

    /// Ends some of the tasks that a restore has brought back. False once none is left.
    pub async fn cancel_restored_tasks(&self, term: i64) -> Result<bool> {
        let cancel = sqlx::query_scalar!(
            r#"select towline.cancel_restored_tasks(towline.cluster_number($1), $2, $3) as "any!""#,
            self.cluster(),
            term,
            BATCH
        );
        self.run(async |db| cancel.fetch_one(db).await).await
    }

    /// Records a pull secret that was found in the cluster, unless it is a copy.
    pub async fn keep_pull_secret(&self, tenant: &str, namespace: &str) -> Result<()> {
        let keep = sqlx::query!(
            "select case when towline.keep_namespace(own, $1, $2)
                         then towline.record_pull_secret(own, $2, $1, true) is null end as kept
             from towline.cluster_number($3) own",
            tenant,
            namespace,
            self.cluster()
        );
        self.run(async |db| keep.fetch_one(db).await).await.map(drop)
    }

    /// Records the services that the mirror has objects of, and SQL doesn't know. Returns the ids of the new ones.
    pub async fn record_orphans(&self, term: i64) -> Result<Vec<String>> {
        let record = sqlx::query_scalar!(
            r#"select id as "id!" from towline.record_orphans(towline.cluster_number($1), $2, $3) id"#,
            self.cluster(),
            term,
            TaskType::Suspend.to_string()
        );
        self.run(async |db| record.fetch_all(db).await).await
    }

    pub async fn finish_comparison(&self, term: i64) -> Result<()> {
        let finish =
            sqlx::query!("select from towline.finish_comparison(towline.cluster_number($1), $2)", self.cluster(), term);
        self.run(async |db| finish.execute(db).await).await.map(drop)
    }

    /// Nothing is repaired until the next comparison has finished.
    pub async fn void_comparison(&self, term: i64) -> Result<()> {
        let void = sqlx::query!(
            "update towline.cluster_records set compared_in_term = null
             where number = (select towline.cluster_number($1)) and compared_in_term = $2",
            self.cluster(),
            term
        );
        self.run(async |db| void.execute(db).await).await.map(drop)
    }

    /// Frees the namespace and domains of each orphan whose objects are gone, and returns their ids.
    pub async fn release_vanished_orphans(&self, term: i64) -> Result<Vec<String>> {
        let release = sqlx::query_scalar!(
            r#"select id as "id!" from towline.release_vanished_orphans(towline.cluster_number($1), $2) id"#,
            self.cluster(),
            term
        );
        self.run(async |db| release.fetch_all(db).await).await
    }

    /// Ends the doubt about these services, which the cluster was seen to have as released.
    pub async fn end_doubt(&self, term: i64, services: &[&str]) -> Result<()> {
        let end = sqlx::query!(
            "update towline.service_states set doubted_after = null
             from towline.lead_mirror(towline.cluster_number($1), $2) where service_id = any($3)",
            self.cluster(),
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

    /// One for each cluster.
    pub async fn recoveries(&self) -> Result<Vec<Recovery>> {
        let report = sqlx::query_scalar!(
            "with doubted as (select service_id, tenant_id, namespace, cluster_number, release, doubted_after
                              from towline.service_states where doubted_after is not null)
             select coalesce(jsonb_agg(jsonb_build_object(
                 'cluster_id', case when towline.has_several_clusters() then id end,
                 'awaits_comparison', towline.awaits_comparison(number), 'replaced_at', towline.rfc3339(replaced_at),
                 'restored_at', (select towline.rfc3339(restored_at) from towline.continuity),
                 'unbuilt', array(select service_id from doubted where cluster_number = number
                                  and release is not null and doubted_after = 'replacement' order by 1),
                 'behind', array(select service_id from doubted where cluster_number = number
                                 and release is not null and doubted_after = 'restore' order by 1),
                 'strays', array(select format('%s (tenant %s, namespace %s)', service_id, tenant_id, namespace)
                                 from towline.strays s
                                 where cluster_number = number and towline.is_astray(s) order by service_id),
                 'orphans', array(
                     select jsonb_build_object(
                         'service_id', service_id, 'tenant_id', tenant_id, 'namespace', namespace,
                         'domains', array(select domain from towline.served_domains
                                          where service_id = d.service_id order by 1))
                     from doubted d where cluster_number = number and release is null and namespace is not null
                     order by service_id)) order by number), '[]')
             from towline.cluster_records
             where removed_at is null and ($1::text is null or number = (select towline.cluster_number($1)))",
            self.cluster()
        );
        parsed(self.run(async |db| report.fetch_one(db).await).await?)
    }
}

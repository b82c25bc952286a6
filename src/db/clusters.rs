//! The pool's clusters: which there are, and which of them a service or a tenant is in.

use serde::Deserialize;
use serde_json::Value;

use super::{Db, Result, ledger::Ticket, parsed};
use crate::model::{name::Id, report::ClusterSummary};

/// How many tenants or tasks one statement moves.
const BATCH: i32 = 500;

/// What it takes to work with a cluster from outside its workers.
#[derive(Clone, Debug, Deserialize)]
pub struct ClusterRecord {
    /// `None` until the pool's first worker has started.
    pub id: Option<String>,
    /// Of its namespace kube-system. `None` until a worker has reached it.
    pub uid: Option<String>,
    /// Those that describe it, as its workers have them.
    pub settings: Value,
    pub is_the_only_one: bool,
}

pub struct ClusterPulse {
    pub id: String,
    pub is_silent: bool,
    /// It has no ready worker, and tasks wait for one.
    pub holds_tasks_up: bool,
}

impl Db {
    /// The first cluster comes first.
    pub async fn clusters(&self) -> Result<Vec<ClusterSummary>> {
        let read = sqlx::query_scalar!(
            "select to_jsonb(array(
                 select to_jsonb(c) || jsonb_build_object(
                     'seen_at', towline.rfc3339(seen_at),
                     'ready_workers', (select count(*) from towline.ready_workers where cluster_id = c.id),
                     'tenants', coalesce(tenants.count, 0), 'unfinished_tasks', coalesce(tasks.count, 0))
                 from towline.clusters c
                 left join (select cluster, count(*) from towline.tenants_in_clusters() group by 1) tenants
                     on cluster = number
                 left join (select runs_in, count(*) from towline.tasks where finished_at is null group by 1) tasks
                     on runs_in = number
                 order by number))"
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// There are none unless the pool has several clusters. It is cheap enough for every worker to keep asking.
    pub async fn cluster_pulses(&self) -> Result<Vec<ClusterPulse>> {
        let read = sqlx::query_as!(
            ClusterPulse,
            r#"select id as "id!", silent as "is_silent!", not ready and (
                          exists (select from towline.tasks
                                  where runs_in = number and state = 'queued' and runnable_at is not null)
                          or exists (select from towline.tasks
                                     where runs_in = number and state = 'running' and parked_at_ms is null)
                      ) as "holds_tasks_up!"
               from towline.clusters where towline.has_several_clusters()"#
        );
        self.run(async |db| read.fetch_all(db).await).await
    }

    /// The first cluster comes first.
    pub async fn cluster_records(&self) -> Result<Vec<ClusterRecord>> {
        let read = sqlx::query_scalar!(
            "select jsonb_agg(towline.describe_cluster(number) order by number)
             from towline.cluster_records where removed_at is null"
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// Where a service's objects are, or would be. For one that is on no record, that is the first cluster.
    pub async fn cluster_of(&self, service: &str) -> Result<ClusterRecord> {
        let read = sqlx::query_scalar!(
            "select towline.describe_cluster(coalesce(towline.cluster_of_service($1), towline.first_cluster()))",
            service
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    pub async fn cluster_ids(&self) -> Result<Vec<String>> {
        Ok(self.cluster_records().await?.into_iter().filter_map(|record| record.id).collect())
    }

    pub async fn cluster_with_uid(&self, uid: &str) -> Result<Option<ClusterRecord>> {
        Ok(self.cluster_records().await?.into_iter().find(|record| record.uid.as_deref() == Some(uid)))
    }

    /// Confined to the tenant's cluster, or for a tenant that is on no record to none.
    pub async fn in_cluster_of(&self, tenant: &str) -> Result<Self> {
        let read = sqlx::query_scalar!("select towline.cluster_id(towline.cluster_of_tenant($1))", tenant);
        Ok(self.confined_to(self.run(async |db| read.fetch_one(db).await).await?.as_deref()))
    }

    /// Whether a restore has found objects in this cluster whose tenant it has in another.
    pub async fn has_strays(&self) -> Result<bool> {
        let read = sqlx::query_scalar!(
            r#"select exists (select from towline.strays where cluster_number = towline.cluster_number($1)) as "any!""#,
            self.cluster()
        );
        self.run(async |db| read.fetch_one(db).await).await
    }

    /// The namespaces in other clusters where a restore has found objects of the tenant.
    pub async fn places_of_strays(&self, tenant: &str) -> Result<Vec<String>> {
        let read = sqlx::query_scalar!(
            r#"select distinct towline.place_of(s) as "place!" from towline.strays s where tenant_id = $1 order by 1"#,
            tenant
        );
        self.run(async |db| read.fetch_all(db).await).await
    }

    /// What is on record of that cluster, also after its removal, or without an id of all. `None` if none had the id.
    pub async fn history_of(&self, cluster: Option<&str>) -> Result<Option<Self>> {
        let Some(id) = cluster else { return Ok(Some(self.confined_to(None))) };
        let read = sqlx::query_scalar!(r#"select towline.last_number_of($1) is not null as "any!""#, id);
        let has_had_it = self.run(async |db| read.fetch_one(db).await).await?;
        Ok(has_had_it.then(|| self.confined_to(cluster)))
    }

    /// What the name of this cluster's queue of tickets ends in, if anything.
    pub async fn ticket_queue(&self) -> Result<Option<String>> {
        let read = sqlx::query_scalar!("select towline.ticket_queue(towline.cluster_number($1))", self.cluster());
        self.run(async |db| read.fetch_one(db).await).await
    }

    /// Returns the end of the name of the queue that the cluster has had to itself, if any.
    pub async fn rename_cluster(&self, old: &Id, new: &Id) -> Result<Option<String>> {
        let rename = sqlx::query_scalar!("select towline.rename_cluster($1, $2)", &**old, &**new);
        self.for_long().run(async |db| rename.fetch_one(db).await).await
    }

    /// Returns the same.
    pub async fn remove_cluster(&self, id: &Id) -> Result<Option<String>> {
        let remove = sqlx::query_scalar!("select towline.remove_cluster($1)", &**id);
        self.for_long().run(async |db| remove.fetch_one(db).await).await
    }

    /// Has tasks follow the tenants that have changed their cluster, and returns their tickets.
    pub async fn follow_moves(&self) -> Result<Vec<Ticket>> {
        let follow = sqlx::query_scalar!(
            "select case when exists (select from towline.moved_tenants) then towline.follow_moves($1) else '[]' end",
            BATCH
        );
        parsed(self.run(async |db| follow.fetch_one(db).await).await?)
    }

    /// Does for the clusters that have no ready worker what needs none of theirs: it ends the tasks that were
    /// cancelled, and brings to this cluster those that any can run.
    pub async fn stand_in(&self) -> Result<Vec<Ticket>> {
        let stand_in = sqlx::query_scalar!(
            "select towline.finish_cancellations(own, $2) || towline.adopt_tasks(own, $2)
             from towline.cluster_number($1) own",
            self.cluster(),
            BATCH
        );
        parsed(self.run(async |db| stand_in.fetch_one(db).await).await?)
    }
}

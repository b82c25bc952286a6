//! Decides when a worker that starts may migrate the database.
//!
//! A migration shuts the older workers out, and there is no way back. So a worker begins one only once it has
//! reached the broker and the cluster, and has every right that it needs. Until then the older ones go on serving.

use crate::{
    broker::{self, Broker},
    cluster::Cluster,
    db::{self, Db, schema::Migrated},
    health::{Health, Requirement},
    net::backoff::Backoff,
};

const WAITING: &str = "it is migrated once this worker has the broker, the cluster and every right that it needs";

pub struct Migration<'a> {
    pub db: &'a Db,
    pub broker: &'a Broker,
    pub cluster: &'a Cluster,
    pub health: &'a Health,
    pub pool: &'a str,
}

enum Try {
    /// The schema needed none.
    Current,
    /// This worker could not serve yet.
    Premature,
    Made(Migrated),
}

impl Migration<'_> {
    /// Returns once the schema is current, whoever has made it so. It waits out an outage, and gives up on a database
    /// that this worker must not serve.
    pub async fn run(&self) -> db::Result<()> {
        let mut backoff = Backoff::default();
        loop {
            match self.try_once().await {
                Ok(Try::Current) => return Ok(()),
                Ok(Try::Made(Migrated::Done)) => continue,
                Ok(Try::Made(Migrated::NotYet(obstacles))) => {
                    self.health.report(Requirement::Database, Err(obstacles));
                    // The try has paused already.
                    continue;
                }
                Ok(Try::Premature) => self.health.report(Requirement::Database, Err(WAITING)),
                Err(error @ db::Error::Unavailable(_)) => self.health.report(Requirement::Database, Err(error)),
                Err(error) => return Err(error),
            }
            backoff.sleep().await;
        }
    }

    /// A migration may wait long for its locks, so each try looks again at whether this worker could serve.
    async fn try_once(&self) -> db::Result<Try> {
        if !self.db.needs_migration(self.pool).await? {
            return Ok(Try::Current);
        }
        let broker = self.check_broker().await;
        let could_serve = broker.is_ok() && self.health.missing().cluster_serves_us();
        self.health.report(Requirement::Broker, broker);
        if !could_serve || !self.has_the_pools_cluster().await? {
            return Ok(Try::Premature);
        }
        self.db.try_to_migrate(self.pool).await.map(Try::Made)
    }

    /// With another cluster, it would shut the old workers out and then wait for as long as they live.
    async fn has_the_pools_cluster(&self) -> db::Result<bool> {
        let Ok(reached) = self.cluster.identity().await else { return Ok(false) };
        let served = self.db.witnessed_clusters().await?;
        let is_another = !served.is_empty() && !served.contains(&reached.uid);
        if is_another {
            let reason = "this worker reaches another cluster than the running workers do";
            self.health.report(Requirement::Identity, Err(reason));
        }
        Ok(!is_another)
    }

    async fn check_broker(&self) -> broker::Result<()> {
        let link = self.broker.open_declared("migration").await?;
        let rights = link.check_rights().await;
        link.close().await;
        rights
    }
}

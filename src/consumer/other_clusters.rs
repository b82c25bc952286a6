//! What every worker does for the pool's other clusters, which may be unable to do it themselves.

use std::time::Duration;

use tokio::sync::SetOnce;

use super::tickets::Tickets;
use crate::{
    db::Db,
    health::{
        Health, Missing,
        stalls::{Stall, Stalls},
    },
    telemetry::metrics::METRICS,
};

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct OtherClusters<'a> {
    pub db: &'a Db,
    pub quick_db: &'a Db,
    pub tickets: &'a Tickets,
    pub health: &'a Health,
    pub stalls: &'a Stalls,
    /// Set once the pool has had a second cluster. One that was removed may still have left tasks.
    pub exist: &'a SetOnce<()>,
}

impl OtherClusters<'_> {
    pub async fn run(&self) {
        self.exist.wait().await;
        tokio::join!(self.reroute(), self.watch());
    }

    /// Makes runnable the tasks that wait for the wrong cluster.
    async fn reroute(&self) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.health.until(Missing::database_is_up).await;
            self.tickets.issue(self.db.follow_moves().await.unwrap_or_default());
            if self.health.missing().can_work() {
                self.tickets.issue(self.db.stand_in().await.unwrap_or_default());
            }
        }
    }

    /// A cluster that is cut off can't say so itself.
    async fn watch(&self) {
        loop {
            self.health.until_database_stays_up(INTERVAL).await;
            let Ok(clusters) = self.quick_db.cluster_pulses().await else { continue };
            METRICS.silent_clusters(clusters.iter().map(|cluster| (&*cluster.id, cluster.is_silent)));
            for cluster in &clusters {
                let subject = format!("cluster {}", cluster.id);
                if cluster.holds_tasks_up {
                    self.stalls.note(Stall::Cluster, subject, "has no ready worker, so its tasks wait");
                } else {
                    self.stalls.clear(Stall::Cluster, subject);
                }
            }
        }
    }
}

//! Once a second: renews this worker's leases, and says that it is alive.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::Consumer;
use crate::{
    db::{self, Db, workers::Presence},
    health::Need,
    telemetry::metrics::METRICS,
};

const INTERVAL: Duration = Duration::from_secs(1);

impl Consumer {
    pub(super) async fn run_heartbeat(&self) {
        // Its own connection, so that tasks which wait for a lock can't starve their own leases.
        let db = self.context.db.quick(1);
        METRICS.slots.set(self.limits.max_tasks.into());
        loop {
            self.health().report(Need::Database, self.beat(&db).await);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Leases come first, so that after an outage a worker has renewed its own before it rescues any.
    async fn beat(&self, db: &Db) -> db::Result<()> {
        let leases = Vec::from_iter(self.leases().values().cloned());
        if !leases.is_empty() {
            let (held, asked_at) =
                (Vec::from_iter(leases.iter().map(|lease| (lease.hold.clone(), lease.waited()))), Instant::now());
            let mut orders: HashMap<_, _> = db.renew(&self.worker_id, &held).await?.into_iter().collect();
            leases.iter().for_each(|lease| lease.renewed(asked_at, orders.remove(&lease.hold)));
        }
        let mut missing = self.health().missing().lines();
        missing.retain(|line| !line.starts_with(&Need::Database.to_string()));
        db.announce_worker(&Presence {
            id: &self.worker_id,
            capacity: self.limits.max_tasks.into(),
            running: leases.len(),
            missing,
        })
        .await
    }
}

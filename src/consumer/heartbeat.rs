//! Once a second: renews this worker's leases, and says that it is alive.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::Consumer;
use crate::{
    controller::lease::Lease,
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
        let renewal = self.renew(db, &leases).await;
        if renewal.as_ref().is_err_and(db::Error::is_outage) {
            return renewal;
        }
        // A worker whose renewals wait for a lock must still be able to say so.
        let mut missing = self.health().missing().lines();
        missing.retain(|line| !line.starts_with(&Need::Database.to_string()));
        db.announce_worker(&Presence {
            id: &self.worker_id,
            capacity: self.limits.max_tasks.into(),
            running: leases.len(),
            missing,
            stalls: self.stalls.lines(),
        })
        .await?;
        renewal
    }

    async fn renew(&self, db: &Db, leases: &[Arc<Lease>]) -> db::Result<()> {
        if leases.is_empty() {
            return Ok(());
        }
        let held = Vec::from_iter(leases.iter().map(|lease| (lease.hold.clone(), lease.waited())));
        let asked_at = Instant::now();
        let mut orders: HashMap<_, _> = db.renew(&self.worker_id, &held).await?.into_iter().collect();
        for lease in leases {
            lease.renewed(asked_at, orders.remove(&lease.hold));
        }
        Ok(())
    }
}

//! Looks for what is stuck without any statement of this worker's having failed.

use std::time::{Duration, Instant};

use super::distance::RoundTrips;
use crate::{
    broker::{Queue, publisher::Publisher},
    db::Db,
    health::{
        Health, Requirement,
        stalls::{Stall, Stalls},
    },
    telemetry::metrics::METRICS,
};

const INTERVAL: Duration = Duration::from_secs(2);
/// Longer than a batch may take, and short enough that a stall shows within 15 s. The broker can take a little longer
/// to replace a silent consumer, and that is a stall too.
const QUEUE_PATIENCE: Duration = Duration::from_secs(12);

pub(super) struct Watchdog<'a> {
    pub db: &'a Db,
    pub quick_db: &'a Db,
    pub publisher: &'a Publisher,
    pub health: &'a Health,
    pub stalls: &'a Stalls,
    pub to_broker: &'a RoundTrips,
}

impl Watchdog<'_> {
    pub async fn run(&self) {
        tokio::join!(self.watch_locks(), self.watch_queue());
    }

    async fn watch_locks(&self) {
        loop {
            for holder in self.db.lock_holders().await.unwrap_or_default() {
                self.stalls.note(Stall::Lock, holder, "holds a lock that Towline waits for");
            }
            for &kind in Stall::ALL {
                METRICS.stalls(kind, self.stalls.count(kind));
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// The active consumer may be a stranger, or a worker that can't tell that it is stuck.
    async fn watch_queue(&self) {
        let mut last_empty = Instant::now();
        loop {
            tokio::time::sleep(INTERVAL).await;
            if self.waiting_messages().await == 0 {
                last_empty = Instant::now();
            }
            if last_empty.elapsed() >= QUEUE_PATIENCE
                && self.quick_db.queue_intake_idle().await.is_ok_and(|idle| idle >= QUEUE_PATIENCE)
            {
                self.stalls.note(
                    Stall::Intake,
                    "the task queue",
                    "has messages, and its active consumer takes none in",
                );
            }
        }
    }

    /// None count during an outage, which is reported as that.
    async fn waiting_messages(&self) -> u32 {
        let is_out = [Requirement::Database, Requirement::Broker].iter().any(|need| self.health.missing().has(need));
        let Some(link) = self.publisher.link().filter(|_| !is_out) else { return 0 };
        let asked_at = Instant::now();
        let Ok((messages, _)) = link.inspect(Queue::Tasks).await else { return 0 };
        self.to_broker.note(asked_at.elapsed());
        messages
    }
}

//! Takes tasks in, hands them to the executor, and settles how each attempt ends.
//!
//! ```text
//! <pool>.tasks -> intake -> ledger -> <pool>.work -> gate -> claim -> attempt -> outcome -> relay
//!                 inbox  ->                          rescue ->
//! ```

mod attempt;
mod claims;
mod dead_letters;
mod gate;
mod heartbeat;
mod inbox;
mod intake;
mod last_attempt;
mod recorder;
mod relay;
mod rescue;
mod subscription;
mod tickets;
mod watchdog;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::tickets::Tickets;
use crate::{
    broker::{Broker, publisher::Publisher},
    db::{
        Db,
        batches::Batches,
        ledger::{Claimed, Conclusion, Eligible, LeaseId},
    },
    executor::Context,
    health::{
        Health,
        stalls::{Stall, Stalls},
    },
    leases::{
        lease::{Lease, Pulse},
        slots::Slots,
    },
};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_tasks: u16,
    pub retention: Duration,
}

pub struct Consumer {
    worker_id: String,
    context: Context,
    /// For claims and events, which shouldn't wait behind the tasks' own statements.
    quick_db: Db,
    broker: Broker,
    limits: Limits,
    publisher: Publisher,
    tickets: Tickets,
    slots: Arc<Slots>,
    /// Each free slot asks for one task.
    claims: Batches<Eligible, (), Option<Claimed>>,
    /// By tenant, so that a lock on one tenant's rows holds up no other's outcomes.
    conclusions: Batches<Option<String>, Conclusion, bool>,
    /// Held by the one task that runs alone.
    solitude: tokio::sync::Mutex<()>,
    pulse: Arc<Pulse>,
    leases: Mutex<HashMap<LeaseId, Arc<Lease>>>,
    attempts: TaskTracker,
    stalls: Stalls,
    /// Asks for a round of rescue before the next is due.
    rescue_now: Notify,
    draining: CancellationToken,
}

impl Consumer {
    pub fn new(
        worker_id: String,
        context: Context,
        broker: Broker,
        limits: Limits,
        draining: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            worker_id,
            quick_db: context.db.quick(2),
            context,
            broker,
            limits,
            publisher: Publisher::default(),
            tickets: Tickets::default(),
            slots: Slots::new(limits.max_tasks.into()),
            claims: Batches::default(),
            conclusions: Batches::default(),
            solitude: tokio::sync::Mutex::default(),
            pulse: Arc::default(),
            leases: Mutex::default(),
            attempts: TaskTracker::default(),
            stalls: Stalls::default(),
            rescue_now: Notify::default(),
            draining,
        })
    }

    /// Works until it is told to drain, and returns when its tasks have been handed over.
    pub async fn run(self: &Arc<Self>) {
        let work = async {
            tokio::join!(
                self.run_intake(),
                self.run_gate(),
                self.draining.run_until_cancelled(async {
                    tokio::join!(
                        self.run_rescue(),
                        self.run_lending(),
                        self.run_inbox(),
                        self.run_expiry(),
                        self.run_watchdog()
                    )
                }),
                async {
                    self.draining.cancelled().await;
                    self.leases.lock().values().for_each(|lease| lease.drain());
                }
            );
            self.attempts.close();
            self.attempts.wait().await;
            self.flush().await;
        };
        let support = async {
            tokio::join!(
                self.run_heartbeat(),
                self.pulse.clock.run(self.health()),
                self.publisher.run(&self.broker, self.health()),
                self.run_tickets(),
                self.run_relay()
            )
        };
        tokio::select! { () = work => {}, _ = support => {} }
    }

    fn health(&self) -> &Health {
        &self.context.health
    }

    fn note_locked(&self, task: &str, holder: Option<&str>) {
        let subject = format!("task {task}");
        match holder {
            Some(holder) => {
                self.stalls.note(Stall::Lock, subject, format_args!("waits for a lock that {holder} holds"))
            }
            None => self.stalls.note_vaguely(Stall::Lock, subject, "waits for a lock that another session holds"),
        }
    }

    /// Deletes finished tasks once they are older than the retention.
    async fn run_expiry(&self) {
        let interval = (self.limits.retention / 4).clamp(Duration::from_secs(1), Duration::from_secs(60));
        loop {
            tokio::time::sleep(interval).await;
            while self.context.db.expire(self.limits.retention).await.unwrap_or(false) {}
        }
    }
}

//! Finds in SQL what no ticket will bring: a dead worker's tasks, parked or not, those whose ticket was lost, and
//! those whose turn came without their being made runnable.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::Consumer;
use crate::{
    db::{
        ledger::Eligible,
        stalls::{Overlooked, Unclaimed},
    },
    health::{Missing, Requirement, stalls::Stall},
    telemetry::metrics::METRICS,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A task that is younger than this probably has a ticket on its way to a less busy worker.
const TICKET_TIME: Duration = Duration::from_millis(500);
/// The pool looks at this many lines this often, so that the cost doesn't grow with the backlog.
const LINES_A_LOOK: i32 = 1000;
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

impl Consumer {
    pub(super) async fn run_rescue(self: &Arc<Self>) {
        tokio::join!(self.claim_without_tickets(), self.promote_overlooked(), self.requeue_orphans());
    }

    async fn claim_without_tickets(self: &Arc<Self>) {
        let mut last_look = Instant::now();
        loop {
            _ = tokio::time::timeout(INTERVAL, self.rescue_now.notified()).await;
            self.health().until(Missing::can_work).await;
            let has_tickets = self.publisher.link().is_some() && !self.health().missing().has(&Requirement::Broker);
            let eligible = Eligible::older_than(if has_tickets { TICKET_TIME } else { Duration::ZERO });
            while let Some(slot) = self.slots.try_reserve() {
                if self.claim_without_ticket(slot, eligible).await {
                    continue;
                }
                if last_look.elapsed() >= LOOK_INTERVAL {
                    self.note_unclaimed().await;
                    last_look = Instant::now();
                }
                break;
            }
        }
    }

    /// This worker has room and can claim nothing, so whatever is left to claim is stuck.
    async fn note_unclaimed(&self) {
        for Unclaimed { id, holder } in self.quick_db.locked_and_unclaimed().await.unwrap_or_default() {
            self.note_locked(&id, Some(&holder));
        }
    }

    async fn requeue_orphans(&self) {
        loop {
            self.health().until(Missing::database_is_up).await;
            // After an outage every worker looks gone, until it has had time for a heartbeat.
            let outage = self.health().until(|missing| missing.has(&Requirement::Database));
            if tokio::time::timeout(LOOK_INTERVAL, outage).await.is_ok() {
                continue;
            }
            while let Some(tickets) = self.context.db.requeue_orphans().await.ok().filter(|it| !it.is_empty()) {
                self.issue(tickets);
                self.context.outbox.notify_one();
            }
        }
    }

    async fn promote_overlooked(&self) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            self.health().until(Missing::database_is_up).await;
            self.issue(self.context.db.fill_vacated_places().await.unwrap_or_default());
            let overlooked = self.context.db.promote_overlooked(LOOK_INTERVAL, LINES_A_LOOK).await;
            for Overlooked { id, ticket, holder } in overlooked.unwrap_or_default() {
                match (ticket, holder) {
                    (Some(ticket), _) => {
                        tracing::warn!(
                            task = id,
                            "task {id} should have been runnable and was not, so rescue promoted it"
                        );
                        METRICS.overlooked_tasks.inc();
                        self.issue([ticket.0]);
                    }
                    (None, Some(holder)) => {
                        let cause = format!("should be runnable, but {holder} has locked it");
                        self.stalls.note(Stall::Turn, format_args!("task {id}"), cause);
                    }
                    // A short transaction has it, and the next look will tell.
                    (None, None) => {}
                }
            }
        }
    }
}

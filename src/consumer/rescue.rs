//! Finds in SQL what no ticket will bring: a dead worker's tasks, those whose ticket was lost, and
//! those whose turn came without their being made runnable.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::Consumer;
use crate::{
    db::stalls::{Overlooked, Unclaimed},
    health::{Missing, Need},
    model::task::TaskType,
    stalls::Stall,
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
        tokio::join!(self.claim_without_tickets(), self.promote_overlooked());
    }

    async fn claim_without_tickets(self: &Arc<Self>) {
        let mut last_look = Instant::now();
        loop {
            _ = tokio::time::timeout(INTERVAL, self.rescue_now.notified()).await;
            self.health().until(Missing::can_work).await;
            let has_tickets = self.publisher.link().is_some() && !self.health().missing().has(&Need::Broker);
            while let Ok(slot) = self.slots.clone().try_acquire_owned() {
                let consumer = self.clone();
                let (claimed, answer) = tokio::sync::oneshot::channel();
                // A claim that is made must be run or handed over, even if this loop is dropped.
                self.attempts.spawn(async move {
                    let Ok(Some(claim)) = consumer.claim(if has_tickets { TICKET_TIME } else { Duration::ZERO }).await
                    else {
                        return;
                    };
                    _ = claimed.send(());
                    consumer.attempt(claim, slot).await;
                    consumer.rescue_now.notify_one();
                });
                if answer.await.is_ok() {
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
        for Unclaimed { id, task_type, holder } in self.quick_db.unclaimed().await.unwrap_or_default() {
            if let Some(holder) = holder {
                self.note_locked(&id, Some(&holder));
            } else if task_type.parse::<TaskType>().is_err() {
                let cause = format!("has the type {task_type:?}, and no worker that knows it has taken it");
                self.stalls.note(Stall::Turn, format_args!("task {id}"), cause);
            }
        }
    }

    async fn promote_overlooked(&self) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            self.health().until(|missing| !missing.has(&Need::Database)).await;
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

    pub(super) fn note_locked(&self, task: &str, holder: Option<&str>) {
        let subject = format!("task {task}");
        match holder {
            Some(holder) => {
                self.stalls.note(Stall::Lock, subject, format_args!("waits for a lock that {holder} holds"))
            }
            None => self.stalls.note_vaguely(Stall::Lock, subject, "waits for a lock that another session holds"),
        }
    }
}

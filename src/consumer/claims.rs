//! Claims tasks: for a ticket, without one, or for a tenant that has fewer slots than another.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::Consumer;
use crate::{
    db::{
        self,
        ledger::{Claimed, Eligible},
    },
    health::Missing,
    leases::{lease::Lease, slots::Slot},
};

/// How often a full worker looks for a tenant to lend a slot to.
const LENDING_INTERVAL: Duration = Duration::from_millis(200);
/// A task that is younger than this may be on its way to a worker that has room.
const LENDING_AGE: Duration = Duration::from_millis(150);

pub(super) struct Claim {
    pub task: Claimed,
    pub lease: Arc<Lease>,
    pub slot: Slot,
}

impl Consumer {
    pub(super) async fn claim(&self, mut slot: Slot, eligible: Eligible) -> db::Result<Option<Claim>> {
        let asked_at = Instant::now();
        let claim_for = async |slots: Vec<()>| {
            let tasks = self.quick_db.claim(&self.worker_id, slots.len(), eligible, || self.slots.turn()).await?;
            let mut tasks = tasks.into_iter();
            Ok(slots.iter().map(|()| tasks.next()).collect())
        };
        let Some(task) = self.claims.ask(eligible, (), claim_for).await? else { return Ok(None) };
        slot.assign(task.tenant_id.as_deref().unwrap_or_default());
        let lease = Arc::new(Lease::new(&task, asked_at, self.pulse.clone()));
        Ok(Some(Claim { task, lease, slot }))
    }

    /// Claims a task and starts it. False if there was none.
    pub(super) async fn claim_without_ticket(self: &Arc<Self>, slot: Slot, eligible: Eligible) -> bool {
        let consumer = self.clone();
        let (claimed, answer) = tokio::sync::oneshot::channel();
        // A claim that is made must be run or handed over, even if the caller is dropped.
        self.attempts.spawn(async move {
            let Ok(Some(claim)) = consumer.claim(slot, eligible).await else { return };
            _ = claimed.send(());
            let freed = claim.slot.freed();
            let ask_for_the_next = async {
                freed.cancelled().await;
                consumer.rescue_now.notify_one();
            };
            tokio::join!(consumer.attempt(claim), ask_for_the_next);
        });
        answer.await.is_ok()
    }

    /// While all slots are taken, gives those of waiting tasks to tenants that hold at least two fewer.
    pub(super) async fn run_lending(self: &Arc<Self>) {
        loop {
            self.slots.until_lendable().await;
            tokio::time::sleep(LENDING_INTERVAL).await;
            self.health().until(Missing::can_work).await;
            while let Some((slot, most_held)) = self.slots.try_borrow() {
                if !self.claim_without_ticket(slot, Eligible { min_age: LENDING_AGE, most_held }).await {
                    break;
                }
                self.slots.evict_lender();
            }
        }
    }
}

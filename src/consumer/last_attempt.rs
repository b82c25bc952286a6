//! A task whose workers have died under it may be what kills them. So its last attempt runs alone,
//! where it takes no other task along, and no other can be the death of it.
//!
//! It waits for that without a slot, and keeps others from theirs for a few seconds at most.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;

use crate::{
    executor::{self, Attempt, Result, interrupts},
    leases::slots::Slots,
};

/// How long it waits for the worker to fall empty by itself.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long the others then get to finish their writes.
const CLEARING: Duration = Duration::from_secs(1);
/// How long it has the worker to itself, unless it waits or ends sooner. Reading and rendering a
/// service, which is where a task can exhaust a worker, is long done by then.
const SOLITUDE: Duration = Duration::from_secs(3);

pub(super) fn must_run_alone(attempt: &Attempt) -> bool {
    // A task that has no attempt left only ends, and needn't be alone for that.
    !attempt.task.lapses.is_empty() && attempt.task.strikes + 1 == attempt.context.max_attempts
}

pub(super) struct Solitude {
    slots: Arc<Slots>,
    /// Held by the one task that runs alone.
    turn: Mutex<()>,
}

impl Solitude {
    pub fn new(slots: Arc<Slots>) -> Self {
        Self { slots, turn: Mutex::default() }
    }

    pub async fn run<T>(&self, attempt: &Attempt<'_>, work: impl Future<Output = T>) -> Result<T> {
        attempt.slot.give_up();
        attempt.lease.park();
        let its_turn = async {
            if tokio::time::timeout(CLEARING, self.slots.until_empty()).await.is_err() {
                let so_far = attempt.task.message.as_deref().unwrap_or_default();
                attempt.report(&format!("{so_far}; its last attempt runs alone, once the others only wait")).await;
                _ = tokio::time::timeout(PATIENCE, self.slots.until_empty()).await;
            }
            let turn = self.turn.lock().await;
            let closure = self.slots.close();
            _ = tokio::time::timeout(CLEARING, self.slots.until_quiet()).await;
            (turn, closure)
        };
        let solitude = tokio::select! {
            solitude = its_turn => solitude,
            halt = interrupts::until_interrupted(attempt) => return Err(halt),
        };
        // A parked task loses no attempt if the worker dies. The yield lets the evicted tasks park,
        // so that the renewal which `wake` asks for records them too.
        self.slots.evict_waiting();
        tokio::task::yield_now().await;
        attempt.slot.take_back();
        attempt.lease.wake();

        let work = async {
            attempt.lease.fence().await?;
            Ok::<_, executor::Halt>(work.await)
        };
        let reopen = async {
            _ = tokio::time::timeout(SOLITUDE, self.slots.until_quiet()).await;
            drop(solitude);
            std::future::pending().await
        };
        tokio::select! {
            result = work => result,
            never = reopen => never,
        }
    }
}

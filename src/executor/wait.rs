//! How a task sleeps between two looks: with its slot, or parked.
//!
//! Nothing here ticks. It wakes for a watch event, for its lease, or at a moment that
//! [`advance`](crate::rollout::advance) has named.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Attempt;
use crate::{
    health::Missing,
    leases::lease::LeaseState,
    rollout::{Pending, Wait},
    store::Owner,
};

/// The least time between two reports of progress.
const QUIET: Duration = Duration::from_millis(250);
/// The same, before a reason that every change passes through.
const ROUTINE_QUIET: Duration = Duration::from_secs(3);

pub struct Waiter<'a> {
    attempt: &'a Attempt<'a>,
    lease_changes: watch::Receiver<LeaseState>,
    store_changes: Option<(Owner, watch::Receiver<()>)>,
    /// The last progress of this wait, and when it was reported or else when the wait began.
    reported: Option<(String, Instant)>,
    is_parked: bool,
    /// Its stored program was parked when the last worker let go of it, so that wait has stalled already.
    parks_at_once: bool,
}

#[derive(Debug, PartialEq)]
pub enum Woken {
    /// The lease was renewed or lost, and may bring an interrupt.
    ByLease,
    ToLook,
}

impl<'a> Waiter<'a> {
    pub fn new(attempt: &'a Attempt<'a>) -> Self {
        Self {
            attempt,
            lease_changes: attempt.lease.subscribe(),
            store_changes: None,
            reported: None,
            is_parked: false,
            parks_at_once: false,
        }
    }

    pub fn is_parked(&self) -> bool {
        self.is_parked
    }

    /// Listens for changes to that service's objects. True if it has only now begun to, and so may
    /// have missed one since the last look.
    pub fn listen(&mut self, on: Option<&Owner>) -> bool {
        if self.store_changes.as_ref().map(|(owner, _)| owner) == on {
            return false;
        }
        self.store_changes = on.map(|owner| (owner.clone(), self.attempt.context.store.listen(owner)));
        true
    }

    /// Whether this reason is to be reported now. It then counts as reported.
    pub fn is_to_report(&mut self, pending: &Pending) -> bool {
        let is_due = self.report_in(pending) == Some(Duration::ZERO);
        if is_due {
            self.reported = Some((pending.message.clone(), Instant::now()));
        }
        is_due
    }

    fn report_in(&mut self, pending: &Pending) -> Option<Duration> {
        let (message, at) = self.reported.get_or_insert_with(|| (String::new(), Instant::now()));
        let quiet = if pending.is_routine { ROUTINE_QUIET } else { QUIET };
        if *message == pending.message { None } else { Some(quiet.saturating_sub(at.elapsed())) }
    }

    pub fn must_park(&self, wait: &Wait) -> bool {
        !self.is_parked && (!wait.needs_slot || self.parks_at_once || !self.attempt.slot.is_held())
    }

    pub fn park(&mut self) {
        self.is_parked = true;
        self.parks_at_once = false;
        self.attempt.slot.give_up();
        self.attempt.lease.park();
    }

    /// For a stored program that was parked when the last worker let go of it.
    pub fn park_at_once(&mut self) {
        self.parks_at_once = true;
    }

    pub async fn sleep(&mut self, wait: &Wait) -> Woken {
        let Attempt { lease, slot, context, .. } = self.attempt;
        lease.start_waiting();
        slot.start_waiting();
        let pause = self.report_in(&wait.pending).map_or(wait.look_again_in, |due| due.min(wait.look_again_in));
        let is_parked = self.is_parked;
        let store_changes = &mut self.store_changes;
        let store_change = async {
            match store_changes {
                Some((_, changes)) => _ = changes.changed().await,
                None => std::future::pending().await,
            }
        };
        let time_to_look = async {
            tokio::select! {
                () = store_change => {}
                () = tokio::time::sleep(pause) => {}
                () = slot.freed().cancelled_owned(), if !is_parked => {}
            }
            // Only a ready store is believed.
            context.health.until(Missing::store_is_ready).await;
        };
        tokio::select! {
            () = time_to_look => Woken::ToLook,
            _ = self.lease_changes.changed() => Woken::ByLease,
        }
    }

    /// Ends the wait, if there is one. A task that wakes takes a slot even if none is free.
    pub fn stop(&mut self) {
        // Every wait has set this by the time it sleeps, so it is unset only when there is no wait.
        if self.reported.take().is_none() {
            return;
        }
        self.is_parked = false;
        self.attempt.lease.stop_waiting();
        self.attempt.lease.wake();
        self.attempt.slot.take_back();
    }
}

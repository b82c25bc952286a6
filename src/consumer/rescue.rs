//! Claims from SQL what no ticket will bring: a dead worker's tasks, and those whose ticket was lost.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::claims::Claims;
use crate::{
    broker::publisher::Publisher,
    db::{Db, ledger::Eligible, stalls::Unclaimed},
    health::{Health, Missing, Requirement, stalls::Stalls},
    leases::slots::Slots,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A task that is younger than this probably has a ticket on its way to a less busy worker.
const TICKET_TIME: Duration = Duration::from_millis(500);
/// The least time between two looks at what is left unclaimed.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Rescue<'a> {
    pub db: &'a Db,
    pub claims: &'a Arc<Claims>,
    pub slots: &'a Arc<Slots>,
    pub publisher: &'a Publisher,
    pub health: &'a Health,
    pub stalls: &'a Stalls,
}

impl Rescue<'_> {
    pub async fn run(&self) {
        let mut last_look = Instant::now();
        loop {
            _ = tokio::time::timeout(INTERVAL, self.claims.rescue_now.notified()).await;
            self.health.until(Missing::can_work).await;
            let has_tickets = self.publisher.link().is_some() && !self.health.missing().has(&Requirement::Broker);
            let eligible = Eligible::older_than(if has_tickets { TICKET_TIME } else { Duration::ZERO });
            while let Some(slot) = self.slots.try_reserve() {
                if self.claims.start_without_ticket(slot, eligible).await {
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
        for Unclaimed { id, holder } in self.db.locked_and_unclaimed().await.unwrap_or_default() {
            self.stalls.note_locked_task(&id, Some(&holder));
        }
    }
}

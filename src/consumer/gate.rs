//! Consumes tickets from its cluster's queue while this worker can use them.
//!
//! Tickets are all alike: each is good for whichever task the ledger hands out next. So none can
//! be overtaken for ever, and a ticket with nothing to claim is just acknowledged.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use lapin::{
    message::Delivery,
    options::{BasicAckOptions, BasicNackOptions},
};
use tokio_util::sync::CancellationToken;

use super::claims::Claims;
use crate::{
    broker::{self, Broker, Link, Queue},
    db::{Db, ledger::Eligible},
    health::{Health, Missing},
    leases::slots::{Slot, Slots},
    net::backoff::Backoff,
    telemetry::metrics::METRICS,
};

/// A slot usually frees at once. Waiting for it also bounds how often a ticket is requeued.
const SLOT_PATIENCE: Duration = Duration::from_millis(500);

/// Why the gate has closed.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Closed {
    Full,
    NotReady,
    Draining,
}

pub(super) struct Gate<'a> {
    pub db: &'a Db,
    pub broker: &'a Broker,
    pub claims: &'a Arc<Claims>,
    pub slots: &'a Arc<Slots>,
    pub max_tasks: u16,
    pub health: &'a Health,
    pub draining: &'a CancellationToken,
}

impl Gate<'_> {
    pub async fn run(&self) {
        let mut backoff = Backoff::default();
        while let Some(opened) = self.draining.run_until_cancelled(self.broker.open_declared("tickets")).await {
            // Intake reports on the broker's health.
            if let Ok(link) = opened {
                _ = self.serve(&link, &mut backoff).await;
                link.close().await;
            }
            self.draining.run_until_cancelled(backoff.sleep()).await;
        }
    }

    /// Returns when the link has failed, or the worker drains.
    async fn serve(&self, link: &Link, backoff: &mut Backoff) -> anyhow::Result<()> {
        // Until the worker can work, the pool may not know its cluster.
        if self.draining.run_until_cancelled(self.health.until(Missing::can_work)).await.is_none() {
            return Ok(());
        }
        let cluster = self.db.ticket_queue().await?;
        let queue = Queue::of_tickets(cluster.as_deref());
        link.declare_one(queue).await?;
        while !self.draining.is_cancelled() {
            self.pass_tickets(link, queue).await?;
            backoff.reset();
        }
        Ok(())
    }

    /// Waits until the worker can work, then consumes until it can't.
    async fn pass_tickets(&self, link: &Link, queue: Queue<'_>) -> broker::Result<()> {
        let able = async {
            self.slots.until_free().await;
            self.health.until(Missing::can_work).await;
        };
        if self.draining.run_until_cancelled(able).await.is_none() {
            return Ok(());
        }
        let mut tickets = link.consume(queue, self.max_tasks).await?;
        let (closed, held) = loop {
            let ticket = tokio::select! {
                ticket = tickets.next() => ticket.ok_or(broker::Error::Unsubscribed)??,
                closed = self.closing() => break (closed, None),
            };
            let slot = tokio::select! {
                biased;
                closed = self.closing() => Err(closed),
                slot = tokio::time::timeout(SLOT_PATIENCE, self.slots.reserve()) => slot.or(Err(Closed::Full)),
            };
            match slot {
                Ok(slot) => _ = self.claims.under_way.spawn(use_ticket(self.claims.clone(), ticket, slot)),
                Err(closed) => break (closed, Some(ticket)),
            }
        };
        link.cancel(&tickets).await?;
        for ticket in held.into_iter().chain(tickets.filter_map(async |ticket| ticket.ok()).collect::<Vec<_>>().await) {
            requeue(&ticket, closed).await;
        }
        Ok(())
    }

    async fn closing(&self) -> Closed {
        tokio::select! {
            () = self.draining.cancelled() => Closed::Draining,
            () = self.health.until(|missing| !missing.can_work()) => Closed::NotReady,
        }
    }
}

/// The ticket is kept for as long as the slot, so that the broker sends others to workers with room.
async fn use_ticket(claims: Arc<Claims>, ticket: Delivery, slot: Slot) {
    let freed = slot.freed();
    let Ok(claim) = claims.claim(slot, Eligible::older_than(Duration::ZERO)).await else {
        tokio::time::sleep(SLOT_PATIENCE).await;
        return requeue(&ticket, Closed::NotReady).await;
    };
    // The tickets for a tenant at its cap were used up while it had no slot to spare.
    let is_capped = claim.as_ref().is_some_and(|claim| claim.task.is_capped);
    let acknowledge = async {
        freed.cancelled().await;
        if is_capped {
            claims.rescue_now.notify_one();
        }
        // If the channel has gone meanwhile, the ticket comes again, which is harmless.
        _ = broker::bounded(ticket.ack(BasicAckOptions::default())).await;
    };
    match claim {
        Some(claim) => _ = tokio::join!(claims.attempts.run(claim), acknowledge),
        None => acknowledge.await,
    }
}

async fn requeue(ticket: &Delivery, reason: Closed) {
    METRICS.requeued(reason.into());
    _ = broker::bounded(ticket.nack(BasicNackOptions { requeue: true, multiple: false })).await;
}

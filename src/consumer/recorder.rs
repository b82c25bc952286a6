//! Gets arrivals into the ledger, whichever way they came. A batch that fails is split, so that
//! one message which can't be recorded is rejected alone, and holds up none behind it.

use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::tickets::Tickets;
use crate::{
    db::{
        self, Db,
        intake::{Arrival, ArrivalSource, BATCH_MESSAGES, BATCH_SECONDS, Recorded},
    },
    health::{
        Health, Requirement,
        stalls::{Stall, Stalls},
    },
    model::text,
    net::backoff::Backoff,
};

/// A failed batch is cut to this share, which comes down to one message in three steps.
const SPLIT: usize = 8;
/// A group that runs out of time this often is too large, and not just unlucky.
const SLOW_TRIES: u32 = 3;
/// Longer than the largest group takes.
const STEP_PATIENCE: Duration = Duration::from_secs(6);

/// Where arrivals are recorded, and who hears of it.
#[derive(Clone, Copy)]
pub(super) struct Ledger<'a> {
    pub db: &'a Db,
    pub tickets: &'a Tickets,
    pub outbox: &'a Notify,
    pub health: &'a Health,
    pub stalls: &'a Stalls,
    pub draining: &'a CancellationToken,
}

pub(super) struct Recorder<'a> {
    ledger: Ledger<'a>,
    /// What a stall is said of.
    name: &'static str,
    /// How many arrivals the next try takes at most.
    portion: usize,
    /// The database refused even a rejection in these words, so they blame no message. Without
    /// this, the message that is being tried as the fault is mended would be rejected for it.
    general_refusal: Option<String>,
    /// Since when it has met an outage that the worker's heartbeat has not.
    cut_off_since: Option<Instant>,
}

impl<'a> Recorder<'a> {
    pub fn new(ledger: Ledger<'a>, name: &'static str) -> Self {
        Self { ledger, name, portion: BATCH_MESSAGES, general_refusal: None, cut_off_since: None }
    }

    /// Says why this intake gets nowhere. An outage is reported as that, and not as a stall, unless it meets only
    /// new connections, as when the server has no room for more.
    pub fn note_failure(&mut self, error: &db::Error) {
        if error.is_outage() {
            if self.ledger.health.missing().has(&Requirement::Database) {
                self.cut_off_since = None;
                return;
            }
            if self.cut_off_since.get_or_insert_with(Instant::now).elapsed() < STEP_PATIENCE {
                return;
            }
        }
        let stalls = self.ledger.stalls;
        match error {
            db::Error::Locked(None) => stalls.note_vaguely(Stall::Intake, self.name, format_args!("is {error}")),
            db::Error::Locked(_) => stalls.note(Stall::Intake, self.name, format_args!("is {error}")),
            _ => stalls.note(Stall::Intake, self.name, format_args!("fails: {error}")),
        }
    }

    /// The database has answered that there is nothing to record.
    pub fn note_idle(&mut self) {
        self.cut_off_since = None;
    }

    /// Runs one step of this intake, and notes a stall for as long as that takes too long.
    pub async fn watch<T>(&self, doing: &str, step: impl Future<Output = T>) -> T {
        let mut step = std::pin::pin!(step);
        loop {
            if let Ok(result) = tokio::time::timeout(STEP_PATIENCE, &mut step).await {
                return result;
            }
            self.ledger.stalls.note_vaguely(Stall::Intake, self.name, format_args!("is taking long to {doing}"));
        }
    }

    /// Records some of the arrivals, from the first on, and at least that one. `None` means that
    /// they are no longer this worker's to record. It waits out a lock, since no other worker
    /// would fare better.
    pub async fn record_some(
        &mut self,
        arrivals: &mut [Arrival],
        source: &impl ArrivalSource,
    ) -> db::Result<Option<Recorded>> {
        let mut backoff = Backoff::default();
        let mut slow_tries = 0;
        let mut has_waited = false;
        loop {
            let count = self.portion.min(arrivals.len());
            let record = self.ledger.db.record(&mut arrivals[..count], source);
            let error = match self.watch("record a batch", record).await {
                Ok(Some(recorded)) => return Ok(Some(self.pass_on(recorded))),
                Ok(None) => return Ok(None),
                Err(error) if self.ledger.draining.is_cancelled() => return Err(error),
                Err(error) => error,
            };
            match (&error, &mut arrivals[..count]) {
                (db::Error::Refused { .. } | db::Error::TooSlow(_), [_, _, ..]) => {
                    tracing::warn!("intake splits a batch of {count}: {error}");
                    self.portion = count.div_ceil(SPLIT);
                }
                (db::Error::Refused { message, .. }, [only]) => {
                    if only.message.task.is_err() || self.general_refusal.as_ref() == Some(message) {
                        self.general_refusal = Some(message.clone());
                        return Err(error);
                    }
                    only.message.task =
                        Err(format!("the database refused it: {}", text::inert(&text::clip(message, 300))));
                }
                (db::Error::TooSlow(_), [only]) if only.group().is_some() => {
                    slow_tries += 1;
                    if slow_tries == SLOW_TRIES {
                        let reason = format!(
                            "the group can't be recorded in {BATCH_SECONDS} s, which is the limit: send it in parts"
                        );
                        only.message.task = Err(reason);
                    }
                }
                (db::Error::Locked(_) | db::Error::TooSlow(_), _) => {
                    // One short wait is no stall.
                    if has_waited {
                        self.note_failure(&error);
                    }
                    has_waited = true;
                    backoff.sleep().await;
                }
                _ => return Err(error),
            }
        }
    }

    fn pass_on(&mut self, mut recorded: Recorded) -> Recorded {
        self.ledger.stalls.clear(Stall::Intake, self.name);
        self.general_refusal = None;
        self.cut_off_since = None;
        self.portion = (2 * self.portion).min(BATCH_MESSAGES);
        self.ledger.tickets.issue(std::mem::take(&mut recorded.tickets));
        if recorded.has_outcomes {
            self.ledger.outbox.notify_one();
        }
        recorded
    }
}

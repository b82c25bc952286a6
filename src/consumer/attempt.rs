//! Runs one attempt at a task, and is the one place that decides what becomes of it: an outcome,
//! a retry, or a hand-over.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use super::Consumer;
use crate::{
    controller::{Attempt, Halt, SNOOZE, Step, exhausted, lease::Lease},
    db::{
        self,
        ledger::{Claimed, Postponement, Ticket},
    },
    handlers,
    health::{Backoff, jittered},
    model::{
        outcome::{Code, Outcome},
        task::{Target, Task},
    },
    stalls::Stall,
    telemetry::{metrics::METRICS, traces},
};

const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// At least what an overloaded API server first asks for.
const OUTAGE_PAUSE: Duration = Duration::from_secs(3);
/// Long enough that tasks which keep trying a lock leave most of the connections' time to others.
const LOCKED_PAUSE: Duration = Duration::from_secs(2);
/// How long a task keeps its slot while its outcome can't be recorded, as when its row is locked.
const SETTLING_SLOT: Duration = Duration::from_secs(2);
/// How long a call that is under way may hold up a shutdown.
const DRAIN_PATIENCE: Duration = Duration::from_secs(4);

pub(super) struct Claim {
    task: Claimed,
    lease: Arc<Lease>,
}

impl Consumer {
    pub(super) async fn claim(&self, min_age: Duration) -> db::Result<Option<Claim>> {
        let asked_at = Instant::now();
        let task = self.quick_db.claim(&self.worker_id, min_age).await?;
        Ok(task.map(|task| Claim { lease: Arc::new(Lease::new(&task, asked_at)), task }))
    }

    pub(super) async fn attempt(self: &Arc<Self>, Claim { task, lease }: Claim, slot: OwnedSemaphorePermit) {
        // At this level the span is on, and so the id is on each line, whatever the log filter.
        let span = tracing::error_span!("task", id = %task.hold.id, r#type = %task.r#type, service = task.service_id.as_deref());
        traces::continue_trace(&span, task.traceparent.as_deref());
        self.leases().insert(task.hold.clone(), lease.clone());
        if self.draining.is_cancelled() {
            lease.drain();
        }
        if task.hold.lease == 1 {
            METRICS.task_started(&task.r#type, task.queued_seconds);
        }
        self.context.outbox.notify_one();

        let work = async {
            let mut attempt = Attempt {
                context: &self.context,
                task: &task,
                lease: &lease,
                service: Default::default(),
                learned: Default::default(),
                intent: None,
            };
            let room = self.take_room(&attempt, slot).await;
            METRICS.slots_in_use.inc();
            let began = Instant::now();
            let (result, slots) = match room {
                Ok(slots) => (self.work_on(&mut attempt).await, Some(slots)),
                Err(halt) => (Err(halt), None),
            };
            let mut settling = std::pin::pin!(self.settle(&attempt, result, began));
            let is_settled = tokio::time::timeout(SETTLING_SLOT, &mut settling).await.is_ok();
            drop(slots);
            METRICS.slots_in_use.dec();
            if !is_settled {
                settling.await;
            }
        };
        work.instrument(span).await;
        self.leases().remove(&task.hold);
    }

    /// A task on its last attempt runs alone, so that if it kills the worker it takes no others along.
    async fn take_room(&self, attempt: &Attempt<'_>, slot: OwnedSemaphorePermit) -> Step<OwnedSemaphorePermit> {
        if attempt.task.strikes == 0 || attempt.task.strikes + 1 != self.context.max_attempts {
            return Ok(slot);
        }
        drop(slot);
        tokio::select! {
            all = self.slots.clone().acquire_many_owned(self.limits.max_tasks.into()) => all.map_err(|_| Halt::HandOver),
            halt = attempt.interruption() => Err(halt),
        }
    }

    async fn work_on(&self, attempt: &mut Attempt<'_>) -> Step<Outcome> {
        let task = attempt.task;
        if task.strikes >= self.context.max_attempts {
            return Ok(exhausted(task.strikes, task.message.as_deref().unwrap_or_default()));
        }
        attempt.lease.standing().check()?;
        tracing::debug!("claimed");
        let out_of_patience = async {
            self.draining.cancelled().await;
            tokio::time::sleep(DRAIN_PATIENCE).await;
        };
        let panicked =
            |_| Ok(Outcome::failed(Code::Internal, "Towline has a bug here; the worker's log has the details"));
        tokio::select! {
            result = AssertUnwindSafe(handlers::run(attempt)).catch_unwind() => result.unwrap_or_else(panicked),
            () = out_of_patience => Err(Halt::HandOver),
        }
    }

    async fn settle(self: &Arc<Self>, attempt: &Attempt<'_>, result: Step<Outcome>, began: Instant) {
        let (task, strikes) = (attempt.task, attempt.task.strikes + 1);
        let postponed = |reason: &'static str, message: String, delay: Duration| {
            METRICS.requeued(reason);
            let (message, waited) = (attempt.presentable(&message), attempt.lease.waited());
            self.postpone(task, Postponement { message, delay, costs_attempt: reason == "retry", waited })
        };
        let still_held = match result {
            Ok(outcome) | Err(Halt::End(outcome)) => self.finish(attempt, outcome, began).await,
            Err(Halt::Retry(error)) if strikes >= self.context.max_attempts => {
                self.finish(attempt, exhausted(strikes, &error), began).await
            }
            Err(Halt::Retry(error)) => {
                let message =
                    format!("attempt {strikes} of {} failed, and another follows: {error}", self.context.max_attempts);
                postponed("retry", message, jittered(FIRST_BACKOFF, task.strikes, LONGEST_BACKOFF)).await
            }
            Err(Halt::Outage(error)) => {
                postponed("outage", format!("paused: {error}"), jittered(OUTAGE_PAUSE, 0, OUTAGE_PAUSE)).await
            }
            Err(Halt::Locked(holder)) => {
                // One short wait is no stall.
                let earlier = task.message.clone().filter(|message| message.starts_with(db::Error::LOCKED));
                if earlier.is_some() {
                    self.note_locked(&task.hold.id, holder.as_deref());
                }
                // The holder isn't seen every time, and a message that flips would be an event each time.
                let earlier = earlier.filter(|_| holder.is_none());
                let message = earlier.unwrap_or_else(|| db::Error::Locked(holder).to_string());
                postponed("locked", message, jittered(LOCKED_PAUSE, 0, LOCKED_PAUSE)).await
            }
            Err(Halt::Snooze(reason)) => postponed("waiting", reason, SNOOZE).await,
            Err(Halt::HandOver) => {
                postponed(
                    "draining",
                    format!("handed over by {}, which is shutting down", self.worker_id),
                    Duration::ZERO,
                )
                .await
            }
            Err(Halt::LeaseLost) => false,
        };
        if !still_held {
            tracing::warn!("the lease is lost, so another worker has the task");
            self.persist(task, || self.context.db.forgive(&task.hold)).await;
        }
        if let Some(service_id) = task.service_id.clone().filter(|_| attempt.lease.may_write_late()) {
            let converge = Task::Converge(Target { service_id, tenant_id: None });
            self.persist(task, || self.context.db.enqueue(&converge, None, None)).await;
        }
        self.context.outbox.notify_one();
    }

    async fn finish(&self, attempt: &Attempt<'_>, mut outcome: Outcome, began: Instant) -> bool {
        outcome.message = attempt.presentable(&outcome.message);
        let Some(tickets) = self
            .persist(attempt.task, || self.context.db.finish(&attempt.task.hold, &outcome, &attempt.learned))
            .await
            .flatten()
        else {
            return false;
        };
        self.issue(tickets);
        self.stalls.clear(Stall::Lock, format_args!("task {}", attempt.task.hold.id));
        METRICS.task_ended(&attempt.task.r#type, outcome.state.into(), began.elapsed());
        let code = outcome.code.map(tracing::field::display);
        match outcome.state.is_good() {
            true => tracing::info!(state = %outcome.state, "{}", outcome.message),
            false => tracing::warn!(state = %outcome.state, code, "{}", outcome.message.replace('\n', " | ")),
        }
        true
    }

    async fn postpone(self: &Arc<Self>, task: &Claimed, until: Postponement) -> bool {
        if self.persist(task, || self.context.db.postpone(&task.hold, &until)).await != Some(true) {
            return false;
        }
        if task.message.as_ref() != Some(&until.message) {
            tracing::info!("{}", until.message);
        }
        let (consumer, ticket) =
            (self.clone(), Ticket { id: task.hold.id.clone(), traceparent: task.traceparent.clone() });
        if until.delay.is_zero() {
            self.issue([ticket]);
        } else {
            tokio::spawn(tokio::time::sleep(until.delay).map(move |()| consumer.issue([ticket])));
        }
        true
    }

    /// Tries a statement through any outage or lock, and a few times more if it fails otherwise.
    /// When even that doesn't help, the lease lapses, and the task goes to another worker.
    async fn persist<T, F: Future<Output = db::Result<T>>>(
        &self,
        task: &Claimed,
        statement: impl Fn() -> F,
    ) -> Option<T> {
        let mut backoff = Backoff::default();
        let mut failures = 0;
        let mut has_waited = false;
        while failures < 5 {
            match statement().await {
                Ok(value) => return Some(value),
                Err(error) if error.is_outage() => {}
                Err(db::Error::Locked(holder)) if has_waited => self.note_locked(&task.hold.id, holder.as_deref()),
                Err(db::Error::Locked(_)) => has_waited = true,
                Err(error) => {
                    failures += 1;
                    tracing::error!("{error}");
                }
            }
            backoff.sleep().await;
        }
        None
    }
}

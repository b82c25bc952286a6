//! Reads `<pool>.tasks` into the ledger, in order. Every worker subscribes; the broker feeds one.

use lapin::message::Delivery;

use super::{Consumer, recorder::Recorder, subscription::Subscription};
use crate::{
    broker::{self, dead, sieve},
    db::{
        self,
        intake::{Arrival, Origin, new_id},
        outbox::Letter,
    },
    health::{Backoff, Need},
    model::message::Message,
    telemetry::{metrics::METRICS, traces},
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Broker(#[from] broker::Error),
    #[error(transparent)]
    Database(#[from] db::Error),
    #[error("another worker may have these messages by now")]
    Deposed,
}

impl Consumer {
    pub(super) async fn run_intake(&self) {
        let mut backoff = Backoff::default();
        let mut recorder = Recorder::new(self, "intake from the queue");
        while let Some(subscribed) = self.draining.run_until_cancelled(self.subscribe()).await {
            let result = match subscribed {
                Ok(mut subscription) => {
                    self.health().report(Need::Broker, Ok::<(), Error>(()));
                    let result = self.take_in(&mut subscription, &mut recorder, &mut backoff).await;
                    subscription.close().await;
                    result
                }
                Err(error) => Err(error),
            };
            match result {
                Ok(()) | Err(Error::Deposed) => {}
                Err(Error::Database(error)) => recorder.note_failure(&error),
                Err(Error::Broker(error)) => self.health().report(Need::Broker, Err(error)),
            }
            self.draining.run_until_cancelled(backoff.sleep()).await;
        }
    }

    /// A worker that can't record stays away, so that one which can becomes the active consumer.
    async fn subscribe(&self) -> Result<Subscription, Error> {
        self.health().until(|missing| !missing.has(&Need::Database)).await;
        let predecessor = self.quick_db.last_subscription().await?;
        Ok(Subscription::open(&self.broker, predecessor).await?)
    }

    async fn take_in(
        &self,
        subscription: &mut Subscription,
        recorder: &mut Recorder<'_>,
        backoff: &mut Backoff,
    ) -> Result<(), Error> {
        loop {
            let mut batch = tokio::select! {
                biased;
                () = self.draining.cancelled() => return Ok(()),
                () = self.health().until(|missing| missing.has(&Need::Database)) => return Ok(()),
                batch = subscription.next_batch() => batch?,
            };
            let mut arrivals: Vec<Arrival> = batch.iter().map(arrival).collect();
            while !arrivals.is_empty() {
                let recorded = recorder.record_some(&mut arrivals, subscription).await?.ok_or(Error::Deposed)?;
                let bury = self.bury(&recorded.refused, &batch, &arrivals);
                recorder.watch("put bad messages into the dead queue", bury).await?;
                arrivals.drain(..recorded.taken);
                subscription.acknowledge(batch.drain(..recorded.taken).collect()).await?;
            }
            backoff.reset();
        }
    }

    /// Sends the messages at those positions to the dead queue.
    async fn bury<'a>(
        &self,
        refused: &'a [(usize, String)],
        batch: &[Delivery],
        arrivals: &'a [Arrival],
    ) -> Result<(), Error> {
        if refused.is_empty() {
            return Ok(());
        }
        let publisher = &self.publisher;
        let link = publisher.ready_link().await?;
        let letter = |(position, reason): &'a (usize, String)| {
            let task_id = arrivals[*position].message.envelope.id.as_deref();
            Letter { id: new_id(), task_id, reason, bytes: batch[*position].data.len() }
        };
        let letters = Vec::from_iter(refused.iter().map(letter));
        // They go out together, because on a busy worker each wait costs a round of all its tasks.
        let send = async |((position, _), letter): (&(usize, String), &Letter<'_>)| {
            link.bury(&batch[*position], &letter.id, letter.reason).await?.confirmed().await
        };
        for confirm in futures::future::join_all(refused.iter().zip(&letters).map(send)).await {
            publisher.checked(confirm)?;
        }
        for letter in &letters {
            tracing::warn!(task = letter.task_id, "a message went to the dead queue: {}", letter.reason);
            METRICS.dead_letters.inc();
        }
        // The letters are safe, and failing now would only send them a second time.
        if let Err(error) = self.context.db.index_dead_letters(&letters).await {
            tracing::error!("{} are missing from the index of dead letters: {error}", letters.len());
        }
        Ok(())
    }
}

fn arrival(Delivery { data, properties, .. }: &Delivery) -> Arrival {
    let mut message = Message::decode(data, properties.message_id().as_ref().map(|id| id.as_str()));
    let [reply_to, correlation_id] = [properties.reply_to(), properties.correlation_id()]
        .map(|it| it.as_ref().map(ToString::to_string).filter(|it| !it.is_empty()));
    let mut origin = Origin {
        traceparent: broker::header(properties, traces::HEADER).filter(|it| traces::is_valid(it)),
        ..Origin::default()
    };
    if reply_to.iter().chain(&correlation_id).any(|text| text.contains('\0')) {
        message.task = Err("reply_to or correlation_id holds a NUL character".into());
    } else {
        (origin.reply_to, origin.correlation_id) = (reply_to, correlation_id);
    }
    if properties.kind().as_ref().is_some_and(|kind| kind.as_str() == sieve::UNREADABLE) {
        message.task = Err("a property or a header's name is not UTF-8, so its properties were dropped".into());
    }
    // Its own id has had its one outcome, so a replayed letter is a new task that points to it.
    if broker::header(properties, dead::REPLAY).is_some() && message.task.is_ok() {
        origin.retry_of = message.envelope.id.clone();
        message.envelope.id = origin.retry_of.as_ref().map(|id| format!("{id}.replay-{}", &message.digest()[..8]));
    }
    Arrival { message, origin, inbox_seq: None }
}

//! Reads `<pool>.tasks` into the ledger, in order. The best placed workers subscribe; the broker feeds one.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use lapin::message::Delivery;
use tokio_util::sync::CancellationToken;

use super::{
    dead_letters::{DeadLetters, UnsentLetters},
    intake_turn::IntakeTurn,
    recorder::Recorder,
    subscription::Subscription,
};
use crate::{
    broker::{self, Broker, dead, frame_filter},
    db::{
        self, Db,
        intake::{Arrival, Origin, Recorded},
    },
    health::{Health, Missing, Requirement},
    model::message::Message,
    net::backoff::Backoff,
    telemetry::traces,
};

/// Between tries to dead-letter bad messages, while no other message arrives.
const DEAD_LETTER_INTERVAL: Duration = Duration::from_millis(500);
/// Workers that have lost the database too, and hold no message, have unsubscribed by then.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);
/// Between two looks at the link of a worker that stands by.
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
/// What a quorum queue takes a message without a priority for.
const NORMAL_PRIORITY: u8 = 4;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Broker(#[from] broker::Error),
    #[error(transparent)]
    Database(#[from] db::Error),
    #[error("these messages are for another worker")]
    Deposed,
}

pub(super) struct Intake<'a> {
    pub db: &'a Db,
    pub broker: &'a Broker,
    pub dead_letters: DeadLetters<'a>,
    pub health: &'a Health,
    pub turn: &'a IntakeTurn,
    pub draining: &'a CancellationToken,
}

impl Intake<'_> {
    pub async fn run(&self, mut recorder: Recorder<'_>) {
        let mut backoff = Backoff::default();
        while let Some(subscribed) = self.draining.run_until_cancelled(self.subscribe()).await {
            let result = match subscribed {
                Ok(mut subscription) => {
                    self.health.report(Requirement::Broker, Ok::<(), Error>(()));
                    let result = self.take_in(&mut subscription, &mut recorder, &mut backoff).await;
                    subscription.close().await;
                    result
                }
                Err(error) => Err(error),
            };
            match result {
                Ok(()) | Err(Error::Deposed) => {}
                Err(Error::Database(error)) => recorder.note_failure(&error),
                Err(Error::Broker(error)) => self.health.report(Requirement::Broker, Err(error)),
            }
            self.draining.run_until_cancelled(backoff.sleep()).await;
        }
    }

    /// A worker that can't record stays away, so that one which can becomes the active consumer.
    async fn subscribe(&self) -> Result<Subscription, Error> {
        self.health.until(Missing::can_record).await;
        if !self.turn.is_ours() {
            self.stand_by().await?;
        }
        let predecessor = self.db.last_subscription().await?;
        Ok(Subscription::open(self.broker, predecessor).await?)
    }

    /// Waits for this worker's turn. Meanwhile it keeps a link, by which it knows that it could take over.
    async fn stand_by(&self) -> broker::Result<()> {
        let link = self.broker.open_declared("standby").await?;
        let wait = async {
            link.check_reading().await?;
            self.health.report(Requirement::Broker, Ok::<(), Error>(()));
            while tokio::time::timeout(STANDBY_INTERVAL, self.turn.until_ours()).await.is_err() {
                link.check_open()?;
            }
            Ok(())
        };
        let result = wait.await;
        link.close().await;
        result
    }

    async fn take_in(
        &self,
        subscription: &mut Subscription,
        recorder: &mut Recorder<'_>,
        backoff: &mut Backoff,
    ) -> Result<(), Error> {
        let mut unsent = UnsentLetters::default();
        loop {
            let mut batch = tokio::select! {
                biased;
                () = self.draining.cancelled() => return Ok(()),
                () = self.turn.until_anothers() => return Ok(()),
                batch = subscription.next_batch(), if !unsent.is_full() => batch?,
                () = self.health.until(|missing| missing.has(&Requirement::Database)) => return Ok(()),
                () = tokio::time::sleep(DEAD_LETTER_INTERVAL), if !unsent.is_empty() => {
                    subscription.check_open()?;
                    subscription.acknowledge_each(&self.dead_letters.send(&mut unsent).await).await?;
                    continue;
                }
            };
            let mut arrivals = Vec::from_iter(batch.iter().map(arrival));
            while !batch.is_empty() {
                let Recorded { taken, refused, .. } =
                    self.record(&batch, &mut arrivals, subscription, recorder).await?;
                let mut reasons: HashMap<usize, String> = refused.into_iter().collect();
                let mut tasks = Vec::new();
                for (position, (delivery, arrival)) in batch.drain(..taken).zip(arrivals.drain(..taken)).enumerate() {
                    match reasons.remove(&position) {
                        Some(reason) => unsent.add(delivery, arrival.message.envelope.id, reason),
                        None => tasks.push(delivery),
                    }
                }
                if unsent.is_empty() {
                    subscription.acknowledge_up_to(&tasks).await?;
                } else {
                    subscription.acknowledge_each(&tasks).await?;
                    let sent = recorder
                        .watch("put bad messages into the dead queue", self.dead_letters.send(&mut unsent))
                        .await;
                    subscription.acknowledge_each(&sent).await?;
                }
                subscription.make_room(taken);
            }
            backoff.reset();
        }
    }

    /// Records some of the batch, and keeps it while that fails: the broker counts each delivery, and a policy may
    /// limit them. Only a worker that has lost the database gives way, since another may still have it.
    async fn record(
        &self,
        batch: &[Delivery],
        arrivals: &mut Vec<Arrival>,
        subscription: &Subscription,
        recorder: &mut Recorder<'_>,
    ) -> Result<Recorded, Error> {
        let began = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            match recorder.record_some(arrivals, subscription).await {
                Ok(recorded) => return recorded.ok_or(Error::Deposed),
                Err(error) => recorder.note_failure(&error),
            }
            subscription.check_open()?;
            if began.elapsed() > HANDOVER_PATIENCE && self.health.missing().has(&Requirement::Database) {
                return Err(Error::Deposed);
            }
            self.draining.run_until_cancelled(backoff.sleep()).await.ok_or(Error::Deposed)?;
            // The recorder may have blamed a message for what turned out to be no fault of its own.
            *arrivals = batch.iter().map(arrival).collect();
        }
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
    match properties.priority().unwrap_or(NORMAL_PRIORITY) {
        priority @ ..=NORMAL_PRIORITY => origin.priority = Some(priority.into()),
        priority => {
            message.task = Err(format!(
                "its AMQP priority is {priority}, and above {NORMAL_PRIORITY} the broker lets it overtake earlier tasks"
            ));
        }
    }
    if properties.kind().as_ref().is_some_and(|kind| kind.as_str() == frame_filter::UNREADABLE) {
        message.task = Err("a property or a header's name is not UTF-8, so its properties were dropped".into());
    }
    // Its own id has had its one outcome, so a replayed letter is a new task that points to it.
    if broker::header(properties, dead::REPLAY).is_some() && message.task.is_ok() {
        origin.retry_of = message.envelope.id.clone();
        message.envelope.id = origin.retry_of.as_ref().map(|id| format!("{id}.replay-{}", &message.digest()[..8]));
    }
    Arrival { message, origin, inbox_row: None }
}

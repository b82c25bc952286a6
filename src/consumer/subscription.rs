//! One subscription to `<pool>.tasks`, and whether it is still the active one.

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use lapin::{message::Delivery, options::BasicAckOptions};

use crate::{
    broker::{self, Broker, Link, Queue, backpressure::Backpressure},
    db::intake::{ArrivalSource, BATCH_BYTES, BATCH_MESSAGES, new_id},
};

/// Two batches, so that the next arrives while one is being recorded. It must be the same for all
/// workers, or a successor would not take all that was given back before any of it again.
const PREFETCH: u16 = 2 * BATCH_MESSAGES as u16;

pub(super) struct Subscription {
    id: String,
    /// The subscription that had recorded last before this one began.
    predecessor: String,
    link: Link,
    deliveries: lapin::Consumer,
    backpressure: Arc<Backpressure>,
}

impl Subscription {
    pub async fn open(broker: &Broker, predecessor: String) -> broker::Result<Self> {
        let backpressure = Arc::<Backpressure>::default();
        let link = broker.open_filtered("intake", backpressure.clone()).await?;
        let deliveries = link.consume(Queue::Tasks, PREFETCH).await?;
        Ok(Self { id: new_id(), predecessor, link, deliveries, backpressure })
    }

    /// Waits for one message, and adds those that have arrived with it.
    pub async fn next_batch(&mut self) -> broker::Result<Vec<Delivery>> {
        let first = self.deliveries.next().await.ok_or(broker::Error::Unsubscribed)??;
        let mut bytes = first.data.len();
        let mut batch = vec![first];
        while batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
            let Some(Some(next)) = self.deliveries.next().now_or_never() else { break };
            let next = next?;
            bytes += next.data.len();
            batch.push(next);
        }
        Ok(batch)
    }

    /// Acknowledges the last of the deliveries, and with it every message before that.
    pub async fn acknowledge_up_to(&self, deliveries: &[Delivery]) -> broker::Result<()> {
        let Some(last) = deliveries.last() else { return Ok(()) };
        acknowledge(last, BasicAckOptions { multiple: true }).await
    }

    pub async fn acknowledge_each(&self, deliveries: &[Delivery]) -> broker::Result<()> {
        let acknowledgements = deliveries.iter().map(|delivery| acknowledge(delivery, BasicAckOptions::default()));
        futures::future::join_all(acknowledgements).await.into_iter().collect()
    }

    /// Lets more messages in, in the place of so many of the oldest.
    pub fn make_room(&self, count: usize) {
        self.backpressure.release(count);
    }

    pub fn check_open(&self) -> broker::Result<()> {
        self.link.check_open()
    }

    /// Gives back all that isn't acknowledged. The connection goes before the consumer: one that is
    /// cancelled first, as a dropped one is, lets later messages reach its successor before these.
    pub async fn close(self) {
        self.backpressure.abandon();
        self.link.close().await;
    }
}

async fn acknowledge(delivery: &Delivery, options: BasicAckOptions) -> broker::Result<()> {
    let is_sent = broker::bounded(delivery.ack(options)).await?;
    if is_sent { Ok(()) } else { Err(broker::Error::Unsubscribed) }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.backpressure.abandon();
    }
}

impl ArrivalSource for Subscription {
    fn subscription(&self) -> Option<&str> {
        Some(&self.id)
    }

    /// The broker knows whether it has given these messages to a successor, but its answer can't
    /// pass the backpressure. Then it is enough that no successor has recorded anything: whatever one
    /// records afterwards begins with these same messages, in the same order.
    async fn is_active(&self, last_subscription: &str) -> bool {
        tokio::select! {
            biased;
            () = self.backpressure.until_blocking() => {
                last_subscription == self.id || last_subscription == self.predecessor
            }
            answer = self.link.set_prefetch(PREFETCH) => answer.is_ok(),
        }
    }
}

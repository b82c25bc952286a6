//! Bounds the bytes that intake holds, although AMQP's prefetch counts only messages.
//!
//! While it is blocking, the [frame filter](super::frame_filter) stops reading, and the rest waits in the
//! broker. Giving messages back and asking for fewer would not do: a quorum queue puts those that
//! are returned a second time behind those that were returned once, which breaks the order.

use std::collections::VecDeque;

use tokio::sync::watch;

/// Room for a batch, and for two messages of RabbitMQ's largest default size.
const MOST_BYTES: u64 = 36 * 1024 * 1024;

/// Counts the messages of one subscription that have been delivered, and not yet acknowledged.
#[derive(Default)]
pub struct Backpressure(watch::Sender<Held>);

#[derive(Default)]
struct Held {
    /// Oldest first. The last may still be held back.
    sizes: VecDeque<u64>,
    total: u64,
    is_abandoned: bool,
}

impl Held {
    /// One message alone always fits, or it would block the queue.
    fn is_blocking(&self) -> bool {
        self.total > MOST_BYTES && self.sizes.len() > 1 && !self.is_abandoned
    }
}

impl Backpressure {
    /// Counts a message that has begun to arrive. It may pass once nothing blocks.
    pub(super) fn count(&self, bytes: u64) {
        self.0.send_modify(|held| {
            held.sizes.push_back(bytes);
            held.total = held.total.saturating_add(bytes);
        });
    }

    /// Stops counting the oldest messages.
    pub fn release(&self, count: usize) {
        self.0.send_modify(|held| {
            let released: u64 = held.sizes.drain(..count.min(held.sizes.len())).sum();
            held.total = held.total.saturating_sub(released);
        });
    }

    /// From now on messages are read and dropped, so that the broker's answer to a close gets through.
    pub fn abandon(&self) {
        self.0.send_modify(|held| held.is_abandoned = true);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.0.borrow().is_abandoned
    }

    pub(super) fn is_blocking(&self) -> bool {
        self.0.borrow().is_blocking()
    }

    pub async fn until_blocking(&self) {
        _ = self.0.subscribe().wait_for(Held::is_blocking).await;
    }

    pub(super) async fn until_open(&self) {
        _ = self.0.subscribe().wait_for(|held| !held.is_blocking()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1024 * 1024;

    #[test]
    fn it_blocks_past_its_bytes_and_never_for_one_message() {
        let backpressure = Backpressure::default();
        backpressure.count(100 * MIB);
        assert!(!backpressure.is_blocking());
        backpressure.count(1);
        assert!(backpressure.is_blocking());
        backpressure.release(1);

        let blocks_after = |size| {
            backpressure.count(size);
            backpressure.is_blocking()
        };
        assert_eq!([16 * MIB; 3].map(blocks_after), [false, false, true]);
        backpressure.release(2);
        assert!(!backpressure.is_blocking());
    }
}

//! The clock by which deadlines are measured. It runs only while this worker can see the cluster.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::health::Health;

const TICK: Duration = Duration::from_millis(500);
/// A longer gap between two ticks means that the process was frozen, and the store with it.
const LONGEST_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Clock(Mutex<LastTick>);

#[derive(Default)]
struct LastTick {
    reading: Duration,
    /// `None` while the clock stands still.
    at: Option<Instant>,
}

impl Clock {
    pub fn now(&self) -> Duration {
        let tick = self.0.lock();
        tick.reading + tick.at.map_or(Duration::ZERO, |at| at.elapsed().min(LONGEST_GAP))
    }

    pub async fn run(&self, health: &Health) {
        let mut changes = health.subscribe();
        loop {
            let is_seeing = changes.borrow_and_update().store_is_ready();
            let reading = self.now();
            *self.0.lock() = LastTick { reading, at: is_seeing.then(Instant::now) };
            _ = tokio::time::timeout(TICK, changes.changed()).await;
        }
    }
}

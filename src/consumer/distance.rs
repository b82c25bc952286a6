//! How far this worker is from the database and the broker.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;

/// A busy worker is slow to see an answer, so only the best of this many tells the distance.
const SAMPLES: usize = 10;

#[derive(Default)]
pub(super) struct RoundTrips(Mutex<VecDeque<Duration>>);

impl RoundTrips {
    pub fn note(&self, took: Duration) {
        let mut samples = self.0.lock();
        samples.push_front(took);
        samples.truncate(SAMPLES);
    }

    pub fn least(&self) -> Option<Duration> {
        self.0.lock().iter().min().copied()
    }
}

#[derive(Default)]
pub(super) struct Distance {
    pub to_database: RoundTrips,
    pub to_broker: RoundTrips,
}

impl Distance {
    /// To whichever of the two servers is farther. `None` until the database has answered.
    pub fn round_trip_ms(&self) -> Option<i32> {
        let longer = self.to_database.least()?.max(self.to_broker.least().unwrap_or_default());
        Some(i32::try_from(longer.as_millis()).unwrap_or(i32::MAX))
    }
}

//! How long to pause before trying again.

use std::time::Duration;

/// Pauses between tries to reach something: short at first, and never long enough to be missed.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn sleep(&mut self) {
        tokio::time::sleep(jittered(Duration::from_millis(200), self.failures, Duration::from_secs(3))).await;
        self.failures = self.failures.saturating_add(1);
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// `first`, doubled that many times up to `most`, less a random share of up to a half.
pub fn jittered(first: Duration, doublings: u32, most: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(doublings)).min(most).mul_f64(1.0 - fastrand::f64() / 2.0)
}

//! A leader's side of its lease.

use tokio::{sync::watch, time::Instant};

/// One unbroken spell as the leader.
#[derive(Clone)]
pub struct Term {
    pub number: i64,
    valid_until: watch::Receiver<Instant>,
}

impl Term {
    pub fn new(number: i64, valid_until: watch::Receiver<Instant>) -> Self {
        Self { number, valid_until }
    }

    /// To be asked before a write that nothing else fences: a process that thaws may run a write
    /// before it runs the timer that ends its term.
    pub fn holds(&self) -> bool {
        Instant::now() < *self.valid_until.borrow()
    }

    /// Returns once the term has run out.
    pub async fn lapse(&self) {
        while self.holds() {
            let until = *self.valid_until.borrow();
            tokio::time::sleep_until(until).await;
        }
    }
}

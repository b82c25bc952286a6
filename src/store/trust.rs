//! Whether the cluster that answers is the one that the store was filled from.
//!
//! The watches ask, and [`continuity`](crate::recovery::continuity) answers.

use std::time::Instant;

use tokio::sync::watch as signal;

/// Questions are numbered, so that none is answered by a look that began before it was asked.
#[derive(Default)]
pub struct Trust {
    asked: signal::Sender<u64>,
    confirmed: signal::Sender<u64>,
    replaced_at: signal::Sender<Option<Instant>>,
}

impl Trust {
    /// Returns once the cluster has been found to be the pool's, by a look that began after this call.
    pub(super) async fn confirmation(&self) {
        self.asked.send_modify(|last| *last += 1);
        let question = self.last_question();
        _ = self.confirmed.subscribe().wait_for(|confirmed| *confirmed >= question).await;
    }

    pub fn last_question(&self) -> u64 {
        *self.asked.borrow()
    }

    pub async fn question_after(&self, question: u64) {
        _ = self.asked.subscribe().wait_for(|last| *last > question).await;
    }

    /// Answers that question, and all before it.
    pub fn confirm(&self, question: u64) {
        self.confirmed.send_replace(question);
    }

    pub(super) fn announce_replacement(&self) {
        self.replaced_at.send_replace(Some(Instant::now()));
    }

    /// Fires when all that was seen of the cluster so far is void.
    pub fn listen_to_replacements(&self) -> signal::Receiver<Option<Instant>> {
        self.replaced_at.subscribe()
    }

    pub fn replaced_at(&self) -> Option<Instant> {
        *self.replaced_at.borrow()
    }
}

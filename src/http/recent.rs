//! Answers that many readers share for a moment, so that a page costs the same however many have it open.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub struct Recent<K, T>(Mutex<HashMap<K, Slot<T>>>);

/// Empty while its first viewer reads. Then it has the time until which the answer is good, and the answer.
type Slot<T> = Arc<OnceCell<(Instant, T)>>;

impl<K, T> Default for Recent<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone> Recent<K, T> {
    /// Whoever asks while another is finding the answer waits for that one.
    pub async fn get(&self, key: K, life: Duration, find: impl Future<Output = T>) -> T {
        let answer = {
            let mut answers = self.0.lock();
            answers.retain(|_, answer| match answer.get() {
                Some((good_until, _)) => Instant::now() < *good_until,
                None => Arc::strong_count(answer) > 1,
            });
            answers.entry(key).or_default().clone()
        };
        let dated = async || {
            let found = find.await;
            (Instant::now() + life, found)
        };
        answer.get_or_init(dated).await.1.clone()
    }

    pub fn forget(&self, key: &K) {
        self.0.lock().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn readers_share_one_answer_for_as_long_as_it_is_good() {
        let (recent, found) = (Recent::default(), Cell::new(0));
        let find = async || {
            tokio::task::yield_now().await;
            found.replace(found.get() + 1)
        };
        let ask = |key, seconds| recent.get(key, Duration::from_secs(seconds), find());
        assert_eq!(tokio::join!(ask("a", 0), ask("a", 0)), (0, 0));
        assert_eq!([ask("a", 60).await, ask("a", 60).await, ask("b", 60).await], [1, 1, 2]);
    }
}

//! Keys that wait to be written. A key always takes the same lane, and a lane has one writer, so
//! the writes of one object never overtake each other.

use std::{
    collections::{HashSet, VecDeque},
    hash::{BuildHasher, Hash, RandomState},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Add,
    Update,
    Delete,
    Heartbeat,
}

#[derive(Clone, Debug)]
pub struct Dirty<K> {
    pub key: K,
    /// What made it dirty first.
    pub action: Action,
    pub since: Instant,
}

struct Queue<K> {
    order: VecDeque<Dirty<K>>,
    members: HashSet<K>,
    /// When the oldest of the keys that the writer has taken became dirty.
    in_flight: Option<Instant>,
}

pub struct Lane<K> {
    queue: Mutex<Queue<K>>,
    added: Notify,
}

impl<K: Clone + Eq + Hash> Lane<K> {
    /// A key whose write has failed is pushed again. It goes to the back, so it can't block the others.
    pub fn push(&self, dirty: Dirty<K>) {
        let mut queue = self.queue.lock();
        if queue.members.insert(dirty.key.clone()) {
            queue.order.push_back(dirty);
            self.added.notify_one();
        }
    }

    /// Waits for keys. A key that changes again while it is being written comes back.
    pub async fn take(&self, most: usize) -> Vec<Dirty<K>> {
        loop {
            {
                let queue = &mut *self.queue.lock();
                let taken = Vec::from_iter(queue.order.drain(..most.min(queue.order.len())));
                for dirty in &taken {
                    queue.members.remove(&dirty.key);
                }
                queue.in_flight = taken.iter().map(|dirty| dirty.since).min();
                if !taken.is_empty() {
                    return taken;
                }
            }
            self.added.notified().await;
        }
    }
}

pub struct Lanes<K> {
    lanes: Vec<Lane<K>>,
    hasher: RandomState,
}

impl<K: Clone + Eq + Hash> Lanes<K> {
    pub fn new(count: usize) -> Self {
        let lane = |_| Lane {
            queue: Mutex::new(Queue { order: VecDeque::new(), members: HashSet::new(), in_flight: None }),
            added: Notify::new(),
        };
        Self { lanes: (0..count).map(lane).collect(), hasher: RandomState::new() }
    }

    pub fn mark(&self, key: K, action: Action) {
        let lane = &self.lanes[self.hasher.hash_one(&key) as usize % self.lanes.len()];
        lane.push(Dirty { key, action, since: Instant::now() });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane<K>> {
        self.lanes.iter()
    }

    pub fn depth(&self) -> usize {
        self.iter().map(|lane| lane.queue.lock().order.len()).sum()
    }

    /// How long the key at the front has been unwritten; `None` when all is written.
    pub fn oldest(&self) -> Option<Duration> {
        let front = |lane: &Lane<K>| {
            let queue = lane.queue.lock();
            queue.in_flight.or(queue.order.front().map(|dirty| dirty.since))
        };
        self.iter().filter_map(front).min().map(|since| since.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_burst_collapses_and_a_change_during_a_write_comes_back() {
        let lanes = Lanes::new(4);
        let take_all = || {
            Vec::from_iter(
                lanes.iter().filter_map(|lane| lane.take(10).now_or_never()).flatten().map(|dirty| dirty.key),
            )
        };
        (0..100_000).for_each(|_| lanes.mark("a", Action::Update));
        assert_eq!((lanes.depth(), take_all()), (1, vec!["a"]));
        assert!(lanes.oldest().is_some());
        lanes.mark("a", Action::Delete);
        assert_eq!((take_all(), take_all(), lanes.oldest()), (vec!["a"], vec![], None));
    }
}

//! Says when `towline.resources` is a true copy of the cluster.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{cache::RecordKey, kinds, kubernetes::Feed, lanes::Lanes, postgres::Postgres, sink::POSTGRES_SINK};
use crate::health::Health;

/// `towline status` calls the mirror stale after a few of these.
const INTERVAL: Duration = Duration::from_secs(3);
/// Between two looks while the mirror is not current.
const RETRY: Duration = Duration::from_millis(250);

/// While the mirror is current: since when its watches have been whole.
#[derive(Default)]
pub struct Freshness(watch::Sender<Option<Instant>>);

impl Freshness {
    /// Waits until the mirror is current. The moment that it returns changes with each break in the watches.
    pub async fn current(&self) -> Option<Instant> {
        *self.0.subscribe().wait_for(Option::is_some).await.ok()?
    }

    /// Keeps this, and SQL's record of it, up to date for one term.
    pub(super) async fn keep(&self, postgres: &Postgres<'_>, health: &Health, feed: &Feed, lanes: &Lanes<RecordKey>) {
        let &Postgres { db, term } = postgres;
        let mut whole_since: Option<Instant> = None;
        loop {
            let is_whole = health.missing().store_is_ready()
                && kinds::mirrored(&[]).all(|kind| feed.cache.is_mirrored(POSTGRES_SINK, &kind));
            // After a break, the cluster may be from a snapshot that only the next comparison can show.
            if whole_since.is_some() && !is_whole {
                self.0.send_replace(None);
                while db.void_comparison(term).await.is_err() {
                    tokio::time::sleep(RETRY).await;
                }
            }
            whole_since = is_whole.then(|| whole_since.unwrap_or_else(Instant::now));
            // What a comparison or a list found to differ has been wrong for any length of time, so it gets no grace.
            let grace = whole_since.map(|since| since.elapsed().min(INTERVAL)).unwrap_or_default();
            let lags = [lanes.oldest(), feed.statuses.oldest()].into_iter().flatten().any(|age| age > grace);
            let is_current = is_whole && !lags;
            self.0.send_replace(if is_current { whole_since } else { None });

            if is_current && db.mark_mirror_current(term).await.is_ok() {
                let broken = health.until(|missing| !missing.store_is_ready());
                _ = tokio::time::timeout(INTERVAL, broken).await;
            } else {
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

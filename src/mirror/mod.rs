//! The mirror: keeps storage a true copy of the cluster.
//!
//! ```text
//! watches, ZooKeeper -> cache -> dirty keys in hashed lanes -> PostgreSQL, bcs-storage
//! ```
//!
//! A lane holds keys, not data, and its writer reads the newest value from the cache. So a burst
//! collapses, nothing is dropped, and a sink that is down costs one key an object.

mod bcs;
mod cache;
pub mod freshness;
mod kinds;
pub mod kubernetes;
pub mod lanes;
mod postgres;
mod sink;
mod zookeeper;

use std::sync::Arc;

use self::{
    cache::{Cache, RecordKey},
    freshness::Freshness,
    kubernetes::Feed,
    lanes::Lanes,
    postgres::Postgres,
    sink::{POSTGRES_SINK, STORAGE_SINK, Writer},
};
use crate::{db::Db, leases::term::Term, model::keyring, net::loops::side_by_side, store::watch::Watches};

pub use self::{
    bcs::{Certificates, Storage},
    kinds::KindName,
    sink::Timing,
    zookeeper::Tree,
};

/// PostgreSQL takes whole batches, so more lanes would only make them smaller.
const POSTGRES_LANES: usize = 1;
const STORAGE_LANES: usize = 8;

pub struct Mirror {
    pub db: Db,
    pub watches: Watches,
    pub timing: Timing,
    pub further_kinds: Vec<KindName>,
    pub storage: Option<Storage>,
    pub zookeeper: Option<Tree>,
}

/// What the mirror holds in memory during one term.
pub struct Replica {
    pub feed: Arc<Feed>,
    pub freshness: Freshness,
    postgres_lanes: Arc<Lanes<RecordKey>>,
    storage_lanes: Arc<Lanes<RecordKey>>,
}

impl Mirror {
    pub fn new_replica(&self) -> Replica {
        let postgres_lanes = Arc::new(Lanes::new(POSTGRES_LANES));
        let storage_lanes = Arc::new(Lanes::new(STORAGE_LANES));
        let mut sinks = vec![postgres_lanes.clone()];
        if self.storage.is_some() {
            sinks.push(storage_lanes.clone());
        }
        let zookeeper_kind = self.zookeeper.is_some().then(|| zookeeper::KIND.to_owned());
        let all_kinds = kinds::mirrored(&self.further_kinds).chain(zookeeper_kind);
        let cache = Arc::new(Cache::new(all_kinds, sinks, self.timing.heartbeat));
        let feed = Arc::new(Feed {
            cache,
            shared_kinds: kinds::shared(&self.further_kinds).collect(),
            statuses: Lanes::new(1),
            meter: Default::default(),
            hides_last_words: self.db.keys().storage() != keyring::Storage::Plain,
        });
        Replica { feed, freshness: Freshness::default(), postgres_lanes, storage_lanes }
    }

    /// Mirrors for one term. Nothing outlives the future, so a deposed leader stops writing.
    pub async fn run(&self, replica: &Replica, term: &Term) {
        let Replica { feed, freshness, postgres_lanes, storage_lanes } = replica;
        let cache = &feed.cache;
        let postgres = Postgres { db: &self.db, term: term.number };
        let writer =
            |index, lanes| Writer { cache, index, lanes, timing: self.timing, health: &self.watches.health, term };

        let to_storage = async {
            if let Some(storage) = &self.storage {
                writer(STORAGE_SINK, storage_lanes).run(storage).await;
            }
        };
        let from_zookeeper = async {
            if let Some(tree) = &self.zookeeper {
                tree.poll(cache, &self.watches.health).await;
            }
        };
        let to_postgres = writer(POSTGRES_SINK, postgres_lanes);
        side_by_side([
            Box::pin(kubernetes::follow(&self.watches, feed.clone(), &self.further_kinds)),
            Box::pin(from_zookeeper),
            Box::pin(cache.report_again()),
            Box::pin(to_postgres.run(&postgres)),
            Box::pin(to_storage),
            Box::pin(freshness.keep(&postgres, &self.watches.health, feed, postgres_lanes)),
        ])
        .await;
    }
}

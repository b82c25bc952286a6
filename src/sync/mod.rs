//! The mirror: keeps storage a true copy of the cluster.
//!
//! ```text
//! watches, ZooKeeper -> cache -> dirty keys in hashed lanes -> PostgreSQL, bcs-storage
//! ```
//!
//! A lane holds keys, not data, and its writer reads the newest value from the cache. So a burst
//! collapses, nothing is dropped, and a sink that is down costs one key an object.

mod audit;
mod bcs;
mod cache;
mod canaries;
mod drift;
mod freshness;
mod kinds;
mod kubernetes;
mod lanes;
mod observer;
mod postgres;
mod sink;
mod statuses;
mod zookeeper;

use std::{sync::Arc, time::Duration};

use tokio::sync::Notify;

pub use self::{bcs::Storage, kinds::KindName, zookeeper::Tree};
use self::{cache::Cache, freshness::Freshness, kubernetes::Feed, lanes::Lanes, postgres::Postgres, sink::Writer};
use crate::{db::Db, leader::Term, model::definition::DriftPolicy, store::watch::Watches};

/// The places of the sinks among those of the cache.
const POSTGRES_SINK: usize = 0;
const STORAGE_SINK: usize = 1;

/// PostgreSQL takes whole batches, so more lanes would only make them smaller.
const POSTGRES_LANES: usize = 1;
const STORAGE_LANES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How often an unchanged object is reported again.
    pub heartbeat: Duration,
    /// The age at which a record that no source has is deleted. `None` for never.
    pub sweep_age: Option<Duration>,
}

pub struct Mirror {
    pub db: Db,
    pub watches: Watches,
    pub outbox: Arc<Notify>,
    pub cluster_id: String,
    pub timing: Timing,
    /// For the services that have no setting of their own.
    pub drift: DriftPolicy,
    pub further_kinds: Vec<KindName>,
    pub storage: Option<Storage>,
    pub zookeeper: Option<Tree>,
}

impl Mirror {
    /// Mirrors for one term. Nothing outlives the future, so a deposed leader stops writing.
    pub async fn run(&self, term: Term) {
        let postgres = Postgres { db: &self.db, cluster_id: &self.cluster_id, term: term.number };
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
            cache: cache.clone(),
            shared_kinds: kinds::shared(&self.further_kinds).collect(),
            statuses: Lanes::new(1),
            hides_last_words: self.db.seals(),
        });
        let writer = |index, lanes| Writer {
            cache: &cache,
            index,
            lanes,
            timing: self.timing,
            health: &self.watches.health,
            term: &term,
        };

        let to_storage = async {
            if let Some(storage) = &self.storage {
                writer(STORAGE_SINK, &storage_lanes).run(storage).await;
            }
        };
        let from_zookeeper = async {
            if let Some(tree) = &self.zookeeper {
                tree.poll(&cache, &self.watches.health).await;
            }
        };
        let freshness = Freshness::default();
        let to_postgres = writer(POSTGRES_SINK, &postgres_lanes);
        tokio::join!(
            kubernetes::follow(&self.watches, feed.clone(), &self.further_kinds),
            from_zookeeper,
            cache.report_again(),
            to_postgres.run(&postgres),
            to_storage,
            self.keep_statuses(&feed, term.number),
            self.keep_fresh(&freshness, &feed, &postgres_lanes, term.number),
            self.keep_auditing(&freshness, &feed, term.number),
        );
    }
}

//! Keeps the store, and whoever else follows a kind, in step with the cluster.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{sync::watch as signal, task::JoinSet};

use super::{
    Object, Store, UNUSED,
    object::{parts::uid, version_of},
};
use crate::{
    cluster::{self, Change, Cluster, Query},
    health::{Health, Requirement},
    model::{
        kind::{ApiType, Kind},
        labels,
    },
    net::backoff::Backoff,
};

/// Between two tries at a kind of the Gateway API that the worker does without.
const UNUSED_KIND_INTERVAL: Duration = Duration::from_secs(5);

/// Is told all that a watch sees.
pub trait Follower: Send + Sync {
    /// A list begins. What it doesn't apply before [`Follower::listed`] no longer exists.
    fn listing(&self, api: &ApiType);
    fn listed(&self, api: &ApiType);
    fn applied(&self, api: &ApiType, object: &Value);
    fn deleted(&self, api: &ApiType, object: &Value);
    /// Whether the watch is connected.
    fn alive(&self, api: &ApiType, alive: bool);
    /// Whether it is to hear all of the store's watch of that kind.
    fn shares(&self, kind: Kind) -> bool;
    /// All that it is told of a kind that it doesn't share.
    fn touched(&self, object: &Value);
}

#[derive(Clone)]
pub struct Watches {
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub health: Arc<Health>,
    pub pool: String,
    pub uses_gateway: bool,
    /// A new follower makes every watch list again, since the store keeps too little for it.
    pub follower: signal::Sender<Option<Arc<dyn Follower>>>,
}

impl Watches {
    /// Fills the store, for ever.
    pub async fn run(&self) {
        let mut tasks = JoinSet::new();
        for &kind in Kind::ALL {
            let watches = self.clone();
            let query = Query::new(kind, None, &labels::of_pool(&self.pool));
            tasks.spawn(async move { watches.follow(query, Some(kind)).await });
        }
        tokio::select! {
            _ = tasks.join_next() => {}
            () = self.store.accounts.follow(self) => {}
            () = self.store.addresses.follow(self) => {}
        }
    }

    /// Believes nothing that was seen so far: every watch lists anew, and every task begins another attempt.
    pub fn start_over(&self) {
        self.health.expect_new_lists();
        self.store.trust.announce_replacement();
    }

    /// Whether this answer to a list or watch shows a kind that the pool has no object of. Any other refusal is an
    /// outage, since the objects are still there.
    fn can_do_without(&self, kind: Option<Kind>, error: &cluster::Error) -> bool {
        let Some(kind) = kind.filter(|kind| kind.is_of_gateway_api()) else { return false };
        let missing = self.health.missing();
        if missing.has(&Requirement::Cluster) {
            return false;
        }
        if !error.is_forbidden() {
            return error.is_not_found();
        }
        // An API server that is starting forbids everything for a moment, so this counts only while all else works.
        let mut required = Kind::ALL.iter().filter(|kind| !kind.is_of_gateway_api());
        let all_else_works = required.all(|&kind| !missing.has(&Requirement::Watch(kind)));
        all_else_works && !self.uses_gateway && self.store.uids(kind).is_empty()
    }

    /// Waits until the worker can no longer do without the kind.
    async fn until_served(&self, query: &Query, kind: Option<Kind>) {
        loop {
            tokio::time::sleep(UNUSED_KIND_INTERVAL).await;
            if !self.cluster.list(query, drop).await.is_err_and(|error| self.can_do_without(kind, &error)) {
                return;
            }
        }
    }

    /// Lists and watches one kind, for ever. Without a `kind`, only the follower hears of it.
    pub async fn follow(&self, query: Query, kind: Option<Kind>) {
        let mut followers = self.follower.subscribe();
        let mut replacements = self.store.trust.listen_to_replacements();
        let mut version = None;
        let mut is_in_doubt = true;
        let mut was_unused = false;
        let mut backoff = Backoff::default();
        let mut follower: Option<Arc<dyn Follower>> = None;
        loop {
            let latest = followers.borrow_and_update().clone();
            if let Some(latest) = &latest
                && !follower.is_some_and(|known| Arc::ptr_eq(&known, latest))
            {
                // A new follower has seen nothing yet, so it needs a list.
                version = None;
            }
            follower = latest;
            let session = WatchLoop { watches: self, query: &query, kind, follower: follower.as_deref() };
            let run = async {
                if std::mem::take(&mut was_unused) {
                    self.until_served(&query, kind).await;
                }
                // Another cluster would take up the watch without complaint, and then stay silent.
                if is_in_doubt {
                    self.store.trust.confirmation().await;
                    is_in_doubt = false;
                }
                session.run(&mut version).await
            };
            let result = tokio::select! {
                biased;
                _ = replacements.changed() => {
                    version = None;
                    is_in_doubt = true;
                    session.tell_follower(false);
                    continue;
                }
                _ = followers.changed() => continue,
                result = run => result,
                // The connection may be dead without having been closed.
                () = self.health.loss_of(Requirement::Cluster) => {
                    Err(cluster::Error::Unreachable("it stopped answering".into()))
                }
            };
            match result {
                Ok(()) => backoff.reset(),
                Err(error) if self.can_do_without(kind, &error) => {
                    version = None;
                    was_unused = true;
                    session.do_without();
                }
                Err(error) => {
                    // After an outage, etcd may be from a snapshot whose versions have already caught up.
                    if error.is_expired() || self.health.missing().has(&Requirement::Cluster) {
                        version = None;
                    }
                    is_in_doubt = true;
                    session.report(Err(error));
                    backoff.sleep().await;
                }
            }
        }
    }
}

struct WatchLoop<'a> {
    watches: &'a Watches,
    query: &'a Query,
    kind: Option<Kind>,
    follower: Option<&'a dyn Follower>,
}

impl WatchLoop<'_> {
    /// Lists if there is no version to go on from, then watches until the server ends the watch.
    async fn run(&self, version: &mut Option<String>) -> cluster::Result<()> {
        let from = match version {
            Some(version) => version,
            None => version.insert(self.list().await?),
        };
        let watch = self.watches.cluster.watch(self.query, from).await?;
        self.report(Ok(()));
        let each = |change: Change| {
            let reached = version_of(change.object());
            match change {
                Change::Applied(object) => self.apply(object),
                Change::Deleted(object) => self.delete(&object),
                Change::Bookmark(_) => {}
            }
            if let Some(kind) = self.kind {
                self.watches.store.reach(kind, reached);
            }
        };
        watch.follow(from, each).await
    }

    async fn list(&self) -> cluster::Result<String> {
        let store = &self.watches.store;
        let mut missing = self.kind.map_or_else(HashSet::new, |kind| store.uids(kind));
        if let Some(follower) = self.mirror() {
            follower.listing(&self.query.api);
        }
        let each = |object: Value| {
            missing.remove(uid(&object));
            self.apply(object);
        };
        let version = self.watches.cluster.list(self.query, each).await?;
        for uid in &missing {
            store.set(uid, None);
        }
        if let Some(kind) = self.kind {
            store.reach(kind, version.parse().unwrap_or(0));
        }
        if let Some(follower) = self.mirror() {
            follower.listed(&self.query.api);
        }
        Ok(version)
    }

    fn do_without(&self) {
        let store = &self.watches.store;
        if let Some(kind) = self.kind.filter(|&kind| !store.is_unused(kind)) {
            store.uids(kind).iter().for_each(|uid| store.set(uid, None));
            store.reach(kind, UNUSED);
        }
        if let Some(follower) = self.mirror() {
            follower.listing(&self.query.api);
            follower.listed(&self.query.api);
        }
        self.report(Ok(()));
    }

    fn apply(&self, mut object: Value) {
        if let Some(kind) = self.kind {
            self.watches.store.set(uid(&object), Some(Object::project(kind, &object)));
        }
        self.touch(&object);
        if let Some(follower) = self.mirror() {
            // This bookkeeping is half of an object, and only the store has a use for it.
            if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
                metadata.remove("managedFields");
            }
            follower.applied(&self.query.api, &object);
        }
    }

    fn delete(&self, object: &Value) {
        self.watches.store.set(uid(object), None);
        self.touch(object);
        if let Some(follower) = self.mirror() {
            follower.deleted(&self.query.api, object);
        }
    }

    /// The follower, if it hears all of this watch.
    fn mirror(&self) -> Option<&dyn Follower> {
        self.follower.filter(|follower| self.kind.is_none_or(|kind| follower.shares(kind)))
    }

    fn touch(&self, object: &Value) {
        if let (Some(follower), None) = (self.follower, self.mirror()) {
            follower.touched(object);
        }
    }

    fn tell_follower(&self, is_alive: bool) {
        if let Some(follower) = self.mirror() {
            follower.alive(&self.query.api, is_alive);
        }
    }

    fn report(&self, result: cluster::Result<()>) {
        self.tell_follower(result.is_ok());
        let need = match self.kind {
            Some(kind) => Requirement::Watch(kind),
            None => Requirement::Mirror(self.query.api.kind.clone()),
        };
        self.watches.health.report(need, result);
    }
}

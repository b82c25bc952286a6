//! This worker's cache of the pool's objects, kept by watches and indexed by namespace and service.
//!
//! It lags behind the cluster, and each kind lags differently. [`Store::reached`] says how far a
//! kind has come, so that an object's absence can be told from its not having arrived yet.

pub mod accounts;
pub mod addresses;
pub mod builds;
pub mod canary;
pub mod claim;
pub mod cron_job;
pub mod drift;
pub mod job;
pub mod life;
pub mod likeness;
pub mod managers;
pub mod object;
pub mod pod;
pub mod restarts;
pub mod route;
pub mod status;
pub mod trust;
mod view;
pub mod watch;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch as signal;

pub use self::{
    object::{Detail, Object},
    view::View,
};
use crate::model::{kind::Kind, release::Write};

/// The version that a kind has reached which the worker does without. No write is waited for then.
const UNUSED: u64 = u64::MAX;

/// Whose an object is. Its labels alone don't say, because backup tools copy them to other namespaces.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub namespace: String,
    pub service: String,
}

impl Owner {
    pub fn new(namespace: &str, service: &str) -> Self {
        Self { namespace: namespace.to_owned(), service: service.to_owned() }
    }
}

#[derive(Default)]
struct Index {
    services: HashMap<Owner, View>,
    /// By uid. Needed because a changed label moves an object from one service to another.
    objects: HashMap<Box<str>, Arc<Object>>,
    reached: HashMap<Kind, u64>,
    listeners: HashMap<Owner, signal::Sender<()>>,
    /// How many there were when the dead ones were last dropped.
    live_listeners: usize,
    /// The services that have endpoints to probe.
    third_party: HashSet<Owner>,
}

#[derive(Default)]
pub struct Store {
    pub trust: trust::Trust,
    pub accounts: accounts::DefaultAccounts,
    pub addresses: addresses::Addresses,
    index: Mutex<Index>,
    progress: signal::Sender<()>,
    endpoints_changed: signal::Sender<()>,
    jobs_changed: signal::Sender<()>,
}

impl Store {
    pub fn view(&self, owner: &Owner) -> View {
        self.index.lock().services.get(owner).cloned().unwrap_or_default()
    }

    pub fn service_ids(&self) -> Vec<String> {
        self.index.lock().services.keys().map(|owner| owner.service.clone()).collect()
    }

    /// Whether that holds for any service in the namespace.
    pub fn any_in(&self, namespace: &str, holds: impl Fn(&View) -> bool) -> bool {
        self.index.lock().services.iter().any(|(owner, view)| owner.namespace == namespace && holds(view))
    }

    /// Every object that has endpoints to probe.
    pub fn third_party(&self) -> View {
        let index = self.index.lock();
        let objects = index.third_party.iter().filter_map(|service| index.services.get(service)).flat_map(View::iter);
        View(objects.filter(|object| matches!(object.detail, Detail::Endpoints(_))).cloned().collect())
    }

    pub fn jobs(&self) -> Vec<Arc<Object>> {
        self.index.lock().services.values().flat_map(View::jobs).map(|(object, _)| object.clone()).collect()
    }

    /// Without those that are being deleted.
    pub fn cron_jobs(&self) -> Vec<Arc<Object>> {
        let is_wanted = |object: &&Arc<Object>| object.cron_job().is_some() && !object.terminating;
        self.index.lock().services.values().filter_map(View::job_anchor).filter(is_wanted).cloned().collect()
    }

    /// The resource version up to which a kind is complete.
    pub fn reached(&self, kind: Kind) -> u64 {
        self.index.lock().reached.get(&kind).copied().unwrap_or(0)
    }

    /// Whether the watch of its kind has come as far as that write.
    pub fn shows(&self, write: &Write) -> bool {
        self.reached(write.key.kind) >= write.version
    }

    /// Whether it is a kind of the Gateway API that the cluster lacks, or that the pool neither uses nor may watch.
    /// It then counts as empty.
    pub fn is_unused(&self, kind: Kind) -> bool {
        self.reached(kind) == UNUSED
    }

    /// Whether the cluster has the object as it was before that write, though it has come further than that.
    pub fn has_lost(&self, write: &Write) -> bool {
        let index = self.index.lock();
        let has_passed = index.reached.get(&write.key.kind).is_some_and(|reached| *reached >= write.version);
        let live = index.objects.get(&*write.uid);
        // A controller that writes the status of a restored object gives it a new version, but no new generation.
        let is_older = |live: &Object| live.version < write.version || live.generation < write.generation;
        // Once the loss is on record, every write has the version 0.
        has_passed && write.version > 0 && live.is_some_and(|live| is_older(live))
    }

    /// Fires when one of the service's objects changes.
    pub fn listen(&self, owner: &Owner) -> signal::Receiver<()> {
        let mut index = self.index.lock();
        // Thousands of parked tasks listen, so the dead entries are dropped only when they could be half.
        if index.listeners.len() >= 2 * index.live_listeners {
            index.listeners.retain(|_, listener| !listener.is_closed());
            index.live_listeners = index.listeners.len();
        }
        index.listeners.entry(owner.clone()).or_default().subscribe()
    }

    /// Fires when any kind has come further.
    pub fn listen_to_all(&self) -> signal::Receiver<()> {
        self.progress.subscribe()
    }

    pub fn listen_to_endpoints(&self) -> signal::Receiver<()> {
        self.endpoints_changed.subscribe()
    }

    pub fn listen_to_jobs(&self) -> signal::Receiver<()> {
        self.jobs_changed.subscribe()
    }

    /// Replaces or removes the object with that uid.
    fn set(&self, uid: &str, object: Option<Object>) {
        let mut index = self.index.lock();
        let old_owner = index.objects.remove(uid).and_then(|old| old.owner());
        if let Some(view) = old_owner.as_ref().and_then(|owner| index.services.get_mut(owner)) {
            view.0.retain(|old| old.uid != uid);
        }
        let new_owner = object.as_ref().and_then(Object::owner);
        if let (Some(owner), Some(object)) = (&new_owner, object) {
            let object = Arc::new(object);
            index.objects.insert(uid.into(), object.clone());
            let view = index.services.entry(owner.clone()).or_default();
            let replaced = view.0.extract_if(.., |old| old.key == object.key).next();
            view.0.push(object);
            if let Some(replaced) = replaced {
                index.objects.remove(&*replaced.uid);
            }
        }
        for owner in old_owner.iter().filter(|old| Some(*old) != new_owner.as_ref()).chain(&new_owner) {
            self.note_change(&mut index, owner);
        }
    }

    fn note_change(&self, index: &mut Index, owner: &Owner) {
        let view = index.services.get(owner);
        let is_probed = view.is_some_and(|view| view.endpoints().next().is_some());
        if view.is_some_and(|view| view.0.is_empty()) {
            index.services.remove(owner);
        }
        let was_probed = index.third_party.remove(owner);
        if is_probed {
            index.third_party.insert(owner.clone());
        }
        if was_probed || is_probed {
            self.endpoints_changed.send_replace(());
        }
        if let Some(listener) = index.listeners.get(owner) {
            listener.send_replace(());
        }
    }

    fn reach(&self, kind: Kind, version: u64) {
        self.index.lock().reached.insert(kind, version);
        self.progress.send_replace(());
        if matches!(kind, Kind::Job | Kind::CronJob) {
            self.jobs_changed.send_replace(());
        }
    }

    fn uids(&self, kind: Kind) -> HashSet<String> {
        self.index
            .lock()
            .objects
            .values()
            .filter(|object| object.key.kind == kind)
            .map(|object| object.uid.clone())
            .collect()
    }
}

//! What the sources have, as compact JSON. It turns what they report into differences.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::lanes::{Action, Lanes};
use crate::model::digest;

/// An object's namespace, which is empty if it has none, and name.
pub type Name = (Arc<str>, Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecordKey {
    pub kind: Arc<str>,
    pub name: Name,
}

/// A mirrored object as compact JSON, with the digest by which a sink's copy is compared.
#[derive(Clone, Debug)]
pub struct Record {
    pub json: Arc<str>,
    pub digest: i64,
}

impl Record {
    /// The digest is of the sorted form, so that it survives storage which reorders keys.
    pub fn of(object: &Value) -> Self {
        let mut json = object.to_string();
        if json.contains("\\u0000") {
            // PostgreSQL can't store it. Escaped backslashes are set aside first.
            json = json.split("\\\\").map(|part| part.replace("\\u0000", "\u{fffd}")).collect::<Vec<_>>().join("\\\\");
        }
        Self { digest: digest::number(&json), json: json.into() }
    }
}

/// What a sink has of one object.
pub struct Stored {
    pub name: Name,
    pub digest: i64,
    pub age: Duration,
}

/// What a source couldn't read, and so says nothing about.
#[derive(Default)]
pub struct Unknown {
    pub namespaces: HashSet<Arc<str>>,
    pub names: HashSet<Name>,
}

impl Unknown {
    fn covers(&self, name: &Name) -> bool {
        self.namespaces.contains(&name.0) || self.names.contains(name)
    }
}

#[derive(Default)]
struct Collection {
    /// Each record, and when it is due to be reported again.
    records: HashMap<Name, (Record, Instant)>,
    /// During a listing, what it hasn't come across yet.
    unseen: Option<HashSet<Name>>,
    unknown: Unknown,
    listed: bool,
    alive: bool,
    /// The sinks that have been compared with this. The others hear of no change yet.
    synced: HashSet<usize>,
}

impl Collection {
    fn is_healthy(&self) -> bool {
        self.listed && self.alive && self.unseen.is_none()
    }
}

pub struct Cache {
    collections: HashMap<Arc<str>, Mutex<Collection>>,
    sinks: Vec<Arc<Lanes<RecordKey>>>,
    heartbeat: Duration,
}

impl Cache {
    pub fn new(kinds: impl Iterator<Item = String>, sinks: Vec<Arc<Lanes<RecordKey>>>, heartbeat: Duration) -> Self {
        Self { collections: kinds.map(|kind| (kind.into(), Mutex::default())).collect(), sinks, heartbeat }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Arc<str>> {
        self.collections.keys()
    }

    pub fn follows(&self, kind: &str) -> bool {
        self.collections.contains_key(kind)
    }

    fn collection(&self, kind: &str) -> Option<(&Arc<str>, MutexGuard<'_, Collection>)> {
        let (kind, collection) = self.collections.get_key_value(kind)?;
        Some((kind, collection.lock()))
    }

    fn mark(&self, sink: usize, kind: &Arc<str>, name: Name, action: Action) {
        self.sinks[sink].mark(RecordKey { kind: kind.clone(), name }, action);
    }

    fn announce(&self, kind: &Arc<str>, synced: &HashSet<usize>, name: &Name, action: Action) {
        for &sink in synced {
            self.mark(sink, kind, name.clone(), action);
        }
    }

    /// The jitter spreads out what was listed together.
    fn next_report(&self) -> Instant {
        Instant::now() + self.heartbeat.mul_f64(1.0 - fastrand::f64() / 5.0)
    }

    pub fn get(&self, key: &RecordKey) -> Option<Record> {
        let (_, collection) = self.collection(&key.kind)?;
        let (record, _) = collection.records.get(&key.name)?;
        Some(record.clone())
    }

    pub fn put(&self, kind: &str, name: Name, record: Record) {
        let Some((kind, mut collection)) = self.collection(kind) else { return };
        if let Some(unseen) = &mut collection.unseen {
            unseen.remove(&name);
        }
        let action = match collection.records.get(&name) {
            Some((old, _)) if old.digest == record.digest => return,
            Some(_) => Action::Update,
            None => Action::Add,
        };
        collection.records.insert(name.clone(), (record, self.next_report()));
        self.announce(kind, &collection.synced, &name, action);
    }

    pub fn remove(&self, kind: &str, name: &Name) {
        let Some((kind, mut collection)) = self.collection(kind) else { return };
        collection.records.remove(name);
        self.announce(kind, &collection.synced, name, Action::Delete);
    }

    pub fn begin_listing(&self, kind: &str) {
        if let Some((_, mut collection)) = self.collection(kind) {
            collection.unseen = Some(collection.records.keys().cloned().collect());
        }
    }

    /// Deletes what the listing didn't come across, unless it is unknown. A listing that never
    /// ends deletes nothing.
    pub fn end_listing(&self, kind: &str, unknown: Unknown) {
        let Some((kind, mut collection)) = self.collection(kind) else { return };
        for name in collection.unseen.take().into_iter().flatten().filter(|name| !unknown.covers(name)) {
            collection.records.remove(&name);
            self.announce(kind, &collection.synced, &name, Action::Delete);
        }
        collection.unknown = unknown;
        collection.listed = true;
    }

    pub fn set_alive(&self, kind: &str, alive: bool) {
        if let Some((_, mut collection)) = self.collection(kind) {
            collection.alive = alive;
        }
    }

    pub fn is_healthy(&self, kind: &str) -> bool {
        self.collection(kind).is_some_and(|(_, collection)| collection.is_healthy())
    }

    /// Whether the sink has been compared with the kind, and the kind's source is healthy now.
    pub fn is_mirrored(&self, sink: usize, kind: &str) -> bool {
        self.is_synced(sink, kind) && self.is_healthy(kind)
    }

    pub fn is_synced(&self, sink: usize, kind: &str) -> bool {
        self.collection(kind).is_some_and(|(_, collection)| collection.synced.contains(&sink))
    }

    /// Marks where a sink differs, if the source is healthy. A record that the source doesn't
    /// have goes once it is `min_age` old. One that it has never goes, whatever any clock says.
    pub fn compare(&self, sink: usize, kind: &str, stored: Vec<Stored>, min_age: Duration) {
        let Some((kind, mut collection)) = self.collection(kind) else {
            // No source follows this kind any more.
            for old in stored.into_iter().filter(|record| record.age >= min_age) {
                self.mark(sink, &kind.into(), old.name, Action::Delete);
            }
            return;
        };
        if !collection.is_healthy() {
            return;
        }
        let mut absent: HashSet<&Name> = collection.records.keys().collect();
        for Stored { name, digest, age } in stored {
            absent.remove(&name);
            let action = match collection.records.get(&name) {
                Some((record, _)) if record.digest != digest => Action::Update,
                Some(_) if age > self.heartbeat => Action::Heartbeat,
                None if age >= min_age && !collection.unknown.covers(&name) => Action::Delete,
                _ => continue,
            };
            self.mark(sink, kind, name, action);
        }
        for name in absent {
            self.mark(sink, kind, name.clone(), Action::Add);
        }
        collection.synced.insert(sink);
    }

    /// Reports unchanged records again, for ever. A source that is down is not spoken for.
    pub async fn report_again(&self) {
        loop {
            tokio::time::sleep(self.heartbeat / 30).await;
            let now = Instant::now();
            for (kind, mut collection) in self.kinds().filter_map(|kind| self.collection(kind)) {
                if !collection.is_healthy() {
                    continue;
                }
                let Collection { records, synced, .. } = &mut *collection;
                for (name, (_, due)) in records.iter_mut().filter(|(_, (_, due))| *due <= now) {
                    *due = self.next_report();
                    self.announce(kind, synced, name, Action::Heartbeat);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn name(text: &str) -> Name {
        text.split_once('/').map(|(namespace, name)| (namespace.into(), name.into())).unwrap()
    }

    fn cache() -> Cache {
        let cache = Cache::new(["k".to_owned()].into_iter(), vec![Arc::new(Lanes::new(1))], HOUR);
        cache.set_alive("k", true);
        cache
    }

    fn list(cache: &Cache, names: &[&str], unknown: Unknown) {
        cache.begin_listing("k");
        names.iter().for_each(|it| cache.put("k", name(it), Record::of(&json!(1))));
        cache.end_listing("k", unknown);
    }

    fn stored(text: &str, value: u32, age: Duration) -> Stored {
        Stored { name: name(text), digest: Record::of(&json!(value)).digest, age }
    }

    fn events(cache: &Cache) -> Vec<String> {
        let taken = cache.sinks[0].iter().filter_map(|lane| lane.take(100).now_or_never()).flatten();
        let mut events = Vec::from_iter(taken.map(|it| format!("{:?} {}/{}", it.action, it.key.name.0, it.key.name.1)));
        events.sort();
        events
    }

    #[test]
    fn a_new_leader_writes_only_differences() {
        let cache = cache();
        list(&cache, &["n/same", "n/changed", "n/new"], Unknown::default());
        assert!(events(&cache).is_empty());
        let fresh = Duration::ZERO;
        cache.compare(
            0,
            "k",
            vec![stored("n/same", 1, fresh), stored("n/changed", 2, fresh), stored("n/gone", 1, fresh)],
            fresh,
        );
        assert_eq!(events(&cache), ["Add n/new", "Delete n/gone", "Update n/changed"]);
    }

    #[test]
    fn unknown_is_not_deleted_but_empty_is() {
        let cache = cache();
        list(&cache, &[], Unknown::default());
        cache.compare(0, "k", Vec::new(), HOUR);
        list(&cache, &["a.b/c", "a/b.c", "x/y"], Unknown::default());
        assert_eq!(events(&cache).len(), 3);
        list(&cache, &[], Unknown { namespaces: ["x".into()].into(), names: [name("a/b.c")].into() });
        assert_eq!(events(&cache), ["Delete a.b/c"]);
        list(&cache, &[], Unknown::default());
        assert_eq!(events(&cache), ["Delete a/b.c", "Delete x/y"]);
    }

    #[test]
    fn the_sweep_takes_only_old_orphans_and_only_with_a_healthy_source() {
        let cache = cache();
        let storage =
            || vec![stored("n/live", 1, 9 * HOUR), stored("n/young", 1, Duration::ZERO), stored("n/old", 1, 9 * HOUR)];
        cache.compare(0, "k", storage(), HOUR);
        list(&cache, &["n/live"], Unknown::default());
        cache.set_alive("k", false);
        cache.compare(0, "k", storage(), HOUR);
        assert!(events(&cache).is_empty());
        cache.set_alive("k", true);
        cache.compare(0, "k", storage(), HOUR);
        assert_eq!(events(&cache), ["Delete n/old", "Heartbeat n/live"]);
    }

    #[test]
    fn a_nul_is_replaced_and_its_spelling_is_not() {
        assert_eq!(&*Record::of(&json!(["a\0", "\\u0000"])).json, "[\"a\u{fffd}\",\"\\\\u0000\"]");
    }
}

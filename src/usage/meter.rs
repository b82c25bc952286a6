//! Follows the watches of pods and claims, and keeps what SQL has yet to be told of them. No I/O.

use std::collections::HashMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::life::Life;
use crate::model::kind::{ApiType, Kind};

const KINDS: [Kind; 2] = [Kind::Pod, Kind::PersistentVolumeClaim];

#[derive(Default)]
pub struct Meter(Mutex<Lives>);

#[derive(Default)]
struct Lives {
    watches: HashMap<Kind, Watch>,
    /// By uid.
    unrecorded: HashMap<String, Life>,
    /// How many lists have ended, and how many of those SQL has been told of.
    lists: u64,
    recorded_lists: u64,
    recorded_sight: Timestamp,
}

#[derive(Default)]
struct Watch {
    is_listed: bool,
    /// By uid.
    lives: HashMap<String, Life>,
}

/// What SQL is to be told.
pub struct Reading {
    pub changes: Vec<Life>,
    /// After a list, the uids of all lives that go on. Any other has ended unseen.
    pub present: Option<Vec<String>>,
    pub seen_at: Timestamp,
    lists: u64,
}

fn metered(api: &ApiType) -> Option<Kind> {
    KINDS.into_iter().find(|kind| kind.api().kind == api.kind)
}

impl Meter {
    pub fn listing(&self, api: &ApiType) {
        if let Some(kind) = metered(api) {
            self.0.lock().watches.insert(kind, Watch::default());
        }
    }

    pub fn listed(&self, api: &ApiType) {
        if let Some(kind) = metered(api) {
            let mut lives = self.0.lock();
            lives.watches.entry(kind).or_default().is_listed = true;
            lives.lists += 1;
        }
    }

    pub fn applied(&self, api: &ApiType, object: &Value, now: Timestamp) {
        if let Some((kind, life)) = metered(api).and_then(|kind| Some((kind, Life::of(kind, object, now)?))) {
            self.0.lock().note(kind, life);
        }
    }

    pub fn deleted(&self, api: &ApiType, object: &Value, now: Timestamp) {
        let Some(kind) = metered(api) else { return };
        let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
        let mut lives = self.0.lock();
        if let Some(mut life) = Life::of(kind, object, now) {
            // A watch that was broken tells of a deletion late, so the time of this event proves nothing.
            let stated = life.deadline.filter(|_| object["metadata"]["deletionGracePeriodSeconds"] == 0);
            life.ended_at = life.ended_at.or(stated.map(|at| at.min(now))).or(Some(lives.recorded_sight));
            lives.note(kind, life);
        }
        lives.watches.entry(kind).or_default().lives.remove(uid);
    }

    /// `None` while a list is under way, and while there is nothing to tell. The watches were sound at `contact`.
    pub fn read(&self, now: Timestamp, contact: Timestamp) -> Option<Reading> {
        let mut lives = self.0.lock();
        if !KINDS.iter().all(|kind| lives.watches.get(kind).is_some_and(|watch| watch.is_listed)) {
            return None;
        }
        lives.end_overdue(now);
        let mut going_on = lives.going_on().peekable();
        let has_listed = lives.lists > lives.recorded_lists;
        let has_gone_on = going_on.peek().is_some() && contact > lives.recorded_sight;
        (has_listed || has_gone_on || !lives.unrecorded.is_empty()).then(|| Reading {
            changes: lives.unrecorded.values().cloned().collect(),
            present: has_listed.then(|| going_on.map(|life| life.uid.clone()).collect()),
            seen_at: contact,
            lists: lives.lists,
        })
    }

    /// SQL has that reading.
    pub fn acknowledge(&self, Reading { changes, seen_at, lists, .. }: Reading) {
        let mut lives = self.0.lock();
        for life in changes {
            if lives.unrecorded.get(&life.uid) == Some(&life) {
                lives.unrecorded.remove(&life.uid);
            }
        }
        (lives.recorded_sight, lives.recorded_lists) = (seen_at, lists);
    }
}

impl Lives {
    fn going_on(&self) -> impl Iterator<Item = &Life> {
        self.watches.values().flat_map(|watch| watch.lives.values()).filter(|life| life.ended_at.is_none())
    }

    fn note(&mut self, kind: Kind, mut life: Life) {
        let known = &mut self.watches.entry(kind).or_default().lives;
        let earlier = known.get(&life.uid);
        if earlier.is_some_and(|earlier| earlier.ended_at.is_some()) {
            return;
        }
        let is_same = earlier.filter(|earlier| earlier.held == life.held);
        if let Some(earlier) = is_same {
            (life.began_at, life.seen_at) = (earlier.began_at, earlier.seen_at);
        }
        if is_same.is_none() || life.ended_at.is_some() {
            self.unrecorded.insert(life.uid.clone(), life.clone());
        }
        known.insert(life.uid.clone(), life);
    }

    fn end_overdue(&mut self, now: Timestamp) {
        for life in self.watches.values_mut().flat_map(|watch| watch.lives.values_mut()) {
            if life.ended_at.is_none() && life.deadline.is_some_and(|deadline| deadline <= now) {
                life.ended_at = life.deadline;
                self.unrecorded.insert(life.uid.clone(), life.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{json::merged, labels};

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn pod(more: Value) -> Value {
        let labels = json!({labels::TENANT: "acme", labels::JOB_OF: "web"});
        merged(
            json!({"metadata": {"uid": "u", "namespace": "acme", "labels": labels}, "status": {"startTime": at(10)}}),
            more,
        )
    }

    fn listed_meter() -> Meter {
        let meter = Meter::default();
        KINDS.iter().for_each(|kind| meter.listed(&kind.api()));
        meter
    }

    /// The beginning and the end of each life that SQL is told of.
    fn record(meter: &Meter, now: i64) -> Vec<(i64, Option<i64>)> {
        let Some(reading) = meter.read(at(now), at(now)) else { return Vec::new() };
        let times = |life: &Life| (life.began_at.as_second(), life.ended_at.map(Timestamp::as_second));
        let told = reading.changes.iter().map(times).collect();
        meter.acknowledge(reading);
        told
    }

    #[test]
    fn an_end_that_is_told_late_is_not_counted_late() {
        let finished =
            json!({"phase": "Succeeded", "containerStatuses": [{"state": {"terminated": {"finishedAt": at(30)}}}]});
        let cases = [
            (json!({"status": finished}), 31),
            (json!({"metadata": {"deletionTimestamp": at(40), "deletionGracePeriodSeconds": 0}}), 41),
            (json!({"metadata": {"deletionTimestamp": at(80), "deletionGracePeriodSeconds": 30}}), 20),
            (json!({}), 20),
        ];
        for (last_state, end) in cases {
            let meter = listed_meter();
            meter.applied(&Kind::Pod.api(), &pod(json!({})), at(10));
            assert_eq!(record(&meter, 20), [(10, None)]);
            meter.deleted(&Kind::Pod.api(), &pod(last_state), at(500));
            assert_eq!(record(&meter, 500), [(10, Some(end))]);
            assert!(meter.read(at(501), at(501)).is_none());
        }
    }

    #[test]
    fn a_pod_counts_only_on_a_node_and_not_past_its_grace_period() {
        let (meter, api) = (listed_meter(), Kind::Pod.api());
        meter.applied(&api, &pod(json!({"status": {"startTime": "none"}})), at(5));
        assert_eq!(record(&meter, 5), []);
        meter.applied(&api, &pod(json!({})), at(15));
        assert_eq!(record(&meter, 15), [(11, None)]);
        let stuck = pod(json!({"metadata": {"deletionTimestamp": at(50)}}));
        meter.applied(&api, &stuck, at(20));
        assert_eq!((record(&meter, 49), record(&meter, 90)), (vec![], vec![(11, Some(51))]));
        meter.applied(&api, &stuck, at(100));
        assert_eq!(record(&meter, 100), []);
    }

    #[test]
    fn nothing_is_told_during_a_list_and_all_that_goes_on_after_it() {
        let (meter, api) = (listed_meter(), Kind::Pod.api());
        record(&meter, 1);
        meter.listing(&api);
        meter.applied(&api, &pod(json!({})), at(15));
        assert!(meter.read(at(15), at(15)).is_none());
        meter.listed(&api);
        // A reading that SQL has not acknowledged is given again.
        for _ in 0..2 {
            let reading = meter.read(at(16), at(16)).unwrap();
            assert_eq!((reading.changes.len(), reading.present), (1, Some(vec!["u".to_owned()])));
        }
    }
}

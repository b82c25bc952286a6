//! Reads from a pod or a claim what it holds, since when, and until when. No I/O.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::Value;

use crate::model::{
    json::items,
    kind::Kind,
    labels, quantity,
    quota::room::{self, Amounts},
};

const GIB: f64 = (1u64 << 30) as f64;
/// Kubernetes drops the fraction of a second from its times.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);

/// An argument of `towline.record_lives()`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Life {
    pub uid: String,
    tenant_id: String,
    service_id: String,
    namespace: String,
    pub began_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// When it was first seen to hold these amounts.
    pub seen_at: Timestamp,
    #[serde(flatten)]
    pub held: Held,
    /// When it is to be gone. A pod on a node that has died stays long after that, and holds nothing.
    #[serde(skip)]
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Held {
    pods: u8,
    cpu: f64,
    memory_gib: f64,
    storage_gib: f64,
}

impl Life {
    /// `None` for a pod that no node has taken, a claim that has no volume, and what is no service's.
    pub fn of(kind: Kind, object: &Value, now: Timestamp) -> Option<Self> {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let deadline = time(&metadata["deletionTimestamp"]);
        let (held, began_at, ended_at) = if kind == Kind::Pod {
            (held_by_pod(object), just_after(time(&status["startTime"])?, now), end_of_pod(status, now))
        } else {
            // Nothing says when it was bound.
            (held_by_claim(object)?, now, None)
        };
        let own_labels = &metadata["labels"];
        Some(Self {
            uid: text(&metadata["uid"])?,
            tenant_id: text(&own_labels[labels::TENANT])?,
            service_id: text(&own_labels[labels::SERVICE]).or(text(&own_labels[labels::JOB_OF]))?,
            namespace: text(&metadata["namespace"])?,
            began_at,
            ended_at,
            seen_at: now,
            held,
            deadline: deadline.and_then(|deadline| deadline.checked_add(ROUNDING).ok()),
        })
    }
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// The latest moment at which something can have happened that has this time, and has been seen by now.
fn just_after(stated: Timestamp, now: Timestamp) -> Timestamp {
    stated.checked_add(ROUNDING).map_or(now, |latest| latest.min(now))
}

/// A pod holds its requests until its last container has ended. One that never ran any has held them for no time.
fn end_of_pod(status: &Value, now: Timestamp) -> Option<Timestamp> {
    if !matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let containers = || items(&status["containerStatuses"]).chain(items(&status["initContainerStatuses"]));
    let ends = containers().filter_map(|container| time(&container["state"]["terminated"]["finishedAt"]));
    // An evicted pod's containers may have no end on record, but it has then ceased to be ready.
    let changes = items(&status["conditions"]).filter_map(|condition| time(&condition["lastTransitionTime"]));
    Some(just_after(ends.max().or(changes.max()).or(time(&status["startTime"]))?, now))
}

fn held_by_pod(pod: &Value) -> Held {
    let amounts = room::of_pod(pod, &Amounts::new());
    let request = |name| amounts.get(name).copied().unwrap_or(0.0);
    Held { pods: 1, cpu: request("requests.cpu"), memory_gib: request("requests.memory") / GIB, storage_gib: 0.0 }
}

/// A volume may be larger than was asked for, and one that has yet to grow is smaller.
fn held_by_claim(claim: &Value) -> Option<Held> {
    let bytes = |size: &Value| quantity::parse(size["storage"].as_str()?);
    let least = bytes(&claim["spec"]["resources"]["requests"])?.min(bytes(&claim["status"]["capacity"])?);
    Some(Held { storage_gib: least / GIB, ..Held::default() })
}

//! What the database records of a service beside a release's content: its number, and the writes that were made.

use serde::{Deserialize, Serialize};

use super::{Candidate, Release, Withdrawn, is_default};
use crate::model::{kind::Key, name::Id};

/// A release, as the ledger holds it.
#[derive(Clone, Debug, Deserialize)]
pub struct Numbered {
    pub number: i32,
    /// Its pod template was seen ready.
    pub good: bool,
    pub release: Release,
}

/// What an object was like just after Towline wrote it. The store is believed about the object
/// only once it has caught up with this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub key: Key,
    pub uid: String,
    pub version: u64,
    /// The generation of its spec, or 0 where that isn't known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: i64,
    /// A digest of the manifest that was sent.
    pub sent: String,
    /// A digest of the object that came back.
    pub fingerprint: String,
    /// Finer digests of that object. Workers of schema 7 record none, and drop those that they find.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imprint: Option<Imprint>,
}

/// Digests that tell an edit of an object from what others may do to it, which also changes its fingerprint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Imprint {
    /// Of the values, without others' metadata, the count, or the mark of `kubectl rollout restart`.
    pub content: i64,
    /// Of the list of fields that are Towline's.
    pub fields: i64,
    /// Of the time at which Towline last changed it by an apply.
    pub applied: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ServiceState {
    pub open: bool,
    /// A `service_gc` or `delete_tenant` has begun to remove it, and it was not started since.
    pub collected: bool,
    /// A suspension has closed it, and no task has stopped it since. It may have been opened again.
    pub resumes: bool,
    pub tenant_id: Option<Id>,
    /// `None` before its first release, and once a clean-up task has removed all of its objects.
    pub namespace: Option<String>,
    pub current: Option<Numbered>,
    /// `None` once the latest release has proven itself, and for a task that reads only an outline.
    pub candidate: Option<Candidate<Numbered>>,
    /// The paths at which the stable pods gave no 5xx before that candidate came.
    #[serde(default)]
    pub sound_paths: Vec<String>,
    pub writes: Vec<Write>,
    pub withdrawn: Vec<Withdrawn>,
}

impl ServiceState {
    pub fn release(&self) -> Option<&Release> {
        self.current.as_ref().map(|current| &current.release)
    }

    /// Whether only a suspension keeps it closed.
    pub fn awaits_resumption(&self) -> bool {
        self.resumes && !self.open
    }

    /// Whether that release's image and version were rolled back.
    pub fn has_withdrawn(&self, release: &Release) -> bool {
        self.withdrawn.iter().any(|withdrawn| withdrawn.names(release.image(), release.version.as_deref()))
    }

    /// What counts as rolled back once the service has gone back to that release.
    pub fn withdrawing_for(&self, kept: &Release) -> Option<Vec<Withdrawn>> {
        Some(Withdrawn::after_going_back(&self.withdrawn, self.current.as_ref()?, kept))
    }
}

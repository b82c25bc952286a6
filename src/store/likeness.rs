//! Says whether an object is still as Towline wrote it.

use super::Object;
use crate::model::release::Write;

/// How an object compares with Towline's last write of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// Others may have added metadata, changed the count, or restarted the pods.
    Same,
    Edited,
    /// It differs, and nobody is seen to have edited it. It may be a webhook's work, or a write that is not on record.
    Unexplained,
}

pub fn likeness(live: &Object, write: Option<&Write>) -> Likeness {
    let imprint = write.and_then(|write| write.imprint);
    let has_fingerprint = write.is_some_and(|write| write.fingerprint == live.fingerprint);
    if has_fingerprint || imprint.is_some_and(|imprint| imprint.content == live.imprint.content) {
        return Likeness::Same;
    }
    let has_lost_fields =
        imprint.is_some_and(|imprint| imprint.applied == live.imprint.applied && imprint.fields != live.imprint.fields);
    if has_lost_fields || live.edits.is_some() { Likeness::Edited } else { Likeness::Unexplained }
}

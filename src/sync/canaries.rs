//! Says when a canary that no task looks after is to be aborted. No I/O.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{drift::Expected, observer::Record};
use crate::{
    model::task::Abort,
    store::{
        View,
        canary::{Ailment, ailment},
    },
};

/// How long a canary may be short of ready pods. A crash counts at once.
const PATIENCE: Duration = Duration::from_secs(3);
/// An abort that has not removed the canary by then is queued again.
const REPEAT: Duration = Duration::from_secs(60);

pub enum Verdict {
    Well,
    LookAgainAt(Instant),
    Abort(Abort),
}

#[derive(Default)]
pub struct Canaries {
    /// For each service whose canary ails: that canary's release, and when an abort is next due.
    due: HashMap<String, (Option<i32>, Instant)>,
}

impl Canaries {
    /// The service `is_idle` if it has no unfinished task, and the view shows all that the last one wrote.
    pub fn judge(&mut self, record: &Record, expected: &Expected, is_idle: bool, view: &View, now: Instant) -> Verdict {
        let release = expected.canary.as_ref().map(|canary| canary.release);
        let (Some((reason, patience)), Ok(service_id)) =
            (trouble(record, expected, is_idle, view), record.service_id.parse())
        else {
            self.due.remove(&record.service_id);
            return Verdict::Well;
        };
        let known = self.due.get(&record.service_id).filter(|(of, _)| *of == release);
        let due = known.map_or(now + patience, |(_, due)| *due);
        self.due.insert(record.service_id.clone(), (release, if now < due { due } else { now + REPEAT }));
        if now < due {
            return Verdict::LookAgainAt(due);
        }
        Verdict::Abort(Abort { service_id, tenant_id: None, release, reason: Some(reason) })
    }

    /// For an abort that could not be queued.
    pub fn forget(&mut self, service: &str) {
        self.due.remove(service);
    }
}

/// What is wrong, and how long that may last.
fn trouble(record: &Record, expected: &Expected, is_idle: bool, view: &View) -> Option<(String, Duration)> {
    // A promotion that was cut short leaves a canary that is in no release.
    let is_left_over = is_idle && expected.open && view.has_canary();
    if expected.canary.is_none() && !is_left_over {
        return None;
    }
    if record.is_candidate && !is_idle {
        return None;
    }
    if record.is_candidate && expected.canary.is_some() {
        return Some(("its task was cut short".into(), Duration::ZERO));
    }
    let side = view.canary_side();
    match ailment(&side, expected.canary.as_ref().is_none_or(|canary| canary.fails_fast))? {
        crash @ Ailment::Crashed(..) => Some((crash.words(), Duration::ZERO)),
        // A task that scales it, or makes it anew, waits for its pods itself.
        Ailment::NoReadyPod if !is_idle => None,
        other => Some((other.words(), PATIENCE)),
    }
}

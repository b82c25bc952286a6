//! Says when a canary that no task looks after is to be aborted. No I/O.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{
    db,
    model::{release::CanaryState, task::Abort},
    store::{
        View,
        canary::{Ailment, ailment},
        drift::Expected,
        status::Status,
    },
};

pub type ServiceRecord = db::drift::ServiceRecord<Status>;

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
    /// How long each service's canary may be in the trouble that it is in, and since when it has been.
    troubled: HashMap<String, (Duration, Instant)>,
    /// The last abort of each service. It outlasts the task, which may fail.
    queued: HashMap<String, QueuedAbort>,
}

struct QueuedAbort {
    /// The release of the canary that it is to end.
    release: Option<i32>,
    at: Instant,
}

impl Canaries {
    /// The service `is_idle` if it has no unfinished task, and the view shows all that the last one wrote.
    pub fn judge(
        &mut self,
        record: &ServiceRecord,
        expected: &Expected,
        is_idle: bool,
        view: &View,
        now: Instant,
    ) -> Verdict {
        let service = &record.service_id;
        let (Some((reason, patience)), Ok(service_id)) = (trouble(record, expected, is_idle, view), service.parse())
        else {
            self.troubled.remove(service);
            if is_idle {
                self.queued.remove(service);
            }
            return Verdict::Well;
        };
        let release = expected.canary.as_ref().map(|canary| canary.release);
        let earlier = self.troubled.get(service).filter(|(earlier, _)| *earlier == patience);
        let since = earlier.map_or(now, |(_, since)| *since);
        self.troubled.insert(service.clone(), (patience, since));
        let due = match self.queued.get(service) {
            Some(earlier) if earlier.release == release => earlier.at + REPEAT,
            _ => since + patience,
        };
        if now < due {
            return Verdict::LookAgainAt(due);
        }
        self.queued.insert(service.clone(), QueuedAbort { release, at: now });
        Verdict::Abort(Abort { service_id, tenant_id: None, release, reason: Some(reason) })
    }

    /// For an abort that could not be queued.
    pub fn forget(&mut self, service: &str) {
        self.queued.remove(service);
    }
}

/// What is wrong, and how long that may last.
fn trouble(record: &ServiceRecord, expected: &Expected, is_idle: bool, view: &View) -> Option<(String, Duration)> {
    let has_pods = expected.open && view.has_canary();
    match CanaryState::of(record.candidate, expected.canary.is_some(), has_pods) {
        CanaryState::Absent => None,
        CanaryState::Standing => trouble_with_pods(expected, is_idle, view),
        // A task is bringing it up, promoting it or removing it.
        _ if !is_idle => None,
        CanaryState::Unproven => Some(("its task was cut short".into(), Duration::ZERO)),
        CanaryState::BeingPromoted | CanaryState::LeftOver if expected.has_taken_over(view) => {
            Some(("the stable side has taken over".into(), Duration::ZERO))
        }
        CanaryState::BeingPromoted | CanaryState::LeftOver => trouble_with_pods(expected, is_idle, view),
    }
}

/// The same for a canary that may stay for as long as its pods are well.
fn trouble_with_pods(expected: &Expected, is_idle: bool, view: &View) -> Option<(String, Duration)> {
    let side = view.canary_side();
    let canary = expected.canary.as_deref();
    match ailment(&side, canary.is_none_or(|canary| canary.fails_fast))? {
        crash @ (Ailment::Crashed(..) | Ailment::OverLimit(_)) => Some((crash.words(), Duration::ZERO)),
        // A task that scales it, or makes it anew, waits for its pods itself.
        Ailment::NoReadyPod | Ailment::Replacing { .. } if !is_idle => None,
        // An earlier version gave even such a canary a single pod.
        Ailment::Replacing { ready: 0, .. } if canary.is_some_and(|canary| canary.serves_alone) => {
            Some((Ailment::NoReadyPod.words(), PATIENCE))
        }
        // Until then the budget holds up a drain, which the abort lets go on.
        replacing @ Ailment::Replacing { .. } => {
            Some((replacing.words(), canary.map_or(expected.deadline, |canary| canary.deadline)))
        }
        other => Some((other.words(), PATIENCE)),
    }
}

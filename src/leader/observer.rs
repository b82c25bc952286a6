//! Judges one service from its record and its view, and remembers what that takes between two looks. No I/O.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use serde::Serialize;

use super::{
    builds::Told,
    canaries::{Canaries, ServiceRecord, Verdict},
    repairs::{self, DriftCheck, Judgement},
};
use crate::{
    db::drift::{DriftRecord, Outline},
    model::task::{Abort, Target, Task},
    store::{
        View,
        drift::{self, Drift, Expected},
        status::{Circumstances, Phase, Status, status, status_when_open},
    },
};

/// How long a difference must last. The store may still show what a task has deleted, and `kubectl replace --force`
/// deletes before it creates.
const CONFIRMATION: Duration = Duration::from_secs(2);

/// An argument of `towline.observe()`.
#[derive(Debug, Serialize)]
pub struct Observation<'a> {
    pub service_id: &'a str,
    stamp: Option<&'a str>,
    #[serde(flatten)]
    status: Status,
    /// Its new row in `towline.drifts`, or none. It is left out if that stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    drift: Option<Option<DriftRecord>>,
    has_new_drift: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Task>,
}

struct Known {
    release: String,
    open: bool,
    /// `None` if the release can't be read.
    expected: Option<Expected>,
}

/// A service that has differed at every look since then, under one stamp.
struct Suspicion {
    stamp: Option<String>,
    since: Instant,
}

#[derive(Default)]
pub struct Observer {
    releases: HashMap<String, Known>,
    suspicions: HashMap<String, Suspicion>,
    /// When to look at a service again, though nothing may have happened to it.
    reminders: HashMap<String, Instant>,
    pub canaries: Canaries,
    pub builds: Told,
}

impl Observer {
    pub fn lacks_release(&self, record: &ServiceRecord) -> bool {
        record.release.is_some() && self.known(record).is_none()
    }

    pub fn learn(&mut self, outline: Outline, open: bool) {
        let expected = outline.release.map(|release| Expected::of(&release, open));
        self.releases.insert(outline.service_id, Known { release: outline.name, open, expected });
    }

    fn known(&self, record: &ServiceRecord) -> Option<&Known> {
        let known = self.releases.get(&record.service_id)?;
        (Some(&known.release) == record.release.as_ref() && known.open == record.open).then_some(known)
    }

    pub fn take_reminders(&mut self, now: Instant) -> Vec<String> {
        self.reminders.extract_if(|_, due| *due <= now).map(|(service, _)| service).collect()
    }

    /// `None` if SQL has it all already. The view `is_current` if it shows every write in the record.
    pub fn observe<'a>(
        &mut self,
        record: &'a ServiceRecord,
        view: &View,
        is_current: bool,
        now: Instant,
    ) -> Option<Observation<'a>> {
        let service = &record.service_id;
        self.reminders.remove(service);
        if record.release.is_none() {
            self.releases.remove(service);
        }
        let writes = record.writes.as_ref().filter(|_| is_current);
        let expected = self.known(record).and_then(|known| known.expected.as_ref());
        let (status, overdue_in) = judge_status(record, expected, writes.is_some(), view);
        let finding = match (expected, writes) {
            (_, Some(_)) if record.open && record.is_suspended => DriftCheck::Differs(Drift::escaped_suspension()),
            (Some(expected), Some(writes)) => match drift::find(expected, record.candidate.is_some(), writes, view) {
                Some(drift) => DriftCheck::Differs(drift),
                None => DriftCheck::NoDrift,
            },
            _ if record.release.is_none() => DriftCheck::NoDrift,
            _ => DriftCheck::Unknown,
        };
        if let Some(wait) = overdue_in {
            self.reminders.insert(service.clone(), now + wait);
        }

        let finding = match finding {
            DriftCheck::Differs(_) if !self.confirm(record, now) => DriftCheck::Unknown,
            DriftCheck::NoDrift => {
                self.suspicions.remove(service);
                DriftCheck::NoDrift
            }
            other => other,
        };
        observation(record, status, &finding)
    }

    /// The task that ends a failing canary, if that is due.
    /// It must follow [`Observer::observe`], which clears the reminder.
    pub fn abort_for(&mut self, record: &ServiceRecord, view: &View, is_current: bool, now: Instant) -> Option<Abort> {
        // The reference that `known` returns would keep `canaries` from being borrowed too.
        self.known(record)?;
        let expected = self.releases.get(&record.service_id)?.expected.as_ref()?;
        match self.canaries.judge(record, expected, is_current && record.writes.is_some(), view, now) {
            Verdict::Well => None,
            Verdict::Abort(abort) => Some(abort),
            Verdict::LookAgainAt(moment) => {
                let reminder = self.reminders.entry(record.service_id.clone()).or_insert(moment);
                *reminder = moment.min(*reminder);
                None
            }
        }
    }

    /// Whether the service has differed for long enough. If not, it is looked at again when it will have.
    fn confirm(&mut self, record: &ServiceRecord, now: Instant) -> bool {
        let fresh = || Suspicion { stamp: record.stamp.clone(), since: now };
        let suspicion = self.suspicions.entry(record.service_id.clone()).or_insert_with(fresh);
        if suspicion.stamp != record.stamp {
            *suspicion = fresh();
        }
        let confirmed_at = suspicion.since + CONFIRMATION;
        if now < confirmed_at {
            self.reminders.insert(record.service_id.clone(), confirmed_at);
        }
        now >= confirmed_at
    }
}

/// `None` if SQL has it all already.
fn observation<'a>(record: &'a ServiceRecord, status: Status, finding: &DriftCheck) -> Option<Observation<'a>> {
    let Judgement { record: drift, repairs_now } = repairs::judge(record.drift.as_ref(), finding, record.repairing);
    if status == record.status.unwrap_or_default() && drift == record.drift {
        return None;
    }
    let shown = |drift: &Option<DriftRecord>| drift.as_ref().and_then(|it| it.drift.clone());
    let repaired = record.service_id.parse().ok().filter(|_| repairs_now);
    Some(Observation {
        service_id: &record.service_id,
        stamp: record.stamp.as_deref(),
        status,
        has_new_drift: shown(&drift) != shown(&record.drift),
        drift: (drift != record.drift).then_some(drift),
        repair: repaired.map(|service_id| Task::Converge(Target { service_id, tenant_id: None })),
    })
}

/// The status, and for one that is on its way without a task, how much longer it may be.
fn judge_status(
    record: &ServiceRecord,
    expected: Option<&Expected>,
    is_idle: bool,
    view: &View,
) -> (Status, Option<Duration>) {
    let Some(expected) = expected.filter(|expected| expected.open) else {
        let seen = status(view, record.release.is_some());
        let is_suspended = record.is_suspended && seen.status == Phase::Closed;
        return (if is_suspended { Status { status: Phase::Suspended, ..seen } } else { seen }, None);
    };
    let previous = record.status.unwrap_or_default();
    let age = Duration::try_from_secs_f64(record.status_seconds).unwrap_or_default();
    let circumstances = Circumstances {
        least_replicas: expected.pods.as_ref().map(|pods| *pods.replicas.start()),
        previous,
        is_idle,
        is_overdue: previous.status.is_on_its_way_up() && (record.was_given_up || age >= expected.deadline),
        last_run_failed: record.last_run_failed,
    };
    let status = status_when_open(view, &circumstances);
    let time_left = if status == previous { expected.deadline.saturating_sub(age) } else { expected.deadline };
    // Pods that are all ready only have to stay so, which has no deadline.
    let can_be_overdue = is_idle && status.status.is_on_its_way_up() && !time_left.is_zero();
    (status, can_be_overdue.then_some(time_left))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        db::drift::Repairing,
        model::definition::DriftPolicy,
        testing::{definitions, release},
    };

    fn record(stamp: &str) -> ServiceRecord {
        ServiceRecord {
            service_id: "a".into(),
            namespace: None,
            stamp: Some(stamp.into()),
            open: true,
            is_suspended: false,
            release: Some("1".into()),
            candidate: None,
            writes: Some(Vec::new()),
            status: None,
            status_seconds: 0.0,
            was_given_up: false,
            last_run_failed: false,
            drift: None,
            repairing: Repairing {
                now: Default::default(),
                policy: DriftPolicy::Report,
                is_allowed: false,
                is_last_in_ledger: false,
            },
        }
    }

    #[test]
    fn drift_is_said_only_of_an_idle_service_whose_difference_has_lasted() {
        let mut observer = Observer::default();
        let release = release(&definitions("services: [{id: a, image: a}]")[0]);
        assert!(observer.lacks_release(&record("1")));
        observer.learn(Outline { service_id: "a".into(), name: "1".into(), release: Some(release) }, true);
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut is_said = |record: ServiceRecord, is_current, seconds| {
            observer.observe(&record, &View::default(), is_current, at(seconds)).is_some_and(|it| it.has_new_drift)
        };
        assert!(!is_said(record("1"), true, 0));
        assert!(is_said(record("1"), true, 2));
        assert!(!is_said(ServiceRecord { writes: None, ..record("1") }, true, 3));
        assert!(!is_said(record("1"), false, 3));
        assert!(!is_said(record("2"), true, 4));
        assert_eq!([at(5), at(6)].map(|now| observer.take_reminders(now).len()), [0, 1]);
    }
}

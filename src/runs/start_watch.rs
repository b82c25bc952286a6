//! Judges a scheduled run whose command is not running. No I/O.
//!
//! Under `overlap: forbid` such a run holds back every later one until its deadline.

use std::time::Duration;

use crate::{
    model::outcome::{Code, Outcome},
    rollout::{self, Inquiry, Pending, Read, Warning},
    store::{Object, View, job::Job},
};

/// Any pod may wait a moment for a node or a volume.
const BLOCKED_AFTER: Duration = Duration::from_secs(4);
/// The events of a run that stays as it is are read ever more rarely, between these two.
const SHORTEST_READ_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_READ_INTERVAL: Duration = Duration::from_secs(10);

/// What is remembered of one run. Its times count from when it was first seen.
#[derive(Clone, Default)]
pub(super) struct StartWatch {
    /// The last closer look, and when it was taken.
    look: Option<(Warning, Duration)>,
    /// Since when something has been wrong.
    troubled_since: Option<Duration>,
    /// What is hopeless if it lasts, and since when.
    hopeless: Option<(Code, Duration)>,
}

/// How a run stands to the job as it is now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Current,
    /// The job has another pod by now.
    Outdated,
    /// Besides, a run with that pod is due.
    InTheWay,
}

#[derive(Debug, Default)]
pub(super) struct Judgement {
    /// What keeps it from beginning, if that has lasted.
    pub obstacle: Option<String>,
    /// The reason to end it.
    pub end: Option<Outcome>,
}

impl StartWatch {
    /// The closer look that is to be taken before it is judged.
    pub fn inquiry(&self, object: &Object, job: &Job, view: &View, now: Duration) -> Option<Inquiry> {
        let Some(Read::Warning(inquiry)) = self.pending(object, job, view)?.read else { return None };
        let due = match &self.look {
            Some((warning, at)) if warning.uid == inquiry.uid => {
                *at + (*at / 4).clamp(SHORTEST_READ_INTERVAL, LONGEST_READ_INTERVAL)
            }
            _ => SHORTEST_READ_INTERVAL,
        };
        (now >= due).then_some(inquiry)
    }

    pub fn take_answer(&mut self, warning: Warning, now: Duration) {
        self.look = Some((warning, now));
    }

    pub fn judge(&mut self, object: &Object, job: &Job, view: &View, standing: Standing, now: Duration) -> Judgement {
        let Some(pending) = self.pending(object, job, view) else {
            *self = Self::default();
            return Judgement::default();
        };
        let is_troubled = self.is_troubled(object, view, &pending);
        self.troubled_since = is_troubled.then(|| self.troubled_since.unwrap_or(now));
        let is_blocked = self.troubled_since.is_some_and(|since| now >= since + BLOCKED_AFTER);
        let has_begun = job.failed_pods > 0 || view.pod_of_job(&object.uid).is_some_and(|(_, pod)| pod.pod.ended);

        if (standing != Standing::Current && is_blocked) || (standing == Standing::InTheWay && !has_begun) {
            let message = format!("the job was changed while this run waited; {}", pending.message);
            return Judgement { obstacle: None, end: Some(Outcome::cancelled(message)) };
        }
        let end = self.is_hopeless(&pending, now).then(|| Outcome::failed(pending.code, &pending.message));
        Judgement { obstacle: (is_blocked || end.is_some()).then_some(pending.message), end }
    }

    fn pending(&self, object: &Object, job: &Job, view: &View) -> Option<Pending> {
        rollout::obstacle_to_job(object, job, view, self.look.as_ref().map(|(warning, _)| warning))
    }

    /// A slow pull is no trouble, nor is the pause between two tries.
    fn is_troubled(&self, object: &Object, view: &View, pending: &Pending) -> bool {
        let is_stated = view.pod_of_job(&object.uid).is_some_and(|(_, it)| !it.pod.ended && it.pod.trouble.is_some());
        let is_warned_of = match (&pending.read, &self.look) {
            (Some(Read::Warning(inquiry)), Some((warning, _))) if warning.uid == inquiry.uid => {
                warning.events.first().is_some_and(|event| event.is_warning)
            }
            _ => false,
        };
        is_stated || is_warned_of
    }

    fn is_hopeless(&mut self, pending: &Pending, now: Duration) -> bool {
        // Other runs may hold the quota, and nobody would start this one again when they have ended.
        let may_get_room = matches!(&pending.read, Some(Read::Warning(inquiry)) if inquiry.is_about_quota);
        let earlier = self.hopeless.take().filter(|(code, _)| *code == pending.code);
        let Some(patience) = pending.patience.filter(|_| !may_get_room) else { return false };
        let since = earlier.map_or(now, |(_, since)| since);
        self.hopeless = Some((pending.code, since));
        now >= since + patience
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        model::{kind::Kind, labels, outcome::State},
        rollout::Event,
        testing::view,
    };

    /// Whether it is blocked after 10 s, and how it is ended within a minute.
    fn course(status: Option<Value>, event: Option<(&str, &str)>, standing: Standing) -> (bool, Option<State>) {
        let object = Object::project(Kind::Job, &json!({"metadata": {"uid": "job"}}));
        let metadata = json!({"uid": "pod", "labels": {labels::JOB_OF: "a", labels::JOB_UID: "job"}});
        let pod = status.map(|status| Object::project(Kind::Pod, &json!({"metadata": metadata, "status": status})));
        let (job, view) = (object.job().unwrap(), view(Vec::from_iter(pod)));
        let events = Vec::from_iter(event.map(|(reason, message)| Event {
            is_warning: reason.starts_with("Failed"),
            reason: reason.into(),
            message: message.into(),
            container: None,
            at: None,
        }));
        let mut watch = StartWatch::default();
        let mut is_blocked = false;
        for now in (0..60).step_by(2).map(Duration::from_secs) {
            if let Some(inquiry) = watch.inquiry(&object, job, &view, now) {
                watch.take_answer(Warning { uid: inquiry.uid, events: events.clone(), room_is_coming: false }, now);
            }
            let Judgement { obstacle, end } = watch.judge(&object, job, &view, standing, now);
            is_blocked |= obstacle.is_some() && now.as_secs() <= 10;
            if let Some(end) = end {
                return (is_blocked, Some(end.state));
            }
        }
        (is_blocked, None)
    }

    fn main_is(state: Value) -> Option<Value> {
        Some(json!({"containerStatuses": [{"name": "main", "state": state}]}))
    }

    fn waiting(reason: &str, message: &str) -> Option<Value> {
        main_is(json!({"waiting": {"reason": reason, "message": message}}))
    }

    #[test]
    fn every_obstacle_shows_and_none_outlasts_a_correction() {
        let no_node = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/2 nodes"}]});
        let full = "pods \"a\" is forbidden: exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=2";
        let small = "pods \"a\" is forbidden: exceeded quota: q, requested: cpu=3, used: cpu=0, limited: cpu=2";
        let failed = Some(State::Failed);
        let cases = [
            (Some(no_node), None, None),
            (None, Some(("FailedCreate", full)), None),
            (None, Some(("FailedCreate", small)), failed),
            (None, Some(("FailedCreate", "admission webhook \"w\" denied the request")), failed),
            (waiting("ErrImagePull", "connection refused"), None, None),
            (waiting("CreateContainerConfigError", "secret \"s\" not found"), None, failed),
            (waiting("ContainerCreating", ""), Some(("FailedMount", "timed out")), None),
        ];
        for (status, event, end) in cases {
            assert_eq!(course(status.clone(), event, Standing::Current), (true, end), "{status:?} {event:?}");
            assert_eq!(course(status, event, Standing::Outdated), (false, Some(State::Cancelled)));
        }
    }

    #[test]
    fn a_slow_start_gives_way_only_to_a_run_that_is_due_and_a_running_command_never() {
        let pulling = |standing| course(waiting("ContainerCreating", ""), Some(("Pulling", "image")), standing);
        assert_eq!(pulling(Standing::Outdated), (false, None));
        assert_eq!(pulling(Standing::InTheWay), (false, Some(State::Cancelled)));
        assert_eq!(course(main_is(json!({"running": {}})), None, Standing::InTheWay), (false, None));
    }
}

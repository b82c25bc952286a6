//! Lets exactly one pod of a Job run.
//!
//! When the answer to its request for a pod is lost, Kubernetes asks again, and so makes a second. Each pod of a Job
//! that has a single try therefore waits at a scheduling gate. One is recorded in the ledger, and only it gets through.

use super::{Action, Effect, JobEffect, JobPlan, Run, job_ending};
use crate::{model::outcome::Outcome, store::View};

/// What is to be done at the gate, if anything. It fails if the pod that was let through has gone, and another waits.
pub(super) fn attend(plan: &JobPlan, run: &Run, view: &View) -> Result<Option<Effect>, Outcome> {
    let Some(started) = &plan.started else { return Ok(None) };
    let pods = view.job_pods().filter(|(object, pod)| pod.job_uid == started.uid && !run.deleted.contains(&object.uid));
    let (waiting, through): (Vec<_>, Vec<_>) = pods.partition(|(_, pod)| pod.is_gated);
    let waiting = Vec::from_iter(waiting.into_iter().map(|(object, _)| object).filter(|object| !object.terminating));
    if waiting.is_empty() || !through.is_empty() {
        return Ok(None);
    }
    match (&started.pod, &waiting[..]) {
        (None, [only]) => Ok(Some(Effect::Job(JobEffect::RecordPod(only.uid.clone())))),
        // Kubernetes is about to delete all but one, and may choose any.
        (None, _) => Ok(None),
        (Some(chosen), _) => {
            let pod =
                waiting.iter().find(|object| object.uid == *chosen).ok_or_else(|| job_ending::gone(plan.cause))?;
            Ok(Some(Effect::Write(vec![Action::LetThrough { pod: pod.key.clone(), uid: pod.uid.clone() }])))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        model::{kind::Kind, labels},
        rollout::{Program, StartedJob},
        store::Object,
        testing::view,
    };

    /// Each pod is given by its uid and its state.
    fn attend_to(chosen: Option<&str>, pods: &[(&str, &str)]) -> String {
        let programs: Vec<Program> = serde_json::from_str(include_str!("golden/format-2-jobs.json")).unwrap();
        let mut plan = programs.iter().find_map(Program::job).unwrap().clone();
        plan.started = Some(StartedJob { uid: "job".into(), version: 1, pod: chosen.map(str::to_owned) });
        let pod = |&(uid, state): &(&str, &str)| {
            let pod = json!({
                "metadata": {
                    "name": uid,
                    "uid": uid,
                    "labels": {labels::JOB_OF: "web", labels::JOB_UID: "job"},
                    "deletionTimestamp": (state == "deleted").then_some("2026-01-01T00:00:00Z"),
                },
                "spec": {"schedulingGates": (state != "through").then(|| json!([{"name": labels::GATE}]))},
            });
            Object::project(Kind::Pod, &pod)
        };
        match attend(&plan, &Run::default(), &view(Vec::from_iter(pods.iter().map(pod)))) {
            Ok(None) => "waits".into(),
            Ok(Some(Effect::Job(JobEffect::RecordPod(uid)))) => format!("records {uid}"),
            Ok(Some(Effect::Write(actions))) => match &actions[..] {
                [Action::LetThrough { uid, .. }] => format!("lets {uid} through"),
                other => panic!("{other:?}"),
            },
            Ok(Some(other)) => panic!("{other:?}"),
            Err(outcome) => outcome.message,
        }
    }

    #[test]
    fn only_the_recorded_pod_ever_gets_through() {
        assert_eq!(attend_to(None, &[]), "waits");
        assert_eq!(attend_to(None, &[("a", "gated"), ("b", "gated")]), "waits");
        assert_eq!(attend_to(None, &[("a", "deleted"), ("b", "gated")]), "records b");
        assert_eq!(attend_to(Some("b"), &[("a", "gated"), ("b", "gated")]), "lets b through");
        assert_eq!(attend_to(Some("b"), &[("a", "gated"), ("b", "through")]), "waits");
        assert!(attend_to(Some("b"), &[("a", "gated")]).contains("its pod is gone"));
    }
}

//! Finds out that a rollout can't go on for lack of room, under a quota or on the nodes.

use std::time::Duration;

use super::{Action, Goal, Pending, Run, plan, pods::Look, step::StepResult, verdict};
use crate::{
    model::{outcome::Code, quota, release::Release},
    render::variants,
    store::{View, pod::Trouble},
};

/// How long room may be lacking. The quota's figures and the scheduler both lag behind a pod that has gone.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn await_room(remedy: usize, look: Look) -> StepResult {
    let Look { program, goal, run, seen } = look;
    let verdict = verdict::readiness(&goal.release, seen.view, run.writes(), run.waiting.warning.as_ref());
    let Some(pending) = verdict.filter(|pending| !verdict::serves(Some(pending))) else {
        run.cursor += remedy;
        return StepResult::Next;
    };
    if !lacks_room(&goal.release, &pending, seen.view) {
        run.short_of_room_since = None;
        return Look { program, goal, run, seen }.await_ready();
    }
    let until = *run.short_of_room_since.get_or_insert(seen.waited) + PATIENCE;
    if seen.waited < until {
        return StepResult::Idle { pending, until };
    }
    run.short_of_room_since = None;
    StepResult::Next
}

/// Whether a new pod lacks only what the service's other pods hold, none of which is about to go.
fn lacks_room(release: &Release, pending: &Pending, view: &View) -> bool {
    if plan::old_pods(release, view) == 0 || view.pods().any(|(object, _)| object.terminating) {
        return false;
    }
    match pending.code {
        Code::PodsForbidden => {
            let refusal = view.workload().and_then(|(_, workload)| workload.failure.as_deref());
            refusal.is_some_and(|reason| reason.contains("exceeded quota") && !quota::never_fits(reason))
        }
        Code::Unschedulable => plan::live_pods(release, view).any(|(_, pod)| match &pod.trouble {
            Some(Trouble::Unschedulable(reason)) => reason.contains("Insufficient") || reason.contains("Too many pods"),
            _ => false,
        }),
        _ => false,
    }
}

pub(super) fn replacement_in_place(goal: &Goal, run: &mut Run, view: &View) -> Vec<Action> {
    run.remark("for lack of room, each pod left before its successor was there");
    let variant = goal.workload().map(variants::making_room);
    plan::apply_these(goal, variant.iter(), view, run.writes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        store::Object,
        testing::{definitions, deployment, pod, release, view},
    };

    #[test]
    fn only_a_pod_for_which_an_old_one_could_make_room_lacks_it() {
        let mut release = release(&definitions("services: [{id: web, image: a}]")[0]);
        release.pod.as_mut().unwrap().revision = "new".into();
        let lacks = |reason: &str, old: Option<Object>| {
            let unscheduled = json!({"type": "PodScheduled", "status": "False", "message": reason});
            let new = pod("new", "new", false, json!({"status": {"conditions": [unscheduled]}}));
            let view = view([deployment(1, 0), new].into_iter().chain(old).collect());
            lacks_room(&release, &verdict::count(&release, &view, None).unwrap(), &view)
        };
        let old = |metadata| Some(pod("old", "old", true, json!({"metadata": metadata})));
        let full = "0/2 nodes are available: 2 Insufficient memory.";
        assert!(lacks(full, old(json!({}))));
        assert!(!lacks(full, None));
        assert!(!lacks(full, old(json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}))));
        assert!(!lacks("0/2 nodes are available: 2 node(s) had untolerated taint.", old(json!({}))));
    }
}

//! Stands in for Kubernetes' garbage collector, which can overlook an object for good once the API server restarts.

use std::time::Duration;

use super::{Action, Effect, Pending, Run, Seen, Selection, step::StepResult};
use crate::model::{kind::Kind, labels::Part};

/// How long a workload gets to take its ReplicaSets and pods with it.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);

/// A wait that may be for the deleted workloads of these parts. Once the collector is late, it does its work.
pub(super) fn await_with_sweep(
    parts: &[Part],
    pending: Pending,
    deadline: Duration,
    run: &mut Run,
    seen: &Seen,
) -> StepResult {
    let late_at = run.waiting.began() + PATIENCE;
    if seen.waited >= late_at {
        let actions = Vec::from_iter(parts.iter().flat_map(|part| sweep(*part, run, seen)));
        if !actions.is_empty() {
            return StepResult::Do(Effect::Write(actions));
        }
    }
    StepResult::Await { pending: Pending { ends_at: Some(late_at), ..pending }, on: seen.owner.cloned(), deadline }
}

/// The workload goes last, so that no new one takes its name while its pods still run.
fn sweep(part: Part, run: &mut Run, seen: &Seen) -> Vec<Action> {
    let of_part = || seen.view.iter().filter(|object| object.part == Some(part));
    let Some(workload) = of_part().find(|object| object.key.kind.is_workload() && object.terminating) else {
        return Vec::new();
    };
    let pods = Vec::from_iter(of_part().filter(|object| object.key.kind == Kind::Pod));
    let overlooked = pods.iter().filter(|pod| !pod.terminating && !run.deleted.contains(&pod.uid));
    let mut actions = Vec::from_iter(overlooked.map(|&pod| Action::Delete(pod.clone())));
    // Someone else's finalizer may hold it even then, and one try is enough.
    if pods.is_empty() && run.abandoned.insert(workload.uid.clone()) {
        actions.push(Action::Abandon(workload.clone()));
    }
    if !actions.is_empty() {
        actions.insert(0, Action::DeleteReplicaSets(Selection::of_part(&workload.key.namespace, part)));
    }
    actions
}

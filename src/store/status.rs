//! A service's status, in one word.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::View;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    #[default]
    Undeploy,
    Closed,
    Suspended,
    Starting,
    Running,
    Upgrade,
    Stopping,
    SomeAbnormal,
    Abnormal,
}

impl Phase {
    pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    pub fn is_on_its_way_up(self) -> bool {
        matches!(self, Self::Starting | Self::Upgrade)
    }

    fn is_troubled(self) -> bool {
        matches!(self, Self::SomeAbnormal | Self::Abnormal)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub status: Phase,
    pub replicas: usize,
    pub ready_replicas: usize,
}

/// `released` says whether the service has been on the cluster since it was last collected. For
/// a third-party service, the counts are of endpoints.
pub fn status(view: &View, released: bool) -> Status {
    status_of_endpoints(view).or_else(|| status_of_job(view)).unwrap_or_else(|| status_of_pods(view, released))
}

/// What an open service's status depends on, besides its objects.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    /// The release's count, or its autoscaler's lower bound. `None` for a third-party service or a job.
    pub least_replicas: Option<u32>,
    pub previous: Status,
    /// It has no unfinished task, and the view shows all that the last one wrote.
    pub is_idle: bool,
    /// It has been on its way up for too long, or the task that waited for it has given up.
    pub is_overdue: bool,
    /// It is a job, and its last run has failed or can't begin.
    pub last_run_failed: bool,
}

/// Like [`status`], but measured against the release, and not against whatever the cluster asks for.
pub fn status_when_open(view: &View, circumstances: &Circumstances) -> Status {
    let Circumstances { least_replicas, previous, is_idle, is_overdue, last_run_failed } = *circumstances;
    let seen = status(view, true);
    let workload = view.live_workload().map(|(_, workload)| workload);
    let least = least_replicas.unwrap_or(0);
    let is_missing = match least_replicas {
        Some(_) => workload.is_none(),
        None => view.endpoints().next().is_none() && view.job_anchor().is_none(),
    };
    let is_scaled_down = workload.is_some_and(|workload| workload.wanted < least && !workload.is_autoscaled);
    let trouble = troubled(seen.ready_replicas);

    if is_missing || is_scaled_down {
        let status = match previous.status {
            _ if is_idle || previous.status.is_troubled() => trouble,
            // A start makes the workload last.
            Phase::Undeploy | Phase::Closed | Phase::Suspended if is_missing => return previous,
            _ => Phase::Starting,
        };
        return Status { status, replicas: least as usize, ..seen };
    }
    if last_run_failed && seen.status == Phase::Running {
        return Status { status: Phase::Abnormal, ..seen };
    }
    let has_unready_pod = view.pods().any(|(object, pod)| !object.terminating && !pod.ready);
    let is_incomplete = seen.status.is_on_its_way_up() && (has_unready_pod || seen.ready_replicas < seen.replicas);
    // Trouble lasts until it is over, or each look at an overdue service would give it another deadline.
    if is_incomplete && (previous.status.is_troubled() || (is_idle && is_overdue)) {
        return Status { status: trouble, ..seen };
    }
    seen
}

/// `None` if the service has no endpoints.
fn status_of_endpoints(view: &View) -> Option<Status> {
    // An endpoint that two objects list counts once.
    let mut endpoints = BTreeMap::new();
    for (_, set) in view.endpoints() {
        let port = set.probe.as_ref().map(|probe| probe.port);
        for (address, healthy) in &set.addresses {
            endpoints.insert((address, port), *healthy);
        }
    }
    if endpoints.is_empty() {
        return None;
    }
    let healthy = endpoints.values().filter(|&&healthy| healthy).count();
    let probed = view.endpoints().any(|(_, set)| set.health.is_some());
    let status = if healthy == endpoints.len() {
        Phase::Running
    } else if probed {
        troubled(healthy)
    } else {
        Phase::Starting
    };
    Some(Status { status, replicas: endpoints.len(), ready_replicas: healthy })
}

fn status_of_job(view: &View) -> Option<Status> {
    let status = if view.job_anchor()?.terminating { Phase::Stopping } else { Phase::Running };
    Some(Status { status, ..Status::default() })
}

fn status_of_pods(view: &View, released: bool) -> Status {
    let pods = Vec::from_iter(view.pods().filter(|(object, _)| !object.terminating).map(|(_, pod)| pod));
    let ready = pods.iter().filter(|pod| pod.ready).count();
    let Some((_, workload)) = view.live_workload() else {
        let status = if view.workload().is_some() || view.pods().next().is_some() {
            Phase::Stopping
        } else if released {
            Phase::Closed
        } else {
            Phase::Undeploy
        };
        return Status { status, replicas: 0, ready_replicas: ready };
    };
    let wanted = workload.wanted as usize;
    let has_failing_pod = pods.iter().any(|pod| !pod.ready && (pod.is_in_trouble() || pod.was_ready));
    // Someone else's restart replaces pods without a new revision.
    let is_restarting = workload.updated < workload.total && (workload.updated as usize) < pods.len();
    let status = if workload.failure.is_some() || has_failing_pod {
        troubled(ready)
    } else if is_restarting || pods.iter().any(|pod| pod.revision != workload.revision) {
        Phase::Upgrade
    } else if ready >= wanted && workload.available >= workload.wanted {
        Phase::Running
    } else {
        Phase::Starting
    };
    Status { status, replicas: wanted, ready_replicas: ready }
}

fn troubled(ready: usize) -> Phase {
    if ready > 0 { Phase::SomeAbnormal } else { Phase::Abnormal }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{crashed, deployment, pod, view};

    #[test]
    fn each_status_has_its_cause() {
        let leaving = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        let up = |revision| pod("a", revision, true, json!({}));
        let down = |status| pod("b", "new", false, status);
        let unscheduled = |reason| {
            let condition = json!({"type": "PodScheduled", "status": "False", "message": reason});
            json!({"status": {"conditions": [condition]}})
        };
        let lapsed = json!({"status": {
            "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T09:00:00Z"}],
            "containerStatuses": [{"name": "main", "state": {"running": {"startedAt": "2026-01-01T08:00:00Z"}}}],
        }});
        let cases = [
            (vec![], Phase::Closed),
            (vec![pod("a", "new", true, leaving)], Phase::Stopping),
            (vec![deployment(0, 0)], Phase::Running),
            (vec![deployment(2, 1), up("new"), down(json!({}))], Phase::Starting),
            (vec![deployment(1, 1), up("new")], Phase::Running),
            (vec![deployment(1, 1), up("old"), down(json!({}))], Phase::Upgrade),
            (vec![deployment(2, 1), up("new"), down(crashed(1))], Phase::SomeAbnormal),
            (vec![deployment(1, 0), down(crashed(0))], Phase::Abnormal),
            (
                vec![deployment(1, 0), down(unscheduled("pod has unbound immediate PersistentVolumeClaims"))],
                Phase::Starting,
            ),
            (vec![deployment(1, 0), down(unscheduled("1 Insufficient cpu"))], Phase::Abnormal),
            (vec![deployment(1, 0), down(lapsed)], Phase::Abnormal),
        ];
        for (objects, expected) in cases {
            assert_eq!(status(&view(objects), true).status, expected);
        }
        assert_eq!(status(&view(vec![]), false).status, Phase::Undeploy);
    }

    #[test]
    fn an_open_service_is_measured_against_its_release() {
        use Phase::*;
        let up = || pod("a", "new", true, json!({}));
        let down = || pod("b", "new", false, json!({}));
        // Each has the status before, and then the status with a task, without one, and when it is overdue.
        let cases = [
            (vec![], Undeploy, [Undeploy, Abnormal, Abnormal]),
            (vec![], Running, [Starting, Abnormal, Abnormal]),
            (vec![deployment(0, 0)], Abnormal, [Abnormal, Abnormal, Abnormal]),
            (vec![deployment(1, 1), up()], Running, [Starting, SomeAbnormal, SomeAbnormal]),
            (vec![deployment(2, 0), down()], Starting, [Starting, Starting, Abnormal]),
            (vec![deployment(2, 1), up(), down()], Abnormal, [SomeAbnormal, SomeAbnormal, SomeAbnormal]),
            (vec![deployment(2, 1), up(), up()], Abnormal, [Starting, Starting, Starting]),
            (vec![deployment(3, 3), up(), up(), up()], Abnormal, [Running, Running, Running]),
        ];
        for (objects, before, expected) in cases {
            let view = view(objects);
            let previous = Status { status: before, ..Status::default() };
            let judge = |(is_idle, is_overdue)| {
                let last_run_failed = false;
                let circumstances =
                    Circumstances { least_replicas: Some(2), previous, is_idle, is_overdue, last_run_failed };
                status_when_open(&view, &circumstances).status
            };
            assert_eq!([(false, true), (true, false), (true, true)].map(judge), expected, "{view:?}");
        }
    }
}

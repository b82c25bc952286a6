//! A service's status, in one word.

use std::collections::BTreeMap;

use serde::Serialize;

use super::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Undeploy,
    Closed,
    Starting,
    Running,
    Upgrade,
    Stopping,
    SomeAbnormal,
    Abnormal,
}

impl Phase {
    pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Status {
    pub status: Phase,
    pub replicas: usize,
    pub ready_replicas: usize,
}

/// `released` says whether the service has been on the cluster since it was last collected. For
/// a third-party service, the counts are of endpoints.
pub fn status(view: &View, released: bool) -> Status {
    status_of_endpoints(view).unwrap_or_else(|| status_of_pods(view, released))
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

fn status_of_pods(view: &View, released: bool) -> Status {
    let pods = Vec::from_iter(view.pods().filter(|(object, _)| !object.terminating).map(|(_, pod)| pod));
    let ready = pods.iter().filter(|pod| pod.ready).count();
    let Some((_, workload)) = view.workload().filter(|(object, _)| !object.terminating) else {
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
    let has_failing_pod = pods.iter().any(|pod| !pod.ready && (pod.trouble.is_some() || pod.was_ready));
    let status = if workload.failure.is_some() || has_failing_pod {
        troubled(ready)
    } else if pods.iter().any(|pod| pod.revision != workload.revision) {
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
            (vec![deployment(1, 0), down(lapsed)], Phase::Abnormal),
        ];
        for (objects, expected) in cases {
            assert_eq!(status(&view(objects), true).status, expected);
        }
        assert_eq!(status(&view(vec![]), false).status, Phase::Undeploy);
    }
}

//! A canary's side of a view, and whether it is failing.

use std::sync::Arc;

use super::{Detail, Object, View, pod::Pod};
use crate::model::labels::Part;

pub enum Ailment<'a> {
    Crashed(&'a Object, &'a Pod),
    /// The pod was ready, and is not any more.
    Unready(&'a Object),
    NoReadyPod,
}

impl Ailment<'_> {
    /// It quotes nothing that a container has said, which may hold a secret.
    pub fn words(&self) -> String {
        match self {
            Self::Crashed(object, pod) => match &pod.last_crash {
                Some(crash) => format!("pod {} has exited with code {}", object.key.name, crash.exit_code),
                None => format!("pod {} has restarted", object.key.name),
            },
            Self::Unready(object) => format!("pod {} is not ready any more", object.key.name),
            Self::NoReadyPod => "it has no ready pod".into(),
        }
    }
}

impl View {
    /// The canary's Deployment and pods in place of the stable ones, so that they can be judged like any others.
    pub fn canary_side(&self) -> View {
        let mut side = Vec::new();
        for object in self.iter() {
            if object.is_canary() {
                side.push(Arc::new(Object { part: Some(Part::Workload), ..Object::clone(object) }));
            } else if !matches!(object.detail, Detail::Workload(_) | Detail::Pod(_)) {
                side.push(object.clone());
            }
        }
        View(side)
    }

    /// Whether there is anything of a canary that is not on its way out.
    pub fn has_canary(&self) -> bool {
        self.iter().any(|object| object.is_canary() && !object.terminating)
    }
}

/// What is wrong with a canary that has been up, given its side of a view. Unless it `fails_fast`, a crash counts
/// only as far as it costs the pod its readiness.
pub fn ailment(side: &View, fails_fast: bool) -> Option<Ailment<'_>> {
    let Some((_, workload)) = side.live_workload() else {
        return Some(Ailment::NoReadyPod);
    };
    let pods = || side.pods().filter(|(object, pod)| !object.terminating && pod.revision == workload.revision);
    let has_crashed = |pod: &Pod| fails_fast && (pod.life.restarts > 0 || pod.is_down_after_a_crash());
    if let Some((object, pod)) = pods().find(|(_, pod)| has_crashed(pod)) {
        return Some(Ailment::Crashed(object, pod));
    }
    if let Some((object, _)) = pods().find(|(_, pod)| !pod.ready && (pod.was_ready || pod.life.restarts > 0)) {
        return Some(Ailment::Unready(object));
    }
    (workload.wanted > 0 && !pods().any(|(_, pod)| pod.ready)).then_some(Ailment::NoReadyPod)
}

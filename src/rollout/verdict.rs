//! Says from a view whether a wait is over. Each verdict is `None` if it is, and else the reason.

use std::time::Duration;

use super::{Goal, Read, diagnosis, plan};
use crate::{
    model::{
        kind::Kind,
        labels::Part,
        outcome::Code,
        release::{Release, Write},
        text,
    },
    render::variants,
    store::{
        Object, Owner, View,
        object::Workload,
        status::{Phase, status},
    },
};

/// Why a wait goes on. It is the progress text, and the outcome if the wait ends badly.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub code: Code,
    pub message: String,
    /// How much is left to do, in pods or objects. Less than ever before is progress.
    pub left: usize,
    /// How long this may last before it is hopeless. `None` for what may heal at any time.
    pub patience: Option<Duration>,
    /// When the wait is over in any case.
    pub ends_at: Option<Duration>,
    /// What to read now and then, because it may say more than the store.
    pub read: Option<Read>,
    /// The API path of a crashed container's log, which a bad end quotes.
    pub log: Option<String>,
    /// Every change passes through this, so it is reported only if it lasts.
    pub is_routine: bool,
}

impl Pending {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            left: usize::MAX,
            patience: None,
            ends_at: None,
            read: None,
            log: None,
            is_routine: false,
        }
    }

    pub fn hopeless_after(self, seconds: u64) -> Self {
        Self { patience: Some(Duration::from_secs(seconds)), ..self }
    }

    /// The object's events may say more.
    pub fn inspecting(self, object: &Object) -> Self {
        let read = Read::Warning { namespace: object.key.namespace.clone(), uid: object.uid.clone() };
        Self { read: Some(read), ..self }
    }
}

/// The latest warning event about an object.
#[derive(Clone, Debug)]
pub struct Warning {
    pub uid: String,
    pub reason: String,
    pub message: String,
}

/// Whether a verdict on pods says that they serve in full. Old ones may still be on their way out.
pub fn serves(verdict: Option<&Pending>) -> bool {
    verdict.is_none_or(|pending| pending.code == Code::StillTerminating)
}

pub fn is_ready(release: &Release, view: &View, writes: &[Write]) -> bool {
    serves(readiness(release, view, writes, None).as_ref())
}

/// Whether a release's pods have replaced those before. Once they have, a pod that restarts or is
/// being added says nothing against it.
pub fn has_taken_over(release: &Release, view: &View, writes: &[Write]) -> bool {
    let Some((_, workload)) = live_workload(view) else { return false };
    if workload.wanted == 0 {
        // It may only have been emptied, to be recreated.
        return plan::count(release, view) == 0 && is_ready(release, view, writes);
    }
    let is_alone = Some(&*workload.revision) == release.revision() && plan::old_pods(release, view) == 0;
    is_ready(release, view, writes) || (is_alone && workload.available > 0)
}

pub fn readiness(release: &Release, view: &View, writes: &[Write], warning: Option<&Warning>) -> Option<Pending> {
    if release.is_third_party() {
        return endpoints(view, writes);
    }
    uptake(release, view, writes).or_else(|| count(release, view, warning))
}

/// Whether the workload has the pods that it asks for, whoever wrote its template.
pub fn count(release: &Release, view: &View, warning: Option<&Warning>) -> Option<Pending> {
    let Some((_, workload)) = live_workload(view) else { return Some(no_workload()) };
    if !workload.observed {
        return Some(unseen());
    }
    let ready = ready_pods(workload, view);
    let wanted = workload.wanted as usize;
    let is_counted = workload.total == workload.wanted && workload.updated == workload.wanted;
    if ready < wanted || !is_counted || workload.available < workload.wanted {
        return Some(shortfall(release, workload, wanted, view, warning));
    }
    let surplus = view.pods().count() - wanted;
    if surplus == 0 {
        return None;
    }
    let message = format!("ready {wanted}/{wanted}: waiting for {} to go", text::count(surplus, "old pod"));
    Some(Pending { left: surplus, ..Pending::new(Code::StillTerminating, message) })
}

/// Whether enough new pods are ready to take over from the old ones.
pub fn surge(release: &Release, view: &View, writes: &[Write], warning: Option<&Warning>) -> Option<Pending> {
    if let Some(pending) = uptake(release, view, writes) {
        return Some(pending);
    }
    let (object, workload) = live_workload(view)?;
    let kept = if object.key.kind == Kind::StatefulSet { variants::kept_members(workload.wanted) } else { 0 };
    let needed = (workload.wanted - kept) as usize;
    let ready = ready_pods(workload, view);
    if ready >= needed {
        return None;
    }
    let pending = shortfall(release, workload, needed, view, warning);
    // Without room for two full sets, the rest can start only as old pods go.
    let lacks_room = matches!(pending.code, Code::PodsForbidden | Code::Unschedulable);
    if ready > 0 && lacks_room { None } else { Some(pending) }
}

fn live_workload(view: &View) -> Option<(&Object, &Workload)> {
    view.workload().filter(|(object, _)| !object.terminating)
}

fn ready_pods(workload: &Workload, view: &View) -> usize {
    view.pods().filter(|(object, pod)| pod.revision == workload.revision && pod.ready && !object.terminating).count()
}

fn no_workload() -> Pending {
    Pending::new(Code::NotReady, "the workload is not there; someone may have deleted it")
}

fn unseen() -> Pending {
    Pending { is_routine: true, ..Pending::new(Code::NotReady, "waiting for the cluster to take up the change") }
}

/// Until the cluster has taken up the last write, the counts are those of the rollout before.
fn uptake(release: &Release, view: &View, writes: &[Write]) -> Option<Pending> {
    let Some((object, workload)) = live_workload(view) else { return Some(no_workload()) };
    let is_shown = plan::last_write(writes, &object.key).is_some_and(|write| plan::shows(object, write));
    let is_taken_up = is_shown && workload.observed && Some(&*workload.revision) == release.revision();
    if is_taken_up { None } else { Some(unseen()) }
}

fn shortfall(release: &Release, workload: &Workload, wanted: usize, view: &View, warning: Option<&Warning>) -> Pending {
    let cause = diagnosis::diagnose(release, view, warning).unwrap_or_else(|| {
        let settling = release.pod_spec().map_or(0, |spec| spec.min_ready_seconds);
        if settling > 0 && workload.available < workload.wanted {
            Pending::new(Code::NotReady, format!("pods must stay ready for {settling} s"))
        } else {
            Pending::new(Code::NotReady, "waiting for the rollout to go on")
        }
    });
    let ready = ready_pods(workload, view).min(wanted);
    let old_pods = view.pods().filter(|(_, pod)| pod.revision != workload.revision).count();
    Pending { message: format!("ready {ready}/{wanted}: {}", cause.message), left: wanted - ready + old_pods, ..cause }
}

fn endpoints(view: &View, writes: &[Write]) -> Option<Pending> {
    let is_shown = |object: &Object| plan::last_write(writes, &object.key).is_some_and(|it| plan::shows(object, it));
    let sets = Vec::from_iter(view.endpoints().filter(|(object, _)| is_shown(object)).map(|(_, set)| set));
    if sets.iter().any(|set| set.addresses.iter().any(|(_, is_healthy)| *is_healthy)) {
        return None;
    }
    let reason = sets.iter().find_map(|set| set.health.as_deref()).unwrap_or("the first probes are under way");
    Some(Pending::new(Code::NoHealthyEndpoint, format!("no endpoint is healthy: {reason}")))
}

pub fn vacancy(goal: &Goal, parts: &[Part], view: &View) -> Option<Pending> {
    let needed = goal.keys().filter(|(_, part)| parts.contains(part));
    let leaving = Vec::from_iter(needed.filter(|(key, _)| view.get(key).is_some_and(|live| live.terminating)));
    let (key, _) = leaving.first()?;
    let message = format!("waiting for the old {key} to go");
    Some(Pending { left: leaving.len(), ..Pending::new(Code::StillTerminating, message) })
}

pub fn emptiness(goal: &Goal, view: &View) -> Option<Pending> {
    let left = plan::old_pods(&goal.release, view);
    if left == 0 {
        return None;
    }
    Some(Pending { left, ..Pending::new(Code::StillTerminating, "waiting for the old pods to go") })
}

/// Whether another service can be depended on.
pub fn is_up(view: &View) -> bool {
    let has_healthy_endpoint = view.endpoints().any(|(_, set)| set.addresses.iter().any(|(_, healthy)| *healthy));
    has_healthy_endpoint || status(view, true).status == Phase::Running
}

/// It also names the first service that is not up.
pub fn dependencies(services: &[Owner], view_of: &dyn Fn(&Owner) -> View) -> Option<(Owner, Pending)> {
    let unready = Vec::from_iter(services.iter().filter(|service| !is_up(&view_of(service))));
    let first = *unready.first()?;
    let message = format!("waiting for {} to be ready", text::list(unready.iter().map(|owner| &owner.service)));
    Some((first.clone(), Pending { left: unready.len(), ..Pending::new(Code::DependencyNotReady, message) }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        store::Detail,
        testing::{crashed, definitions, deployment, pod, release, view},
    };

    fn judge(objects: Vec<Object>, written_version: u64) -> Option<Pending> {
        let mut release = release(&definitions("services: [{id: web, image: a, ports: [{port: 80}]}]")[0]);
        release.pod.as_mut().unwrap().revision = "new".into();
        let write = Write {
            key: objects[0].key.clone(),
            uid: String::new(),
            version: written_version,
            sent: String::new(),
            fingerprint: String::new(),
        };
        readiness(&release, &view(objects), &[write], None)
    }

    fn pending(objects: Vec<Object>) -> Pending {
        judge(objects, 0).expect("it is done")
    }

    #[test]
    fn the_rollout_before_never_passes_for_this_one() {
        let up = |revision| pod(revision, revision, true, json!({}));
        assert_eq!(judge(vec![deployment(1, 1), up("new")], 0), None);
        assert_eq!(judge(vec![deployment(1, 1), up("new")], 1), Some(unseen()));
        let mut unobserved = deployment(1, 1);
        let Detail::Workload(workload) = &mut unobserved.detail else { panic!() };
        workload.observed = false;
        assert_eq!(judge(vec![unobserved, up("new")], 0), Some(unseen()));
        assert_eq!(pending(vec![deployment(1, 1), up("old")]).code, Code::NotReady);
        assert_eq!(pending(vec![deployment(1, 1), up("old"), up("new")]).code, Code::StillTerminating);
    }

    #[test]
    fn a_release_has_taken_over_once_its_pods_serve_alone() {
        let mut release = release(&definitions("services: [{id: web, image: a, replicas: 2}]")[0]);
        release.pod.as_mut().unwrap().revision = "new".into();
        let pod = |revision, ready| pod(&format!("{revision}-{ready}"), revision, ready, json!({}));
        let cases = [
            (vec![deployment(2, 1), pod("new", true), pod("new", false)], true),
            (vec![deployment(2, 1), pod("new", true), pod("old", true)], false),
            (vec![deployment(2, 0), pod("new", false)], false),
            (vec![deployment(0, 0)], false),
        ];
        for (objects, expected) in cases {
            assert_eq!(has_taken_over(&release, &view(objects), &[]), expected);
        }
    }

    #[test]
    fn one_crash_may_heal_and_an_old_pods_crash_is_not_ours() {
        let crash = |revision, restarts| pending(vec![deployment(1, 0), pod("p", revision, false, crashed(restarts))]);
        assert_eq!(crash("new", 0).patience, None);
        assert_eq!(crash("old", 5).patience, None);
        let looping = crash("new", 1);
        assert_eq!((looping.code, looping.patience), (Code::CrashLoop, Some(Duration::from_secs(2))));
        assert_eq!(looping.message, "ready 0/1: container main of pod p keeps exiting with code 3: fatal: no config");
    }
}

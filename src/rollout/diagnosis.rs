//! Names the reason why a release's pods aren't ready, and says whether it can still heal.
//!
//! The seconds here keep the promise that a hopeless rollout fails within 20 s of its first sign,
//! and leave the kubelet time for one more try where that can help.

use super::verdict::{Pending, Warning};
use crate::{
    model::{kind::Kind, outcome::Code, release::Release},
    store::{
        Detail, Object, View,
        pod::{Crash, Pod, Trouble},
    },
};

/// Looks only at the pods of the workload's own revision.
pub fn diagnose(release: &Release, view: &View, warning: Option<&Warning>) -> Option<Pending> {
    let (object, workload) = view.workload()?;
    let is_ours = |pod: &Pod| pod.revision == workload.revision;
    let mut pods: Vec<_> = view.pods().filter(|(object, pod)| is_ours(pod) && !object.terminating).collect();
    pods.sort_by_key(|(object, _)| &object.key.name);

    let unready =
        pods.iter().filter(|(_, pod)| !pod.ready).map(|(object, pod)| of_pod(object, pod, release, view, warning));
    let absent = (pods.len() < workload.wanted as usize).then(|| {
        // A StatefulSet has no conditions, and a pod that it has made since shows the event to be stale.
        let stalled = view.pods().count() < workload.wanted as usize;
        let event =
            warning.filter(|it| stalled && it.uid == object.uid && it.reason == "FailedCreate").map(|it| &it.message);
        let rejection = view.iter().find_map(|object| match &object.detail {
            Detail::Pod(pod) if is_ours(pod) => pod.rejection.as_ref(),
            _ => None,
        });
        match (workload.failure.as_ref().or(event), rejection) {
            (Some(reason), _) => forbidden(reason).inspecting(object),
            (_, Some(reason)) => Pending::new(Code::Unschedulable, format!("the node turned a pod away: {reason}")),
            _ if stalled => Pending::new(Code::NotReady, "waiting for pods to be created").inspecting(object),
            _ => Pending::new(Code::NotReady, "waiting for old pods to make room"),
        }
    });
    unready.chain(absent).min_by_key(|cause| (cause.patience.is_none(), cause.patience, cause.code == Code::NotReady))
}

fn forbidden(reason: &str) -> Pending {
    let pending = Pending::new(Code::PodsForbidden, format!("the cluster won't create pods: {reason}"));
    match reason {
        // Pods that are leaving hold quota, and a new namespace gets its service account late.
        _ if reason.contains("quota") || reason.contains("serviceaccount") => pending.hopeless_after(14),
        _ if ["forbidden", "denied", "is invalid"].iter().any(|word| reason.contains(word)) => {
            pending.hopeless_after(4)
        }
        _ => pending,
    }
}

fn of_pod(object: &Object, pod: &Pod, release: &Release, view: &View, warning: Option<&Warning>) -> Pending {
    let name = &object.key.name;
    if let Some(missing) = missing_config(release, view) {
        return Pending::new(
            Code::MissingConfig,
            format!("pod {name} needs {missing}, which is gone; an upgrade restores it"),
        )
        .hopeless_after(8);
    }
    match &pod.trouble {
        Some(Trouble::ImagePull { image, message, malformed }) => {
            Pending::new(Code::ImagePull, format!("image {image} can't be pulled: {message}"))
                .hopeless_after(if *malformed { 2 } else { 15 })
        }
        Some(Trouble::Config { container, message }) => Pending::new(
            Code::MissingConfig,
            format!("container {container} of pod {name} can't be created: {message}"),
        )
        .hopeless_after(15),
        Some(Trouble::Crash(crash)) => of_crash(object, crash),
        Some(Trouble::Unschedulable(reason)) => {
            match unbound_claim(view).filter(|_| reason.contains("PersistentVolumeClaim")) {
                Some(claim) => Pending::new(
                    Code::VolumeUnavailable,
                    format!("claim {} is not bound{}", claim.key.name, aside(warning, claim)),
                )
                .inspecting(claim),
                None => Pending::new(Code::Unschedulable, format!("pod {name} can't be scheduled: {reason}")),
            }
        }
        None => {
            let code = match warning.filter(|it| it.uid == object.uid).map(|it| &*it.reason) {
                Some("Unhealthy") => Code::ProbeFailing,
                Some("FailedMount" | "FailedAttachVolume") => Code::VolumeUnavailable,
                _ => Code::NotReady,
            };
            Pending::new(code, format!("pod {name} is not ready yet{}", aside(warning, object))).inspecting(object)
        }
    }
}

fn aside(warning: Option<&Warning>, about: &Object) -> String {
    warning.filter(|it| it.uid == about.uid).map(|it| format!(": {}", it.message)).unwrap_or_default()
}

fn of_crash(pod: &Object, crash: &Crash) -> Pending {
    let (code, what) = match crash {
        Crash { out_of_memory: true, .. } => (Code::OutOfMemory, "ran out of memory, and was killed with code"),
        Crash { looping: true, .. } => (Code::CrashLoop, "keeps exiting with code"),
        _ => (Code::CrashLoop, "exited with code"),
    };
    let said =
        crash.message.as_ref().map(|message| format!(": {}", message.trim().replace('\n', " | "))).unwrap_or_default();
    let (container, name) = (&crash.container, &pod.key.name);
    let log = format!("{}/log?container={container}&previous={}", pod.key.path(), crash.running);
    let message = format!("container {container} of pod {name} {what} {}{said}", crash.exit_code);
    let pending = Pending { log: Some(log), ..Pending::new(code, message) };
    if crash.looping { pending.hopeless_after(2) } else { pending }
}

fn missing_config(release: &Release, view: &View) -> Option<String> {
    let pod = release.pod.as_ref()?;
    let bundles = [(Kind::ConfigMap, &pod.config_map), (Kind::Secret, &pod.secret)];
    let mut needed = bundles.into_iter().filter_map(|(kind, bundle)| Some((kind, &bundle.as_ref()?.name)));
    let (kind, name) =
        needed.find(|(kind, name)| !view.iter().any(|object| object.key.kind == *kind && object.key.name == **name))?;
    Some(format!("{kind:?} {name}"))
}

fn unbound_claim(view: &View) -> Option<&Object> {
    view.iter().find(|object| matches!(&object.detail, Detail::Claim(claim) if !claim.bound)).map(|claim| &**claim)
}

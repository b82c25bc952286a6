//! Says why one pod is not ready.

use super::{Event, Warning, crash, events, mentions, pull, quoting};
use crate::{
    model::{kind::Kind, outcome::Code, release::Release},
    rollout::Pending,
    store::{
        Detail, Object, View,
        pod::{Obstacle, Pod, Stage, Trouble},
    },
};

/// What the kubelet says of a container that can't be created as it is. Its caches and its runtime also
/// time out under the same two reasons.
const MISCONFIGURED: &[&str] = &[
    "couldn't find key",
    "runasnonroot",
    "no command specified",
    "unable to find user",
    "no users found",
    "unable to find group",
];

/// All that is said of a pod that passes through the usual stages.
pub(super) const STARTING: &str = "starting";

/// A Job's pod has no release.
pub(super) fn diagnose(
    object: &Object,
    pod: &Pod,
    release: Option<&Release>,
    view: &View,
    warning: Option<&Warning>,
) -> Pending {
    let cause = find_cause(object, pod, release, view, warning);
    // Several pods with one trouble would otherwise take turns in the progress.
    let nameless = || cause.message.replace(&format!("pod {}", object.key.name), "a pod");
    Pending { brief: Some(cause.brief.clone().unwrap_or_else(nameless)), ..cause }
}

fn starting(name: &str, stage: &str) -> Pending {
    Pending {
        brief: Some(STARTING.into()),
        ..Pending::new(Code::NotReady, format!("pod {name} is not ready yet{stage}"))
    }
}

fn find_cause(
    object: &Object,
    pod: &Pod,
    release: Option<&Release>,
    view: &View,
    warning: Option<&Warning>,
) -> Pending {
    let name = &object.key.name;
    let events = events::about(object, warning);
    // A container that runs has read its config already.
    if pod.stage.is_before_start()
        && let Some(release) = release
        && let Some(missing) = missing_config(release, view)
    {
        let message = format!("pod {name} needs {missing}, which is gone; an upgrade restores it");
        return Pending::new(Code::MissingConfig, message).hopeless_after(8);
    }
    if let Some(pending) = of_node(name, events) {
        return pending.inspecting(object);
    }
    let pending = match &pod.trouble {
        Some(Trouble::Unschedulable(reason)) => return unschedulable(name, reason, release, view, warning),
        Some(Trouble::ImagePull(obstacle)) => pull::diagnose(obstacle, warning),
        Some(Trouble::Config(obstacle)) => of_config(name, obstacle),
        Some(Trouble::Other(Obstacle { container, reason, message, .. })) => {
            let message =
                format!("container {container} of pod {name} can't start ({reason}){}", quoting(Some(message)));
            Pending::new(Code::NotReady, message)
        }
        Some(Trouble::Crash(crash)) => crash::diagnose(object, pod, crash, events),
        None => match unbound_claim(view) {
            // The scheduler says nothing while it waits for a volume to be made on the node that it chose.
            Some(claim) if pod.stage == Stage::Unscheduled => return of_claim(claim, None, warning),
            // Every pod passes through the stages, and each new message is a write to the database.
            _ if !events::is_about(object, warning) => starting(name, ""),
            _ => of_stage(name, &pod.stage, events),
        },
    };
    pending.inspecting(object)
}

/// The pod's status says nothing of these, or only later.
fn of_node(name: &str, events: &[Event]) -> Option<Pending> {
    let eviction = events.iter().find(|event| event.reason == "Evicted");
    // Any later event shows that the node is back.
    let silence = events.first().filter(|event| event.reason == "NodeNotReady");
    let message = match (eviction, silence) {
        (Some(eviction), _) => format!("pod {name} is being evicted{}", quoting(Some(&eviction.message))),
        (None, Some(silence)) => format!("pod {name} has lost its node{}", quoting(Some(&silence.message))),
        (None, None) => return None,
    };
    Some(Pending::new(Code::NotReady, message))
}

fn unschedulable(
    name: &str,
    reason: &str,
    release: Option<&Release>,
    view: &View,
    warning: Option<&Warning>,
) -> Pending {
    if let Some(claim) = unbound_claim(view)
        && mentions(reason, &["persistentvolumeclaim", "persistent volume", "volumebinding", "free storage"])
    {
        return of_claim(claim, Some(reason), warning);
    }
    let mut message = format!("pod {name} can't be scheduled{}", quoting(Some(reason)));
    if let Some(node) = release.and_then(Release::pod_spec).and_then(|spec| spec.configs.selected_node()) {
        message += &format!(
            " (selectnode allows only node {node}, which must exist, have room, not be cordoned, and have no taint \
             that the service doesn't tolerate)"
        );
    }
    Pending::new(Code::Unschedulable, message)
}

fn of_claim(claim: &Object, schedulers_reason: Option<&str>, warning: Option<&Warning>) -> Pending {
    let events = events::about(claim, warning);
    let failure = events.iter().find(|event| event.is_warning);
    // A claim that waits for its first consumer only says so, and the scheduler knows why there is none.
    let progress = events.iter().find(|event| event.reason != "WaitForFirstConsumer");
    let words = failure.or(progress).map(|event| &*event.message).or(schedulers_reason);
    let message = format!("claim {} is not bound{}", claim.key.name, quoting(words));
    Pending::new(Code::VolumeUnavailable, message).inspecting(claim)
}

fn of_config(name: &str, Obstacle { container, message, .. }: &Obstacle) -> Pending {
    let text = format!("container {container} of pod {name} can't be created{}", quoting(Some(message)));
    if mentions(message, &["image will run as root", "image has non-numeric user"]) {
        let remedy = "under `pod_security: restricted`, give the service a `run_as_user` that is not 0";
        return Pending::new(Code::MissingConfig, format!("{text}; {remedy}")).hopeless_after(0);
    }
    let pending = Pending::new(Code::MissingConfig, text);
    let is_missing = mentions(message, &["secret \"", "configmap \""]) && message.ends_with("not found");
    if is_missing || mentions(message, MISCONFIGURED) { pending.hopeless_after(15) } else { pending }
}

/// For a pod whose status names no trouble.
fn of_stage(name: &str, stage: &Stage, events: &[Event]) -> Pending {
    let not_ready = |why: &str| Pending::new(Code::NotReady, format!("pod {name} is not ready yet{why}"));
    match stage {
        Stage::Unscheduled => match events.iter().find(|event| event.is_warning) {
            Some(event) => not_ready(&quoting(Some(&event.message))),
            None => starting(name, ": it waits for the scheduler"),
        },
        Stage::Assigned => of_set_up(name, events).unwrap_or_else(|| starting(name, ": its node has not taken it up")),
        Stage::Creating => {
            of_set_up(name, events).unwrap_or_else(|| starting(name, ": its containers are being created"))
        }
        Stage::Initializing(container) => not_ready(&format!(": init container {container} has not finished")),
        Stage::Running { container, since } => match events::failed_probes(events, container, *since).next() {
            Some(failure) => {
                let message = format!("container {container} of pod {name} is not ready yet");
                Pending::new(Code::ProbeFailing, message + &quoting(Some(&failure.message)))
            }
            None => starting(name, &format!(": container {container} runs, and has not passed its probes")),
        },
        Stage::Gated(gate) => not_ready(&format!(", though its containers are{}", quoting(Some(gate)))),
        Stage::Up => not_ready(", though its containers were when its node last reported"),
    }
}

/// What the node last did to set a pod up. Each step shows that those before it have succeeded.
fn of_set_up(name: &str, events: &[Event]) -> Option<Pending> {
    let is_step = |event: &&Event| match &*event.reason {
        "FailedScheduling" | "Unhealthy" | "ProbeWarning" => false,
        "Pulling" | "Pulled" | "Created" | "Started" | "SuccessfulAttachVolume" => true,
        _ => event.is_warning,
    };
    let last = events.iter().find(is_step)?;
    let code = match &*last.reason {
        "Pulling" => Code::ImagePull,
        "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => Code::VolumeUnavailable,
        _ if last.is_warning => Code::NotReady,
        _ => return None,
    };
    Some(Pending::new(code, format!("pod {name} is not ready yet{}", quoting(Some(&last.message)))))
}

fn missing_config(release: &Release, view: &View) -> Option<String> {
    let pod = release.pod.as_ref()?;
    for (kind, bundle) in [(Kind::ConfigMap, &pod.config_map), (Kind::Secret, &pod.secret)] {
        let Some(bundle) = bundle else { continue };
        if !view.iter().any(|object| object.key.kind == kind && object.key.name == bundle.name) {
            return Some(format!("{kind:?} {}", bundle.name));
        }
    }
    None
}

fn unbound_claim(view: &View) -> Option<&Object> {
    let unbound = view.iter().filter(|object| matches!(&object.detail, Detail::Claim(claim) if !claim.bound));
    unbound.map(|claim| &**claim).min_by_key(|claim| &claim.key.name)
}

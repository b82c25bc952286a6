//! Tells a command that has finished from one that was told to stop, and has answered with the code 0.
//!
//! Kubernetes counts both as a success. Of a pod that it has evicted for its use of storage the status says nothing
//! else, and a pod that was deleted is soon gone, so the events have to tell.

use super::events;
use crate::{
    cluster::{Cluster, Result},
    model::{
        kind::Key,
        name::{MAIN_CONTAINER, is_dns_name},
        outcome::Outcome,
        run::Cause,
    },
    rollout::{Event, job_ending},
    store::{Object, job::JobPod, pod::Loss},
};

/// What the kubelet puts into the status only of a pod that it ends.
const ENDED_BY_KUBELET: [&str; 4] = ["Evicted", "Preempting", "Terminated", "TerminationByKubelet"];
/// The events that say why a pod is taken away.
const CAUSES: [&str; 3] = ["Preempted", "Preempting", "TaintManagerEviction"];

/// The failure of a Job that seems to have succeeded, if its command was interrupted. `pod` is the Job's last.
pub(super) async fn find(
    cluster: &Cluster,
    cause: Cause,
    job: &Key,
    job_uid: &str,
    pod: Option<(&Object, &JobPod)>,
) -> Result<Option<Outcome>> {
    let name = match pod {
        Some((object, _)) => Some(object.key.name.clone()),
        None => last_pod(&events::of_object(cluster, &job.namespace, job_uid).await?),
    };
    let Some(name) = name else { return Ok(None) };
    let events = events::of_pod_named(cluster, &job.namespace, &name).await?;
    let stated = pod.and_then(|(_, pod)| pod.pod.loss.as_ref());
    Ok(interruption(stated, &events).map(|loss| job_ending::taken_away(cause, &name, &loss)))
}

fn last_pod(events_of_job: &[Event]) -> Option<String> {
    let name = events_of_job.iter().find_map(|event| event.message.strip_prefix("Created pod: "))?;
    is_dns_name(name).then(|| name.to_owned())
}

/// A drain also evicts pods that have finished, so what the status says of one counts only if a signal was sent.
fn interruption(stated: Option<&Loss>, events: &[Event]) -> Option<Loss> {
    let of_event = |event: &Event| Loss { reason: event.reason.clone(), message: Some(event.message.clone()) };
    if let Some(loss) = stated.filter(|loss| ENDED_BY_KUBELET.contains(&&*loss.reason)) {
        return Some(loss.clone());
    }
    if let Some(eviction) = events.iter().find(|event| event.reason == "Evicted") {
        return Some(of_event(eviction));
    }
    let is_signal = |event: &&Event| event.reason == "Killing" && event.container.as_deref() == Some(MAIN_CONTAINER);
    let signal = events.iter().find(is_signal)?;
    let cause = events.iter().find(|event| CAUSES.contains(&&*event.reason));
    stated.filter(|loss| loss.is_explained()).cloned().or(Some(of_event(cause.unwrap_or(signal))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(stated: &str, events: &[(&str, Option<&str>)]) -> Option<String> {
        let events = Vec::from_iter(events.iter().map(|(reason, container)| Event {
            is_warning: false,
            reason: reason.to_string(),
            message: String::new(),
            container: container.map(str::to_owned),
            at: None,
        }));
        interruption(Some(&Loss { reason: stated.into(), message: None }), &events).map(|loss| loss.reason)
    }

    #[test]
    fn only_a_command_that_was_signalled_is_interrupted() {
        let signal = ("Killing", Some("main"));
        assert_eq!(reason("Succeeded", &[signal, ("Evicted", None)]).unwrap(), "Evicted");
        assert_eq!(reason("TerminationByKubelet", &[]).unwrap(), "TerminationByKubelet");
        assert_eq!(reason("EvictionByEvictionAPI", &[signal]).unwrap(), "EvictionByEvictionAPI");
        assert_eq!(reason("Succeeded", &[signal, ("Preempted", None)]).unwrap(), "Preempted");
        assert_eq!(reason("Succeeded", &[signal, ("TaintManagerEviction", None)]).unwrap(), "TaintManagerEviction");
        assert_eq!(reason("Succeeded", &[signal]).unwrap(), "Killing");

        assert_eq!(reason("Succeeded", &[("Killing", Some("sidecar"))]), None);
        assert_eq!(reason("EvictionByEvictionAPI", &[("Started", Some("main"))]), None);
    }
}

//! A pod in one row of a table, in the words that kubectl has made familiar.

use k8s_openapi::api::core::v1 as core;

use super::{Crash, Pod, Stage, Trouble};
use crate::{
    model::{
        report::{CrashSummary, PodSummary, Time},
        text,
    },
    store::life::{Life, Placement, timestamp},
};

pub fn summarise(object: core::Pod) -> PodSummary {
    let status = object.status.unwrap_or_default();
    let pod = Pod::project(&object.metadata, &status);
    let state = match status.phase.as_deref() {
        _ if object.metadata.deletion_timestamp.is_some() => "Terminating".into(),
        Some("Succeeded") => "Completed".into(),
        _ => state(&pod),
    };
    let is_failing = !pod.ready && !pod.ended && object.metadata.deletion_timestamp.is_none();
    let crash = match &pod.trouble {
        Some(Trouble::Crash(crash)) if is_failing => Some(summarise_crash(crash)),
        _ => pod.last_crash.as_deref().filter(|_| pod.ready).map(summarise_crash),
    };
    PodSummary {
        trouble: trouble(&pod).filter(|_| is_failing).map(|words| text::inert(&text::clip(&words, 400))),
        crash,
        name: object.metadata.name.unwrap_or_default(),
        state,
        restarts: Life::project(Placement::default(), &status).restarts.try_into().unwrap_or(i32::MAX),
        node: object.spec.and_then(|spec| spec.node_name),
        ip: status.pod_ip,
        created_at: Time(object.metadata.creation_timestamp.as_ref().and_then(timestamp).unwrap_or_default()),
    }
}

fn summarise_crash(crash: &Crash) -> CrashSummary {
    CrashSummary {
        // The container of a plugin whose id had to be changed for it has a name that leads to itself.
        plugin: crash.container.strip_prefix("plugin-").and_then(|id| id.parse().ok()),
        exit_code: crash.exit_code,
        ended_at: crash.ended_at.and_then(|at| jiff::Timestamp::from_second(at.as_second()).ok()).map(Time),
        is_restarted: crash.running,
    }
}

/// It quotes only the scheduler and the registry, because any other message may hold one of the pod's secrets.
fn trouble(pod: &Pod) -> Option<String> {
    Some(match &pod.trouble {
        Some(Trouble::Crash(Crash { container, exit_code, out_of_memory: true, .. })) => {
            format!("container {container} ran out of memory, and was killed with code {exit_code}")
        }
        Some(Trouble::Crash(Crash { container, exit_code, .. })) => {
            format!("container {container} exited with code {exit_code}")
        }
        Some(Trouble::Unschedulable(reason)) => format!("a pod can't be scheduled: {reason}"),
        Some(Trouble::ImagePull(it)) => format!("image {} can't be pulled: {}", it.image, it.message),
        Some(Trouble::Config(it) | Trouble::Other(it)) => {
            format!("container {} can't start: {}", it.container, it.reason)
        }
        None => match &pod.stage {
            Stage::Running { container, .. } => format!("container {container} runs, and does not pass its probes"),
            Stage::Up if pod.was_ready => "a pod has lost its node".into(),
            _ => return None,
        },
    })
}

fn state(pod: &Pod) -> String {
    let word = match (&pod.loss, &pod.trouble, &pod.stage) {
        _ if pod.ready => "Ready",
        (Some(loss), ..) => &loss.reason,
        (_, Some(Trouble::Unschedulable(_)), _) => "Unschedulable",
        (_, Some(Trouble::ImagePull(obstacle) | Trouble::Config(obstacle) | Trouble::Other(obstacle)), _) => {
            &obstacle.reason
        }
        (_, Some(Trouble::Crash(crash)), _) => {
            let word = match crash {
                _ if crash.out_of_memory => "OOMKilled",
                _ if crash.looping => "CrashLoopBackOff",
                _ if crash.running => "Restarted",
                _ => "Error",
            };
            return if crash.is_init { format!("Init:{word}") } else { word.into() };
        }
        (.., Stage::Unscheduled | Stage::Assigned) => "Pending",
        (.., Stage::Creating) => "ContainerCreating",
        (.., Stage::Initializing(_)) => "PodInitializing",
        (.., Stage::Running { .. } | Stage::Gated(_) | Stage::Up) => "NotReady",
    };
    word.into()
}

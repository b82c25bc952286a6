//! A pod in one row of a table, in the words that kubectl has made familiar.

use k8s_openapi::api::core::v1 as core;

use super::{Pod, Stage, Trouble};
use crate::{
    model::report::{PodSummary, Time},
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
    PodSummary {
        name: object.metadata.name.unwrap_or_default(),
        state,
        restarts: Life::project(Placement::default(), &status).restarts.try_into().unwrap_or(i32::MAX),
        node: object.spec.and_then(|spec| spec.node_name),
        ip: status.pod_ip,
        created_at: Time(object.metadata.creation_timestamp.as_ref().and_then(timestamp).unwrap_or_default()),
    }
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

//! Says why a container has ended: by itself, or at the hands of the kubelet, the kernel or the runtime.

use k8s_openapi::jiff::Timestamp;

use super::{Event, events::failed_probes, mentions, quoting};
use crate::{
    model::{kind::LogSource, outcome::Code},
    rollout::Pending,
    store::{
        Object,
        pod::{Crash, Pod, Stage},
    },
};

pub(super) fn diagnose(object: &Object, pod: &Pod, crash: &Crash, events: &[Event]) -> Pending {
    let Crash { container, exit_code, reason, .. } = crash;
    let role = if crash.is_init { "init container" } else { "container" };
    let subject = format!("{role} {container} of pod {}", object.key.name);
    let said = quoting(crash.message.as_deref());
    if is_the_nodes_fault(crash) {
        let message = format!("{subject} was lost by its node ({reason}){said}{}", since_restart(pod, events));
        return Pending::new(Code::NotReady, message);
    }

    let (code, what) = if crash.out_of_memory {
        (Code::OutOfMemory, format!("ran out of memory, and was killed with code {exit_code}{said}"))
    } else if let Some(why) = killed(&crash.container, crash.started_at, events) {
        (Code::CrashLoop, format!("was killed with code {exit_code}, because {why}"))
    } else if crash.looping {
        (Code::CrashLoop, format!("keeps exiting with code {exit_code}{said}{}", killed_earlier(crash, events)))
    } else {
        (Code::CrashLoop, format!("exited with code {exit_code}{said}{}", since_restart(pod, events)))
    };
    let log = LogSource { pod: object.key.clone(), container: container.to_string(), previous: crash.running };
    let pending = Pending { log: Some(log), ..Pending::new(code, format!("{subject} {what}")) };
    if crash.looping { pending.hopeless_after(2) } else { pending }
}

/// The node has been restarted, or its runtime was too busy to start the container.
fn is_the_nodes_fault(crash: &Crash) -> bool {
    let is_timeout = |message: &str| mentions(message, &["context deadline exceeded", "context canceled"]);
    match &*crash.reason {
        "Unknown" | "ContainerStatusUnknown" => true,
        "StartError" => crash.message.as_deref().is_some_and(is_timeout),
        _ => false,
    }
}

/// Why the kubelet ended the run that began then, if it did. A failing probe alone doesn't say so: a startup probe
/// fails for as long as any container starts.
fn killed(container: &str, since: Option<Timestamp>, events: &[Event]) -> Option<String> {
    let mut of_run = events.iter().filter(|event| event.concerns(container, since));
    of_run.find_map(|event| match &*event.reason {
        "FailedPostStartHook" => Some(format!("its postStart hook failed{}", quoting(Some(&event.message)))),
        "Killing" => {
            let probe = ["liveness probe", "startup probe"].into_iter().find(|probe| event.message.contains(probe))?;
            // The kubelet may have dropped the event of this run's failure, and then the last one is the best guide.
            let mut failures = failed_probes(events, container, None);
            let failure = failures.find(|failure| mentions(&failure.message, &[probe]));
            Some(format!("it failed its {probe}{}", quoting(failure.map(|failure| &*failure.message))))
        }
        _ => None,
    })
}

/// After some 25 events about a pod, the kubelet drops most of them, even in the middle of a run. So the last run may
/// have been killed unannounced, as this one was.
fn killed_earlier(crash: &Crash, events: &[Event]) -> String {
    let why = killed(&crash.container, None, events);
    why.map(|why| format!("; an earlier run was killed, because {why}")).unwrap_or_default()
}

/// What keeps the pod from being ready, now that all its containers run again.
fn since_restart(pod: &Pod, events: &[Event]) -> String {
    let Stage::Running { container, since } = &pod.stage else { return String::new() };
    match failed_probes(events, container, *since).next() {
        Some(failure) => format!("; it runs again, and is not ready{}", quoting(Some(&failure.message))),
        None => String::new(),
    }
}

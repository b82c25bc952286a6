//! No task succeeds while an old pod is still there, wherever in its course it has stopped waiting for that.

use super::{faults::Fault, worker::Sim};
use crate::model::{
    kind::Kind,
    outcome::{Code, Outcome, State},
};

const QUICK: &str = "replicas: 1, timeout_seconds: 8, grace_seconds: 0, settle_seconds: 1";

/// Runs each task after defining its fields. From the last one on, no pod that exists by then ever goes.
fn before_the_last(tasks: &[(&str, &str)]) -> Sim {
    let mut sim = Sim::default();
    sim.weight = 50;
    sim.define(QUICK);
    let mut next = "start";
    for (task, fields) in tasks {
        assert_eq!(sim.run(next, &[]).state, State::Succeeded, "{next}");
        sim.define(&format!("{QUICK}, {fields}"));
        next = task;
    }
    sim.cluster.lose_the_node_until(i64::MAX);
    sim
}

#[track_caller]
fn assert_names_a_straggler(outcome: &Outcome) {
    assert_eq!((outcome.state, outcome.code), (State::TimedOut, Some(Code::StillTerminating)), "{}", outcome.message);
    assert!(outcome.message.contains("pod-") && outcome.message.contains("the change is in force"), "{outcome:?}");
}

#[test]
fn a_pod_that_will_not_go_times_its_task_out_wherever_the_worker_dies() {
    let canary = ("canary", "image: b");
    let courses: [&[(&str, &str)]; 6] = [
        &[("rolling_upgrade", "image: b")],
        &[("rolling_upgrade", "image: b, canary: [{weight: 50, seconds: 1}]")],
        &[canary, ("promote", "image: b")],
        &[canary, ("abort", "image: b")],
        &[canary, ("canary", "image: c")],
        &[canary, ("rolling_upgrade", "image: a")],
    ];
    for course in courses {
        let (before, (task, _)) = (before_the_last(course), course[course.len() - 1]);
        let mut calm = before.clone();
        assert_names_a_straggler(&calm.run(task, &[]));
        for effect in 0..calm.effects.len() {
            println!("{course:?}: the worker dies at effect {effect}");
            assert_names_a_straggler(&before.clone().run(task, &[(effect, Fault::Die { writes_first: 0 })]));
        }
    }
}

#[test]
fn a_pod_that_has_gone_by_the_end_of_its_task_is_forgotten() {
    let steps = "image: c, canary: [{weight: 50, seconds: 200}]";
    let mut sim = before_the_last(&[("canary", "image: b"), ("rolling_upgrade", steps)]);
    sim.cluster.lose_the_node_until(sim.cluster.now().as_second() + 100);
    let outcome = sim.run("rolling_upgrade", &[]);
    assert_eq!(outcome.state, State::Succeeded, "{}", outcome.message);
    sim.assert_whole();
}

#[test]
fn an_abort_that_has_timed_out_can_be_sent_again_and_a_canary_names_the_pod_in_its_way() {
    let mut sim =
        before_the_last(&[("canary", "image: b, config_files: [{path: /b, content: b}]"), ("abort", "image: c")]);
    assert_names_a_straggler(&sim.run("abort", &[]));
    assert_names_a_straggler(&sim.run("abort", &[]));
    let blocked = sim.clone().run("canary", &[]);
    assert!(blocked.message.contains("Deployment web-canary to go, which still has pod-"), "{}", blocked.message);

    sim.cluster.lose_the_node_until(sim.cluster.now().as_second() + 3);
    assert_eq!(sim.run("abort", &[]).state, State::Succeeded);
    assert_eq!(sim.cluster.settled().objects.keys().filter(|key| key.kind == Kind::ConfigMap).count(), 1);
    assert_eq!(sim.run("abort", &[]).state, State::Skipped);
}

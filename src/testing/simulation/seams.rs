//! What a task keeps from one program to the next, and what it leaves behind when it is cut short.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    faults::{EffectKind, Fault},
    worker::Sim,
};
use crate::{
    db::snapshot::Snapshot,
    handlers::{self, Answer, Drafts, Facts, Input},
    model::{
        outcome::{Code, Outcome, State},
        release::{Purpose, ServiceState},
        task::Task,
    },
    store::View,
    testing::{definitions, render_settings},
};

const UPGRADE: &str = "rolling_upgrade";
const STEPS: &str = "image: b, canary: [{weight: 50, seconds: 2}]";
/// A move to another port changes the routes last, so it can be cut short with both domains reserved.
const MOVED: &str = "ports: [{port: 9090, outer: true}], http_rules: [{domain: b.test}]";

fn started() -> Sim {
    let mut sim = Sim::default();
    sim.weight = 50;
    sim.define("");
    assert_eq!(sim.run("start", &[]).state, State::Succeeded);
    sim
}

/// The service as that task leaves it, for each wait in which the task can be cancelled.
fn after_each_cut(before: &Sim, task: &str) -> Vec<(Sim, Outcome)> {
    let mut calm = before.clone();
    calm.run(task, &[]);
    let waits = calm.effects.iter().enumerate().filter(|(_, kind)| matches!(kind, EffectKind::Wait));
    let cut = |(effect, _)| {
        let mut sim = before.clone();
        let outcome = sim.run(task, &[(effect, Fault::Cut)]);
        (sim, outcome)
    };
    waits.map(cut).collect()
}

fn purpose(sim: &Sim) -> Option<Purpose> {
    sim.ledger.candidate.map(|candidate| candidate.purpose)
}

fn reserved(sim: &Sim) -> Vec<&str> {
    sim.ledger.domains.iter().map(String::as_str).collect()
}

#[test]
fn a_task_that_is_cut_short_leaves_the_purpose_of_its_candidate_on_record() {
    let purposes = |fields| {
        let mut sim = started();
        sim.define(fields);
        let mut purposes = Vec::from_iter(after_each_cut(&sim, UPGRADE).iter().filter_map(|(sim, _)| purpose(sim)));
        purposes.dedup();
        purposes
    };
    assert_eq!(purposes("image: b"), [Purpose::Upgrade]);
    assert_eq!(purposes("image: flaky"), [Purpose::Upgrade, Purpose::WayBack]);
    assert_eq!(purposes(STEPS), [Purpose::CanaryStep, Purpose::Promotion]);
}

#[test]
fn a_canary_task_that_puts_an_upgrade_in_order_frees_the_domain_that_is_not_served() {
    let mut before = started();
    before.define(&format!("image: b, {MOVED}"));
    let mut served = BTreeSet::new();
    for (sim, _) in after_each_cut(&before, UPGRADE) {
        assert_eq!(reserved(&sim), ["a.test", "b.test"]);
        for ticks in [0, 30] {
            let mut sim = sim.clone();
            (0..ticks).for_each(|_| sim.cluster.tick());
            sim.define("image: c, ports: [{port: 8080, outer: true}, {port: 9090}]");
            sim.cluster.checks_traffic = false;
            let outcome = sim.run("canary", &[]);
            assert!(outcome.message.contains("put in order first"), "{outcome:?}");
            let domains = sim.ledger.goal().unwrap().domains();
            assert_eq!(reserved(&sim), domains);
            served.extend(domains);
        }
    }
    // Some of those upgrades were undone, and others finished.
    assert_eq!(served.len(), 2);
}

#[test]
fn a_candidate_that_needs_no_write_is_put_in_order_before_a_canary_too() {
    let mut before = started();
    before.define("image: b");
    let (mut sim, _) = after_each_cut(&before, UPGRADE).pop().unwrap();
    // Its task was cancelled between two attempts, and so stored no findings.
    sim.ledger.domains.insert("dropped.test".into());
    (0..30).for_each(|_| sim.cluster.tick());
    sim.define("image: c");
    assert_eq!(sim.run("canary", &[]).state, State::Succeeded);
    assert_eq!(reserved(&sim), ["a.test"]);
}

#[test]
fn what_a_program_has_found_stays_found_if_the_next_fails() {
    let mut before = started();
    before.define("image: b");
    let (mut sim, _) = after_each_cut(&before, UPGRADE).pop().unwrap();
    sim.define("image: crash");
    let outcome = sim.run("canary", &[]);
    assert_eq!(outcome.code, Some(Code::CrashLoop));
    assert!(outcome.message.contains("put in order first"), "{outcome:?}");
    assert_eq!(purpose(&sim), None);
    assert!(sim.ledger.state.current.as_ref().unwrap().good);
    sim.assert_whole();
}

#[test]
fn a_dropped_domain_stays_reserved_until_it_is_known_that_the_change_stays() {
    let bad = "image: crash, http_rules: [{domain: b.test}]";
    let mut sim = started();
    sim.define(bad);
    assert_eq!(sim.run(UPGRADE, &[]).rolled_back_to, Some(1));
    assert!(!sim.ledger.freed_domains.contains("a.test"));
    assert_eq!(reserved(&sim), ["a.test"]);

    let mut sim = Sim::default();
    sim.define("image: hang, timeout_seconds: 9");
    sim.run("start", &[]);
    sim.define(bad);
    let outcome = sim.run(UPGRADE, &[]);
    assert!(outcome.message.contains("no good release to roll back to"), "{}", outcome.message);
    assert_eq!(reserved(&sim), ["b.test"]);
}

#[test]
fn a_promoted_upgrade_succeeds_whatever_is_defined_during_its_steps() {
    let later_definitions = [
        "image: c",
        "image: c, env: [{name: A, from_secret: {name: missing, key: a}}]",
        "image: b, name: another",
        "image: b, http_rules: [{domain: a.test, certificate: missing}]",
    ];
    for later in later_definitions {
        let mut sim = started();
        sim.define(&format!("{STEPS}, replicas: 3"));
        sim.redefinition = Some(later);
        let outcome = sim.run(UPGRADE, &[]);
        assert_eq!(outcome.state, State::Succeeded, "{later}: {}", outcome.message);
        assert_eq!(sim.ledger.state.release().unwrap().replicas, 3);
        assert_eq!(&*sim.ledger.state.release().unwrap().pod_spec().unwrap().main.image, "b");
        sim.assert_whole();
    }
}

#[test]
fn a_handler_composes_its_release_once_however_many_facts_it_asks_for() {
    let defined = |image| {
        let file = format!(
            "services: [{{id: web, image: {image}, replicas: 2, ports: [{{port: 80, outer: true}}],
                          http_rules: [{{domain: a.test}}], release_command: [a]}}]"
        );
        Snapshot::of(definitions(&file).remove(0), ServiceState::default())
    };
    let task = Task::from_stored("start", json!({"service_id": "web"})).unwrap();
    let (view, settings, drafts) = (&View::default(), &render_settings(), &Drafts::default());
    let mut facts = Facts { pod_dns: Some(None), ..Facts::default() };
    // Only the first call has this definition, so any later one that composed anew would have the other image.
    let mut service = defined("first");
    let mut needs = 0;
    let decision = loop {
        let now = Default::default();
        let input = Input {
            task_id: "t",
            is_member: false,
            seat: None,
            is_dry_run: false,
            queued_for: None,
            suspension: None,
            carryover: None,
            service: &service,
            view,
            settings,
            now,
            facts: &facts,
            drafts,
        };
        match handlers::ask(&task, &input) {
            Answer::Decided(decision) => break decision,
            Answer::Needs(need) => Sim::default().meet(need, &mut facts),
            other => panic!("{other:?}"),
        }
        needs += 1;
        service = defined("second");
    };
    assert!(needs >= 4, "only {needs} facts were asked for");
    assert_eq!(&*decision.release().unwrap().pod_spec().unwrap().main.image, "first");
}

#[test]
fn a_step_whose_pods_find_too_little_room_takes_the_weight_that_they_can_serve() {
    let mut sim = started();
    sim.cluster.most_pods = Some(4);
    sim.define("image: b, canary: [{weight: 10, seconds: 1}, {weight: 70, seconds: 1}, {weight: 100, seconds: 1}]");
    let outcome = sim.run("rolling_upgrade", &[]);
    assert!(outcome.message.contains("the canary had weight 55 in place of 70"), "{}", outcome.message);
    assert!(outcome.state.is_good());
    let canaries = sim.ledger.releases.iter().filter_map(|recorded| recorded.release.canary.as_ref());
    assert_eq!(Vec::from_iter(canaries.map(|canary| canary.weight)), [10, 70, 55, 100]);
    sim.assert_whole();
}

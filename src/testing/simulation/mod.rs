//! Runs every controller's programs through `advance`, against a model of the cluster and the
//! ledger, and disturbs them at every effect.

mod apps;
mod cluster;
mod cohort;
mod faults;
mod jobs;
mod ledger;
mod object;
mod scenarios;
mod seams;
mod stragglers;
mod worker;

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

use proptest::prelude::*;

use self::{
    faults::Fault,
    scenarios::{SCENARIOS, Scenario},
    worker::Sim,
};
use super::seeded;
use crate::{
    model::outcome::{Code, Outcome, State},
    rollout::Step,
};

/// A scenario before its task, and after an undisturbed run of it.
struct Calm {
    before: Sim,
    after: Sim,
    outcome: Outcome,
}

static CALM: LazyLock<HashMap<&str, Calm>> = LazyLock::new(|| {
    let calm = |scenario: &Scenario| {
        let before = scenario.prepare();
        let mut after = before.clone();
        let outcome = after.run(scenario.task, &[]);
        (scenario.name, Calm { before, after, outcome })
    };
    SCENARIOS.iter().map(calm).collect()
});

fn before(scenario: &Scenario) -> Sim {
    CALM[scenario.name].before.clone()
}

fn undisturbed(scenario: &Scenario) -> (Sim, Outcome) {
    let calm = &CALM[scenario.name];
    (calm.after.clone(), calm.outcome.clone())
}

/// Runs a scenario's task with these faults, each at the effect of that number.
fn run(scenario: &Scenario, faults: &[(usize, Fault)]) -> (Sim, Outcome) {
    let mut sim = before(scenario);
    let outcome = sim.run(scenario.task, faults);
    (sim, outcome)
}

/// Calls `check` after a run with that fault at each of each scenario's effects that it can strike.
fn at_every_effect(fault: Fault, check: impl Fn(&Scenario, Sim, Outcome)) {
    for scenario in SCENARIOS {
        let (calm, _) = undisturbed(scenario);
        for (effect, _) in calm.effects.iter().enumerate().filter(|(_, kind)| fault.can_strike(**kind)) {
            println!("{}: {fault:?} at effect {effect}", scenario.name);
            let (sim, outcome) = run(scenario, &[(effect, fault)]);
            check(scenario, sim, outcome);
        }
    }
}

fn assert_as_if_undisturbed(scenario: &Scenario, mut sim: Sim, outcome: &Outcome) {
    let (mut calm, calm_outcome) = undisturbed(scenario);
    assert_eq!((outcome.state, outcome.code), (calm_outcome.state, calm_outcome.code));
    assert_eq!(outcome.rolled_back_to, calm_outcome.rolled_back_to);
    assert_eq!(sim.cluster.settled(), calm.cluster.settled());
    assert_eq!(sim.ledger.history(), calm.ledger.history());
    assert_eq!((sim.ledger.candidate, &sim.ledger.domains), (calm.ledger.candidate, &calm.ledger.domains));
    assert_eq!(sim.cluster.executions, calm.cluster.executions);
    assert!(!sim.left_a_job);
}

#[test]
fn each_scenario_ends_as_expected_and_together_they_take_every_step() {
    let mut taken = BTreeSet::new();
    for scenario in SCENARIOS {
        let (sim, outcome) = undisturbed(scenario);
        assert_eq!(outcome.state, scenario.expected, "{}: {}", scenario.name, outcome.message);
        taken.extend(sim.steps_taken);
    }
    assert_eq!(taken, <Step as strum::VariantNames>::VARIANTS.iter().copied().collect());
}

#[test]
fn a_release_command_runs_once_for_a_new_pod_and_for_nothing_else() {
    let mut sim = Sim::default();
    let mut executions = |task, fields: &str| {
        sim.define(&format!("release_command: [migrate], {fields}"));
        assert!(sim.run(task, &[]).state.is_good(), "{task}");
        std::mem::take(&mut sim.cluster.executions)
    };
    assert_eq!(executions("start", ""), 1);
    for task in ["rolling_upgrade", "restart", "horizontal_scaling", "converge", "stop", "start"] {
        assert_eq!(executions(task, "replicas: 3"), 0, "{task}");
    }
    assert_eq!(executions("rolling_upgrade", "strategy: recreate, min_ready_seconds: 1"), 0);
    assert_eq!(executions("rolling_upgrade", "image: b"), 1);
    assert_eq!(executions("rolling_upgrade", "image: b, env: [{name: A}]"), 1);
    assert_eq!(executions("vertical_scaling", "image: b, env: [{name: A}], memory: 64"), 0);
    assert_eq!(executions("rolling_upgrade", "volumes: [{name: data, path: /data, size: 1Gi}]"), 1);
    assert_eq!(executions("rolling_upgrade", "volumes: [{name: data, path: /data, size: 2Gi}]"), 0);
}

#[test]
fn a_broken_release_whose_task_was_cut_is_never_made_good() {
    for scenario in SCENARIOS.iter().filter(|it| matches!(it.name, "bad answers" | "check that fails")) {
        let (calm, _) = undisturbed(scenario);
        for (effect, _) in calm.effects.iter().enumerate().filter(|(_, kind)| Fault::Cut.can_strike(**kind)) {
            let (mut sim, _) = run(scenario, &[(effect, Fault::Cut)]);
            for _ in 0..30 {
                sim.cluster.tick();
            }
            sim.run("converge", &[]);
            let history = sim.ledger.history();
            assert!(!history[1].1 && history.last() == history.first(), "{} at effect {effect}", scenario.name);
        }
    }
}

#[test]
fn a_stop_leaves_no_unproven_candidate_as_the_release_to_start() {
    for scenario in SCENARIOS.iter().filter(|it| it.name == "upgrade that crashes" || it.task == "promote") {
        let (calm, _) = undisturbed(scenario);
        for (effect, _) in calm.effects.iter().enumerate().filter(|(_, kind)| Fault::Cut.can_strike(**kind)) {
            let (mut sim, _) = run(scenario, &[(effect, Fault::Cut)]);
            sim.cluster.checks_traffic = false;
            assert!(sim.run("stop", &[]).state.is_good());
            let history = sim.ledger.history();
            assert!(matches!(history.last(), Some((_, true))), "{} at effect {effect}", scenario.name);
        }
    }
}

#[test]
fn a_rollback_leads_a_port_that_has_moved_back_to_the_earlier_pods() {
    let has_moved = |it: &&Scenario| it.name.contains("port move") && it.expected == State::Succeeded;
    for scenario in SCENARIOS.iter().filter(has_moved) {
        println!("{}", scenario.name);
        let (mut sim, _) = undisturbed(scenario);
        assert_eq!(sim.run("rollback", &[]).state, State::Succeeded);
        sim.assert_whole();
        let release = sim.ledger.read().current.unwrap().release;
        assert!(release.network.open_ports().all(|port| release.listens_on(port)));
    }
}

#[test]
fn any_effect_can_be_repeated() {
    at_every_effect(Fault::Repeat, |scenario, sim, outcome| assert_as_if_undisturbed(scenario, sim, &outcome));
}

#[test]
fn the_worker_can_die_at_any_effect() {
    for writes_first in 0..6 {
        at_every_effect(Fault::Die { writes_first }, |scenario, sim, outcome| {
            assert_as_if_undisturbed(scenario, sim, &outcome);
        });
    }
}

#[test]
fn a_refused_write_fails_the_task_and_a_change_is_then_undone() {
    at_every_effect(Fault::Refuse, |scenario, mut sim, outcome| {
        assert!(!outcome.state.is_good());
        let has_proven_pods = ["its canary was promoted", "upgraded ("].iter().any(|it| outcome.message.contains(it));
        if outcome.rolled_back_to.is_some() && has_proven_pods {
            // What an upgrade does after its pods have proven themselves goes back only as far as those.
            sim.assert_whole();
        } else if outcome.rolled_back_to.is_some() {
            let mut expected = before(scenario);
            if !sim.has_canary() {
                expected.run("abort", &[]);
            }
            assert_eq!(sim.cluster.settled().without_claims(), expected.cluster.settled().without_claims());
        } else if outcome.message.contains("was removed") {
            assert!(sim.cluster.settled().is_closed());
        } else {
            // Only these have no way back: a removal, a way back, and what follows once the pods are good.
            assert!(sim.had_no_way_back);
            assert!(outcome.code == Some(Code::ClusterRefused) || outcome.message.contains("did not finish"));
        }
    });
}

#[test]
fn after_a_cut_at_any_wait_a_small_task_leaves_good_pods_of_one_release() {
    at_every_effect(Fault::Cut, |scenario, sim, outcome| {
        assert!(outcome.state == State::Cancelled || outcome.message.contains("going back did not finish"));
        if !sim.is_open() || !scenario.starts_good() {
            return;
        }
        for task in ["horizontal_scaling", "vertical_scaling"] {
            // The next task comes at once, or when Kubernetes has got as far as it can.
            for ticks in [0, 9] {
                let mut sim = sim.clone();
                for _ in 0..ticks {
                    sim.cluster.tick();
                }
                sim.define("memory: 99");
                let outcome = sim.run(task, &[]);
                // A task that takes over pods which are still settling may see them die, or find them broken.
                let is_broken = matches!(outcome.code, Some(Code::BadAnswers | Code::CheckFailed));
                let has_gone_back =
                    (is_broken || outcome.message.contains("did not stay up")) && outcome.rolled_back_to.is_some();
                assert!(outcome.state.is_good() || has_gone_back, "{task} after {ticks} ticks: {}", outcome.message);
                sim.assert_whole();
            }
        }
    });
}

fn faults() -> impl Strategy<Value = Vec<(usize, Fault)>> {
    let fault = prop_oneof![Just(Fault::Repeat), (0..4_usize).prop_map(|writes_first| Fault::Die { writes_first })];
    prop::collection::vec((0..60_usize, fault), 0..8)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn no_mix_of_deaths_and_repeats_changes_the_result(scenario in 0..SCENARIOS.len(), faults in faults()) {
        let (sim, outcome) = run(&SCENARIOS[scenario], &faults);
        assert_as_if_undisturbed(&SCENARIOS[scenario], sim, &outcome);
    }

    #[test]
    fn whatever_befalls_a_task_the_next_upgrade_puts_the_service_right(
        scenario in 0..SCENARIOS.len(),
        mut faults in faults(),
        (effect, is_cut) in (0..30_usize, any::<bool>()),
    ) {
        faults.push((effect, if is_cut { Fault::Cut } else { Fault::Refuse }));
        let scenario = &SCENARIOS[scenario];
        let (mut sim, _) = run(scenario, &faults);
        sim.define(scenario.healthy_fields());
        sim.cluster.checks_traffic = false;
        let outcome = sim.run("rolling_upgrade", &[]);
        prop_assert!(outcome.state.is_good(), "{}", outcome.message);
        sim.assert_whole();
    }
}

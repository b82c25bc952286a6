//! Releases an app, and disturbs each member at each of its effects. Every member has a cluster to itself, and they
//! take turns, one program or one commit at a time.

use super::{
    cohort::Place,
    faults::{EffectKind, Fault},
    worker::Sim,
};
use crate::model::{
    cohort::{Awaited, Cohort, Member, Milestone},
    outcome::{Code, Outcome, State},
    task::Task,
};

struct Scenario {
    name: &'static str,
    /// Each member's fields before, if it has been started, its fields for the release, and its dependencies.
    members: &'static [(Option<&'static str>, &'static str, &'static [&'static str])],
    is_kept: bool,
}

const MIGRATING: &str = "image: b, release_command: [a], replicas: 3, http_rules: [{domain: b.test}]";
const STEPS: &str = "image: b, replicas: 3, canary: [{weight: 50, seconds: 2}]";
const CRASHING: &str = "image: crash";
const SCHEDULED: &str = "kind: job, replicas: 1, ports: [], http_rules: [], schedule: '@daily'";
const RESCHEDULED: &str = "kind: job, replicas: 1, ports: [], http_rules: [], schedule: '@hourly', image: b";
const OPEN: Option<&str> = Some("");

const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "one migration",
        members: &[(OPEN, MIGRATING, &[]), (OPEN, MIGRATING, &[]), (Some(SCHEDULED), RESCHEDULED, &["0"])],
        is_kept: true,
    },
    Scenario {
        name: "a member that settles, and one that crashes",
        members: &[(OPEN, MIGRATING, &[]), (OPEN, "image: flaky", &["0"]), (OPEN, "image: b", &["0", "1"])],
        is_kept: false,
    },
    Scenario {
        name: "a migration that fails after a new member has started for it",
        members: &[(None, "", &[]), (OPEN, "image: b, release_command: ['false']", &["0"])],
        is_kept: false,
    },
    Scenario {
        name: "canaries",
        members: &[(OPEN, "image: b, check_command: [a]", &[]), (OPEN, STEPS, &["0"]), (OPEN, STEPS, &[])],
        is_kept: true,
    },
    Scenario { name: "a promoted canary", members: &[(OPEN, CRASHING, &[]), (OPEN, STEPS, &[])], is_kept: false },
    Scenario {
        name: "a port move",
        members: &[(OPEN, "image: b, ports: [{port: 9090, outer: true}]", &[]), (OPEN, CRASHING, &["0"])],
        is_kept: false,
    },
];

#[derive(Clone)]
struct App {
    sims: Vec<Sim>,
    cohort: Cohort,
}

impl Scenario {
    fn prepare(&self) -> App {
        let mut app = App { sims: Vec::new(), cohort: Cohort { good_release: Some(1), ..Cohort::example() } };
        for (at, (before, fields, after)) in self.members.iter().enumerate() {
            let mut sim = Sim::default();
            if let Some(fields) = before {
                sim.define(fields);
                assert_eq!(sim.run("start", &[]).state, State::Succeeded);
                sim.cluster.checks_traffic = *fields != SCHEDULED;
            }
            sim.define(fields);
            app.sims.push(sim);
            let after = after.iter().map(ToString::to_string).collect();
            app.cohort.members.push(Member {
                task_id: at.to_string(),
                service_id: at.to_string(),
                after,
                ..Member::default()
            });
        }
        app
    }
}

/// An app's release that is under way.
#[derive(Clone)]
struct Releasing {
    app: App,
    tasks: Vec<Task>,
    outcomes: Vec<Option<Outcome>>,
    waits: Vec<Option<Awaited>>,
}

/// It strikes the member of that number, at the effect of that number.
type Strike = (usize, (usize, Fault));

impl Releasing {
    fn of(mut app: App) -> Self {
        let tasks = Vec::from_iter(app.sims.iter_mut().map(|sim| sim.begin("rolling_upgrade")));
        Self { app, outcomes: vec![None; tasks.len()], waits: vec![None; tasks.len()], tasks }
    }

    fn is_over(&self) -> bool {
        !self.outcomes.contains(&None)
    }

    /// Gives each member one turn.
    fn go_on(&mut self, strike: Option<Strike>) {
        let mut has_moved = false;
        for (own, sim) in self.app.sims.iter_mut().enumerate() {
            let mut place = Place { cohort: &mut self.app.cohort, own, awaited: &mut self.waits[own] };
            if self.outcomes[own].is_none() && !place.is_waiting() {
                let faults = Vec::from_iter(strike.filter(|(member, _)| *member == own).map(|(_, fault)| fault));
                self.outcomes[own] = sim.go_on(&self.tasks[own], &faults, Some(&mut place));
                has_moved = true;
            }
        }
        assert!(has_moved, "the members wait for each other: {:?}", self.waits);
        self.app.assert_phases_are_in_order();
    }

    fn finish(mut self, strike: Option<Strike>) -> (App, Vec<Outcome>) {
        while !self.is_over() {
            self.go_on(strike);
        }
        (self.app, self.outcomes.into_iter().flatten().collect())
    }
}

impl App {
    fn assert_phases_are_in_order(&self) {
        let cohort = &self.cohort;
        let members = || cohort.members.iter().zip(&self.sims);
        let is_migrated = cohort.runners().all(|runner| runner.reached >= Milestone::Migrated);
        let is_checked = cohort.wait_for_all(Milestone::Checked).is_none();
        for (member, sim) in members().filter(|(member, _)| !member.plan.is_down) {
            let has_changed = sim.ledger.releases.len() > 1;
            assert!(is_checked || sim.cluster.executions == 0);
            assert!(!has_changed || (is_checked && is_migrated));
            assert!(!has_changed || member.plan.has_canary_steps || cohort.wait_before_promotion().is_none());
        }
    }

    /// Each member's objects and pods, once Kubernetes has got as far as it can.
    fn assert_is_like(&mut self, other: &App) {
        for (sim, mut other) in self.sims.iter_mut().zip(other.sims.clone()) {
            assert_eq!(sim.cluster.settled().without_claims(), other.cluster.settled().without_claims());
            assert_eq!((sim.is_open(), sim.ledger.candidate), (other.is_open(), None));
            assert_eq!(sim.ledger.domains, other.ledger.domains);
        }
    }

    fn executions(&self) -> Vec<usize> {
        self.sims.iter().map(|sim| sim.cluster.executions).collect()
    }
}

/// Calls `check` with the app before, after an undisturbed release, and after one with that fault at each effect.
fn at_every_effect(faults: &[Fault], check: impl Fn(&App, (&App, &[Outcome]), (App, &[Outcome]))) {
    for scenario in SCENARIOS {
        let before = scenario.prepare();
        let (calm, calm_outcomes) = Releasing::of(before.clone()).finish(None);
        // A disturbed release branches off at the round of its fault, which spares it all the rounds before.
        let mut round = Releasing::of(before.clone());
        while !round.is_over() {
            let beginning = round.clone();
            round.go_on(None);
            for (member, sim) in round.app.sims.iter().enumerate() {
                let effects = beginning.app.sims[member].effects.len()..sim.effects.len();
                for effect in effects.filter(|effect| !is_midway_in_a_wait(&sim.effects, *effect)) {
                    for &fault in faults.iter().filter(|fault| fault.can_strike(sim.effects[effect])) {
                        println!("{}: {fault:?} at effect {effect} of member {member}", scenario.name);
                        let (app, outcomes) = beginning.clone().finish(Some((member, (effect, fault))));
                        check(&before, (&calm, &calm_outcomes), (app, &outcomes));
                    }
                }
            }
        }
    }
}

/// A long wait is disturbed as it begins, and as it ends.
fn is_midway_in_a_wait(effects: &[EffectKind], effect: usize) -> bool {
    effect > 0 && (effect - 1..=effect + 1).all(|at| matches!(effects.get(at), Some(EffectKind::Wait)))
}

#[test]
fn all_members_are_kept_or_all_go_back() {
    for scenario in SCENARIOS {
        let before = scenario.prepare();
        let (mut app, outcomes) = Releasing::of(before.clone()).finish(None);
        let with_the_app = outcomes.iter().filter(|outcome| outcome.code == Some(Code::AppRolledBack)).count();
        if scenario.is_kept {
            assert!(outcomes.iter().all(|outcome| outcome.state == State::Succeeded), "{outcomes:#?}");
            app.sims.iter_mut().filter(|sim| sim.cluster.checks_traffic).for_each(Sim::assert_whole);
        } else {
            assert_eq!(with_the_app, outcomes.len() - 1, "{outcomes:#?}");
            app.assert_is_like(&before);
        }
    }
    let (app, _) = Releasing::of(SCENARIOS[0].prepare()).finish(None);
    assert_eq!(app.executions(), [1, 0, 0]);
}

#[test]
fn any_members_worker_can_die_at_any_effect() {
    let faults = [Fault::Die { writes_first: 0 }, Fault::Die { writes_first: 1 }];
    at_every_effect(&faults, |_, (calm, calm_outcomes), (mut app, outcomes)| {
        let ends = |outcomes: &[Outcome]| Vec::from_iter(outcomes.iter().map(|it| (it.state, it.code)));
        assert_eq!(ends(outcomes), ends(calm_outcomes));
        assert_eq!(app.executions(), calm.executions());
        app.assert_is_like(calm);
    });
}

#[test]
fn a_cut_or_a_refusal_at_any_step_of_any_member_takes_all_back_or_says_that_it_could_not() {
    at_every_effect(&[Fault::Cut, Fault::Refuse], |before, _, (mut app, outcomes)| {
        assert!(outcomes.iter().all(|outcome| !outcome.state.is_good()), "{outcomes:#?}");
        if !outcomes.iter().any(|outcome| outcome.message.contains("going back did not finish")) {
            app.assert_is_like(before);
        }
    });
}

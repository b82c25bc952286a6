//! The ledger in miniature: what outlives a worker, for one service.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    controller::Commit,
    db::runs::Preparation,
    model::release::{Numbered, ServiceState},
    rollout::{Findings, Goal, Program},
    testing::render_settings,
};

#[derive(Clone, Default)]
pub struct Ledger {
    pub state: ServiceState,
    pub releases: Vec<Numbered>,
    pub stable: Option<i32>,
    pub preparation: Preparation,
    pub stored_program: Option<Value>,
    pub waited: Duration,
}

impl Ledger {
    /// Each release's revision and whether it is good, and the stable one if there is a candidate.
    pub fn history(&self) -> (Vec<(Option<&str>, bool)>, Option<i32>) {
        (self.releases.iter().map(|it| (it.release.revision(), it.good)).collect(), self.stable)
    }

    pub fn release(&self, number: i32) -> Option<Numbered> {
        self.releases.iter().find(|release| release.number == number).cloned()
    }

    pub fn goal(&self) -> Option<Goal> {
        self.state.current.clone().map(|latest| Goal::recorded(latest, self.state.open, &render_settings()))
    }

    pub fn commit(&mut self, program: Program, commit: Commit) -> Program {
        match commit {
            Commit::Nothing | Commit::Postponed(_) | Commit::Home(_) => return program,
            Commit::Forget => {
                self.state = ServiceState::default();
                self.releases.clear();
                self.stable = None;
            }
            Commit::State(goal, record) => {
                if record.latest_is_ready {
                    self.mark_good(self.releases.len() as i32);
                }
                self.stable = record.stable;
                self.state.open = goal.as_ref().is_some_and(|goal| goal.open);
                match goal {
                    Some(goal) if record.is_new => {
                        let good =
                            self.releases.iter().any(|it| it.good && it.release.revision() == goal.release.revision());
                        self.releases.push(Numbered {
                            number: self.releases.len() as i32 + 1,
                            good,
                            release: goal.release,
                        });
                        self.state.current = self.releases.last().cloned();
                    }
                    Some(_) => {}
                    None => self.state.current = None,
                }
            }
        }
        self.store(&program);
        program
    }

    /// The program's time to wait begins anew.
    pub fn store(&mut self, program: &Program) {
        self.waited = Duration::ZERO;
        self.stored_program = Some(json!(program));
    }

    fn mark_good(&mut self, number: i32) {
        for release in self.releases.iter_mut().chain(&mut self.state.current).filter(|it| it.number == number) {
            release.good = true;
        }
    }

    pub fn finish(&mut self, findings: Findings) {
        self.preparation.own_runs.clear();
        self.stored_program = None;
        if let Some(writes) = findings.writes {
            self.state.writes = writes;
        }
        if let Some(number) = findings.ready_release {
            self.mark_good(number);
        }
        if findings.is_stable {
            self.stable = None;
        }
    }
}

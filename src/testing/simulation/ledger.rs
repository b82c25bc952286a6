//! The ledger in miniature: what outlives a worker, for one service.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use crate::{
    controller::Commit,
    db::runs::Preparation,
    model::release::{Candidate, Numbered, ServiceState},
    rollout::{Carryover, Course, Findings, Goal, Program},
    testing::render_settings,
};

#[derive(Clone, Default)]
pub struct Ledger {
    pub state: ServiceState,
    pub releases: Vec<Numbered>,
    pub candidate: Option<Candidate<i32>>,
    /// The domains that no other tenant can have.
    pub domains: BTreeSet<String>,
    /// Those that have been free at some time after they were reserved.
    pub freed_domains: BTreeSet<String>,
    pub preparation: Preparation,
    pub decision: Option<Value>,
    pub waited: Duration,
}

impl Ledger {
    /// Each release's revision and whether it is good.
    pub fn history(&self) -> Vec<(Option<&str>, bool)> {
        self.releases.iter().map(|it| (it.release.revision(), it.good)).collect()
    }

    /// The state as a task reads it.
    pub fn read(&self) -> ServiceState {
        let whole = |it: Candidate<i32>| Candidate { purpose: it.purpose, stable: self.release(it.stable).unwrap() };
        ServiceState { candidate: self.candidate.map(whole), ..self.state.clone() }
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
                self.candidate = None;
            }
            Commit::State(goal, record) => {
                if record.latest_is_ready {
                    self.mark_good(self.releases.len() as i32);
                }
                self.candidate = record.candidate;
                self.state.resumes = record.resumes.unwrap_or(self.state.resumes);
                self.state.sound_paths = record.sound_paths;
                if let Some(withdrawn) = record.withdrawn {
                    self.state.withdrawn = withdrawn;
                }
                self.domains.extend(goal.iter().flat_map(|goal| goal.domains()));
                self.state.open = goal.as_ref().is_some_and(|goal| goal.open);
                if let Some(goal) = &goal {
                    self.state.namespace = Some(goal.release.identity.namespace.to_string());
                }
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
        self.decision = Some(json!(program));
    }

    fn mark_good(&mut self, number: i32) {
        for release in self.releases.iter_mut().chain(&mut self.state.current).filter(|it| it.number == number) {
            release.good = true;
        }
    }

    pub fn end_program(&mut self, program: &Program, findings: Findings, carryover: Option<Carryover>) {
        self.keep(findings);
        self.decision = carryover.map(|carryover| json!(carryover));
        if program.course != Course::Preparing {
            self.waited = Duration::ZERO;
        }
    }

    pub fn finish(&mut self, findings: Findings) {
        self.keep(findings);
        self.preparation.own_runs.clear();
        self.decision = None;
    }

    pub fn keep(&mut self, findings: Findings) {
        if let Some(withdrawn) = findings.withdrawn {
            self.state.withdrawn = withdrawn;
        }
        if let Some(served) = findings.domains.filter(|_| !self.state.awaits_resumption()) {
            self.freed_domains.extend(self.domains.extract_if(.., |domain| !served.contains(domain)));
        }
        if findings.names_are_free {
            self.domains.clear();
        }
        if let Some(writes) = findings.writes {
            self.state.writes = writes;
        }
        if let Some(number) = findings.ready_release {
            self.mark_good(number);
        }
        if findings.is_stable {
            self.candidate = None;
        }
    }
}

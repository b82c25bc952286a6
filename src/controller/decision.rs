//! What a task has decided, and what is recorded with that.

use super::Situation;
use crate::{
    model::{
        outcome::{Outcome, State},
        release::{CanaryEnd, Candidate, Numbered, Release, Withdrawn},
    },
    rollout::{Carryover, Findings, Goal, Next, Program},
    store::View,
};

/// What a task is going to do.
#[derive(Debug)]
pub enum Decision {
    Run(Box<Program>, Commit),
    /// It has nothing to write.
    End(Outcome, Findings),
}

/// What is recorded together with a program, before its first write.
#[derive(Debug)]
pub enum Commit {
    /// Nothing, not even the program: a later attempt decides anew.
    Nothing,
    /// Nothing yet. This is what the task would release now.
    Postponed(Box<Release>),
    /// Only where the service's objects are, because a Job is to be made there, of this release.
    Home(Box<Release>),
    /// The service's new state. Without a goal it has no release.
    State(Option<Box<Goal>>, Record),
    /// The releases of the service, or of the tenant's services, are forgotten.
    Forget,
}

/// How a goal enters its service's history.
#[derive(Debug, Default)]
pub struct Record {
    /// It differs from the latest release.
    pub is_new: bool,
    /// The release whose pod it brings back.
    pub restores: Option<i32>,
    /// With this, the goal is only a candidate until a program has seen it through.
    pub candidate: Option<Candidate<i32>>,
    /// What that candidate is measured against, if a later task has to judge it.
    pub sound_paths: Vec<String>,
    /// The release that is being left has its pods ready.
    pub latest_is_ready: bool,
    /// What counts as rolled back from now on, if that changes.
    pub withdrawn: Option<Vec<Withdrawn>>,
    /// What it makes of the service's last canary.
    pub canary_end: Option<CanaryEnd>,
    /// Whether the end of a suspension is to open the service, if that changes.
    pub resumes: Option<bool>,
}

impl Decision {
    pub fn run(program: Program, commit: Commit) -> Self {
        Self::Run(Box::new(program), commit)
    }

    /// Makes this the continuation of the task's earlier programs, whose work the outcome also mentions.
    pub fn after(self, earlier: &Carryover, view: &View) -> Self {
        match self {
            // The outcome of a member's own work is whole already.
            _ if matches!(earlier.next, Next::Conclusion(_)) => self,
            Self::Run(mut program, commit) => {
                for (own, before) in [(&mut program.notes, &earlier.notes), (&mut program.facts, &earlier.facts)] {
                    own.retain(|entry| !before.contains(entry));
                    own.splice(0..0, before.clone());
                }
                program.stragglers.clone_from(&earlier.stragglers);
                if let (Next::Sequel(sequel), true) = (&earlier.next, program.waits_for_others()) {
                    program.sequel = Some(sequel.clone());
                }
                Self::Run(program, commit)
            }
            Self::End(mut outcome, findings) => {
                if outcome.state == State::Skipped {
                    outcome.state = State::Succeeded;
                }
                Self::End(
                    earlier.stragglers.qualify(outcome.and(&earlier.facts).noting(&earlier.notes), view),
                    findings,
                )
            }
        }
    }

    /// Has any outcome tell of something that has happened before this decision.
    pub fn following(self, fact: String) -> Self {
        match self {
            Self::Run(mut program, commit) => {
                program.facts.insert(0, fact);
                Self::Run(program, commit)
            }
            Self::End(outcome, findings) => Self::End(outcome.and([fact]), findings),
        }
    }

    /// For a task whose work was done before this decision: if nothing is left to change, it ends with `success`.
    pub fn or_else_succeeding(self, success: Outcome) -> Self {
        match self {
            Self::End(outcome, findings) if outcome.state == State::Skipped => {
                Self::End(Outcome { release: outcome.release, ..success }, findings)
            }
            other => other,
        }
    }

    /// For a canary that makes way for the definition, which is no rollback.
    pub fn withdrawing_nothing(mut self) -> Self {
        if let Self::Run(_, Commit::State(_, record)) = &mut self {
            record.withdrawn = None;
        }
        self
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::End(outcome, _) if !outcome.state.is_good())
    }

    /// Whether it leaves the service open, or runs a Job.
    pub fn makes_pods(&self) -> bool {
        match self {
            Self::Run(_, Commit::Postponed(_) | Commit::Home(_)) => true,
            Self::Run(_, Commit::State(Some(goal), _)) => goal.open,
            _ => false,
        }
    }

    /// What the task would release.
    pub fn release(&self) -> Option<&Release> {
        match self {
            Self::Run(_, Commit::Postponed(release) | Commit::Home(release)) => Some(release),
            Self::Run(_, Commit::State(Some(goal), _)) => Some(&goal.release),
            _ => None,
        }
    }
}

impl Situation<'_> {
    /// For a program that goes on towards the latest release.
    pub fn keeping_its_record(&self, program: Program, latest: &Numbered) -> Decision {
        let state = self.state;
        let candidate = state.candidate.as_ref().map(|it| Candidate { purpose: it.purpose, stable: it.stable.number });
        let record = Record { candidate, sound_paths: state.sound_paths.clone(), ..Record::default() };
        let goal = Goal::recorded(latest.clone(), state.open, self.settings);
        Decision::run(program, Commit::State(Some(Box::new(goal)), record))
    }
}

impl From<Outcome> for Decision {
    fn from(outcome: Outcome) -> Self {
        Self::End(outcome, Findings::default())
    }
}

//! What a task has decided, and what is recorded with that.

use crate::{
    model::{
        outcome::{Outcome, State},
        release::Release,
    },
    rollout::{Course, Findings, Goal, Program, Sequel, Step},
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
    /// The release that stays stable until the goal is seen up.
    pub stable: Option<i32>,
    /// The release that is being left has its pods ready.
    pub latest_is_ready: bool,
}

impl Decision {
    pub fn run(program: Program, commit: Commit) -> Self {
        Self::Run(Box::new(program), commit)
    }

    /// Makes this only a part of the task's work.
    pub fn followed_by(self, sequel: Sequel) -> Self {
        match self {
            Self::Run(program, commit) => Self::run(program.followed_by(sequel), commit),
            end => end,
        }
    }

    /// Makes the outcome also mention what the task's earlier program has done.
    pub fn after(self, earlier: &Program) -> Self {
        let mut notes = earlier.notes.clone();
        if let (Some(Sequel::OwnChange | Sequel::RestOfUpgrade), Course::Forward { success, .. }) =
            (&earlier.sequel, &earlier.course)
        {
            notes.push(success.message.clone());
        }
        match self {
            Self::Run(mut program, commit) => {
                program.notes.retain(|note| !notes.contains(note));
                program.notes.splice(0..0, notes);
                Self::Run(program, commit)
            }
            Self::End(mut outcome, mut findings) => {
                if outcome.state == State::Skipped {
                    outcome.state = State::Succeeded;
                }
                findings.is_stable |= earlier.steps.contains(&Step::MarkStable);
                notes.retain(|note| !outcome.message.contains(note));
                Self::End(outcome.noting(notes), findings)
            }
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

impl From<Outcome> for Decision {
    fn from(outcome: Outcome) -> Self {
        Self::End(outcome, Findings::default())
    }
}

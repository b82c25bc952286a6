//! What [`advance`](super::advance) asks of the executor, and what the executor answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Action, Carryover, Findings, Pending, Read, StartedJob, Survey, Warning};
use crate::{
    model::{
        answers::Answer,
        kind::{Key, LogSource},
        outcome::Outcome,
    },
    store::{Object, Owner},
};

#[derive(Debug)]
pub enum Effect {
    /// The cursor has moved, so advance again.
    Proceed,
    /// Make these writes in their order, and report [`Report::Done`] or [`Report::Failed`].
    Write(Vec<Action>),
    Read(Read),
    Wait(Box<Wait>),
    /// Report [`Report::Done`] after this long.
    Sleep(Duration),
    /// Ask the cluster until it is so, and report [`Report::Done`] or [`Report::Failed`].
    Poll(Polled),
    /// Store the program with this cursor, and report [`Report::Done`].
    Checkpoint(usize),
    /// Make runnable the members that wait only for this task, and report [`Report::Done`].
    LetDependantsGo,
    /// Report this as [`Report::Failed`], with the end of that log.
    Fail {
        outcome: Outcome,
        log: Option<LogSource>,
    },
    Job(JobEffect),
    /// The program is over, and the task is not. Commit these two together, and then ask the handler again.
    DecideAgain(Findings, Option<Carryover>),
    End(Outcome),
}

/// What other controllers make, and the store doesn't have.
#[derive(Debug)]
pub enum Polled {
    /// These Services have their endpoints.
    Endpoints(Vec<Key>),
    /// cert-manager has a Certificate for each of these Secrets.
    Certificates(Vec<Key>),
}

/// What is stored or read of the program's Job.
#[derive(Debug)]
pub enum JobEffect {
    /// Store the program with this, and the next cursor. Report [`Report::Done`].
    RecordStart(StartedJob),
    /// Store the program with the uid of the Job's only pod. Report [`Report::Done`].
    RecordPod(String),
    /// Pass on what this pod has printed since, and report [`Report::Output`].
    PassOnOutput(Key),
    /// Find out how the Job has ended, unless it is cut short for this reason. Store the program with that outcome,
    /// and the next cursor. Report [`Report::Done`].
    RecordEnd(Option<Outcome>),
}

#[derive(Debug)]
pub enum Report {
    Done,
    Failed(Outcome),
    Warning(Option<Warning>),
    Dependencies(Vec<String>),
    Output {
        is_news: bool,
    },
    Answers(Vec<Answer>),
    Survey(Survey),
    Objects(Vec<Arc<Object>>),
    /// The namespaces that must stay, each with the reason.
    Occupied(BTreeMap<String, String>),
    Namespaces(Vec<String>),
}

#[derive(Debug)]
pub struct Wait {
    pub pending: Pending,
    /// A change to this service's objects may end the wait.
    pub on: Option<Owner>,
    /// Until then, only such a change or an interruption makes a difference.
    pub look_again_in: Duration,
    /// `None` for a wait that has no deadline.
    pub gives_up_in: Option<Duration>,
    pub needs_slot: bool,
}

//! Old pods that a task has stopped waiting for.
//!
//! A pod on a dead node can linger for hours. It gets no requests, and says nothing against the release, so the task
//! goes on. But no task succeeds while one is still there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Pending, leaving};
use crate::{
    model::outcome::{Code, Outcome, State},
    store::View,
};

/// Their uids. They are stored at each checkpoint, and pass from one program of a task to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stragglers(BTreeSet<String>);

impl Stragglers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn give_up_on(&mut self, wait: Pending) {
        self.0.extend(wait.leaving);
    }

    /// What a task's outcome comes to, given those that the view still has.
    pub fn qualify(&self, outcome: Outcome, view: &View) -> Outcome {
        let left = Vec::from_iter(view.iter().map(|object| &**object).filter(|object| self.0.contains(&object.uid)));
        if left.is_empty() {
            return outcome;
        }
        let complaint = format!("gave up waiting for these to go: {}", leaving::describe(left));
        if !outcome.state.is_good() {
            return outcome.and([complaint]);
        }
        let message = format!("{complaint}; the change is in force: {}", outcome.message);
        Outcome { state: State::TimedOut, code: Some(Code::StillTerminating), message, ..outcome }
    }
}

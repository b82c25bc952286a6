//! The reason for a wait.

use std::time::Duration;

use super::{Inquiry, Read};
use crate::{
    model::{
        kind::LogSource,
        outcome::{Code, Outcome},
    },
    store::Object,
};

/// Why a wait goes on. It is the progress text, and the outcome if the wait ends badly.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub code: Code,
    pub message: String,
    /// The same without the names of pods and nodes. It is the progress text until the wait has stalled.
    pub brief: Option<String>,
    /// How much is left to do, in pods or objects. Less than ever before is progress.
    pub left: usize,
    /// The uids of what it waits to see go, if the task can go on without that.
    pub leaving: Vec<String>,
    /// How long this may last before it is hopeless. `None` for what may heal at any time.
    pub patience: Option<Duration>,
    /// Something is under way that should end this trouble, which therefore gets the whole deadline.
    pub is_healing: bool,
    /// When the wait is over in any case.
    pub ends_at: Option<Duration>,
    /// What to read now and then, because it may say more than the store.
    pub read: Option<Read>,
    /// A crashed container's log, which a bad end quotes.
    pub log: Option<LogSource>,
    /// Every change passes through this, so it is reported only if it lasts.
    pub is_routine: bool,
}

impl Pending {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            brief: None,
            left: usize::MAX,
            leaving: Vec::new(),
            patience: None,
            is_healing: false,
            ends_at: None,
            read: None,
            log: None,
            is_routine: false,
        }
    }

    /// Puts these words before the reason.
    pub fn after(self, words: &str) -> Self {
        let brief = self.brief.map(|brief| format!("{words}: {brief}"));
        Self { message: format!("{words}: {}", self.message), brief, ..self }
    }

    /// As it is reported while all goes its usual way, to customers too.
    pub fn in_brief(mut self) -> Self {
        self.message = self.brief.take().unwrap_or(self.message);
        self
    }

    pub fn hopeless_after(self, seconds: u64) -> Self {
        Self { patience: Some(Duration::from_secs(seconds)), ..self }
    }

    pub fn is_crash(&self) -> bool {
        matches!(self.code, Code::CrashLoop | Code::OutOfMemory)
    }

    /// The outcome if the wait is still not over at its deadline.
    pub fn timed_out(&self, deadline: Duration) -> Outcome {
        Outcome::timed_out(self.code, format!("gave up after {} s: {}", deadline.as_secs(), self.message))
    }

    /// The object's events may say more.
    pub fn inspecting(self, object: &Object) -> Self {
        Self { read: Some(Read::Warning(Inquiry::about(object))), ..self }
    }
}

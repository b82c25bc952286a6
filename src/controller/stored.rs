//! Reads what a task has stored of its course.

use serde::Deserialize;
use serde_json::Value;

use super::format_1;
use crate::rollout::{Carryover, Course, Next, Program};

/// Where an attempt begins, if its task has decided before.
pub enum Stored {
    Program(Box<Program>),
    /// The task is between two programs.
    Carryover(Carryover),
    /// Version 0.1.0 has left it half run.
    Format1(Box<format_1::Decision>),
}

impl Stored {
    /// Whether the task's own work is over, so that all it may still do is go back.
    pub fn is_concluding(&self) -> bool {
        match self {
            Self::Program(program) => matches!(program.course, Course::Back { .. }),
            Self::Carryover(carryover) => matches!(carryover.next, Next::WayBack(_) | Next::Conclusion(_)),
            Self::Format1(_) => false,
        }
    }

    pub fn has_started_a_job(&self) -> bool {
        matches!(self, Self::Program(program) if program.job().is_some_and(|plan| plan.started.is_some()))
    }

    pub fn read(json: &Value) -> serde_json::Result<Self> {
        if json.get("steps").is_some() {
            Deserialize::deserialize(json).map(Self::Program)
        } else if json.get("next").is_some() {
            Deserialize::deserialize(json).map(Self::Carryover)
        } else {
            Deserialize::deserialize(json).map(Self::Format1)
        }
    }
}

//! The ways in which an attempt stops short of its program's end.

use std::time::Duration;

use crate::{
    db,
    leases::lease::Revoked,
    model::{
        cohort::Awaited,
        outcome::{Code, Outcome},
        text,
    },
};

/// Why an attempt stops short.
#[derive(Debug)]
pub enum Halt {
    End(Outcome),
    /// A passing error. It costs an attempt.
    Retry(String),
    /// Something that the worker needs is down. It costs none.
    Outage(String),
    /// Someone holds a lock that the task needs, and is named if known. It costs no attempt or slot.
    Locked(Option<String>),
    /// The task can't decide here and now, and goes back to the head of its line.
    Later {
        reason: String,
        delay: Duration,
    },
    /// It goes back to the head of its line, until those members of its cohort have come far enough.
    Awaits(Awaited),
    /// The worker is shutting down.
    HandOver,
    LeaseLost,
}

impl Halt {
    /// A task that goes back in line does so in the cluster that its tenant has by then.
    pub(super) fn misplaced() -> Self {
        Self::Later { reason: "it goes to the workers of its tenant's cluster".into(), delay: Duration::ZERO }
    }

    /// Whether the task will be out of reach of its interrupts for a while.
    pub(super) fn postpones(&self) -> bool {
        matches!(self, Self::Retry(_) | Self::Outage(_) | Self::Locked(_) | Self::Later { .. })
    }
}

impl From<Outcome> for Halt {
    fn from(outcome: Outcome) -> Self {
        Self::End(outcome)
    }
}

impl From<Revoked> for Halt {
    fn from(revoked: Revoked) -> Self {
        match revoked {
            Revoked::LeaseLost => Self::LeaseLost,
            Revoked::HandOver => Self::HandOver,
        }
    }
}

impl From<db::Error> for Halt {
    fn from(error: db::Error) -> Self {
        match error {
            db::Error::Locked(holder) => Self::Locked(holder),
            _ if error.is_outage() => Self::Outage(error.to_string()),
            _ if error.is_domain_taken() => Outcome::failed(Code::DomainTaken, error.to_string()).into(),
            _ if error.is_namespace_taken() => Outcome::failed(Code::NotOurs, error.to_string()).into(),
            _ if error.is_tenant_elsewhere() => Self::misplaced(),
            _ => Self::Retry(error.to_string()),
        }
    }
}

pub type Result<T = ()> = std::result::Result<T, Halt>;

pub fn exhausted(attempts: u32, last: &str) -> Outcome {
    Outcome::failed(Code::AttemptsExhausted, format!("gave up after {}: {last}", text::count(attempts, "attempt")))
}

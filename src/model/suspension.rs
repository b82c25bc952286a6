//! What a tenant's suspension means for its tasks.

use serde::Deserialize;

use super::outcome::{Code, Outcome};

/// A suspension, as seen from one task's place in line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Suspension {
    /// The task came during it.
    InForce,
    /// The task came before it.
    Coming,
    /// The same, and it has waited for long enough. A tenant must not put it off with an endless release command.
    Overdue,
}

pub fn refusal() -> Outcome {
    Outcome::failed(Code::TenantSuspended, "the tenant is suspended, so nothing was released")
        .noting(["`resume_tenant` ends the suspension"])
}

/// For a release command, which no other task supersedes.
pub fn end_of_patience() -> Outcome {
    Outcome::failed(Code::TenantSuspended, "its tenant was suspended a minute ago")
}

/// For a task that came before it.
pub fn supersession() -> Outcome {
    Outcome::superseded("its tenant was suspended")
}

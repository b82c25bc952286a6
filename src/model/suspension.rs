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
}

pub fn refusal() -> Outcome {
    Outcome::failed(Code::TenantSuspended, "the tenant is suspended, so nothing was changed; `resume_tenant` ends that")
}

/// For a `run`, which no other task supersedes.
pub fn end_of_run() -> Outcome {
    Outcome::superseded("its tenant was suspended")
}

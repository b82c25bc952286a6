//! `suspend`: a member of `suspend_tenant`. It stops its service and that one's runs, and remembers if it was open.

use super::{Input, Result};
use crate::{controller::stop, model::outcome::Outcome};

pub fn decide(input: &Input) -> Result {
    // A dry run of the group has begun no suspension.
    let is_rehearsal = input.is_dry_run && input.is_member;
    if !input.is_suspended() && !is_rehearsal {
        return Err(Outcome::skipped("its tenant is not suspended; `suspend_tenant` does that").into());
    }
    let situation = input.situation();
    if situation.state.namespace.is_none() {
        return Err(Outcome::skipped("the service has never been started").into());
    }
    let done = if situation.state.resumes || situation.state.open {
        "suspended"
    } else {
        "it was not open, and stays stopped"
    };
    Ok(stop::for_suspension(Outcome::succeeded(done), &situation))
}

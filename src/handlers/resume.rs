//! `resume`: a member of `resume_tenant`. It opens a service that a suspension has closed, as it was released. No
//! release command runs, and no job that has no schedule.

use super::{Input, Result, shared::as_released};
use crate::{controller::change::Proposal, model::outcome::Outcome, rollout::Reach};

pub fn decide(input: &Input) -> Result {
    let state = input.service.state();
    if state.open {
        return Err(Outcome::skipped("the service is open").into());
    }
    let Some(latest) = state.release().filter(|_| state.resumes) else {
        return Err(Outcome::skipped("it stays stopped").into());
    };
    let (mut release, notes) = as_released::refit(input, latest)?;
    input.keep_builds(&mut release)?;
    input.change(Proposal::new(release, Reach::Everything, "resumed as it was released", notes))
}

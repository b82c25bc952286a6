//! `abort`: takes the canary out of traffic, and removes it. It takes nothing from SQL.

use super::{Input, Result};
use crate::{
    controller::canary,
    model::{outcome::Outcome, release::CanaryState, task::Abort, text},
};

pub fn decide(input: &Input, body: &Abort) -> Result {
    if input.service.state().awaits_resumption() {
        return Err(canary::no_canary().into());
    }
    input.require_open()?;
    let situation = input.situation();
    let base = situation.base().ok_or_else(canary::no_canary)?;
    let mut done = match (&base.release.canary, body.release) {
        (Some(canary), Some(named)) if canary.release != named => {
            let message = format!("the canary is of release {}, and not of {named}", canary.release);
            return Err(Outcome::skipped(message).into());
        }
        (Some(canary), _) => format!("aborted the canary of release {}", canary.release),
        (None, _) if situation.canary() == CanaryState::Absent && !situation.has_remains_of_canary() => {
            return Err(canary::no_canary().into());
        }
        (None, _) => "removed what was left of a canary".into(),
    };
    if let Some(reason) = &body.reason {
        done += &format!(", because {}", text::clip(text::headline(reason), 300));
    }
    Ok(canary::abort(base, Outcome::succeeded(done), None, &situation))
}

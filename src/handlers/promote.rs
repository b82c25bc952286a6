//! `promote`: gives the stable side the canary's pod. It takes nothing from SQL.

use super::{Input, Result, input::propose};
use crate::{
    controller::change::{Proposal, Source},
    model::outcome::Outcome,
    rollout::Reach,
};

pub fn decide(input: &Input) -> Result {
    input.require_open()?;
    let none = || Outcome::skipped("the service has no canary");
    let base = input.base().ok_or_else(none)?;
    let (canary, mut release) = base.canary.as_ref().zip(base.promoted()).ok_or_else(none)?;
    input.bring_up_to_date(&mut release)?;
    let proposal =
        propose(release, Reach::Promotion, format!("promoted the canary of release {}", canary.release), Vec::new());
    // Its pod came from the definition, and so it replaces even a candidate that was left behind.
    input.change(Proposal { source: Source::Definition, ..proposal })
}

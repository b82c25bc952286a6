//! `promote`: gives the stable side the canary's pod. It takes nothing from SQL.

use super::{Input, Result, shared::input::propose};
use crate::{
    controller::{
        Decision, Situation,
        canary::no_canary,
        change::{self, Proposal, Source},
    },
    rollout::Reach,
};

pub fn decide(input: &Input) -> Result {
    input.require_open()?;
    if let Some(decision) = resume(&input.situation(), "finished the promotion") {
        return Ok(decision);
    }
    let base = input.base().ok_or_else(no_canary)?;
    let canary = base.canary.as_ref().ok_or_else(no_canary)?;
    let mut release = base.promoted().ok_or_else(no_canary)?;
    input.bring_up_to_date(&mut release)?;
    let proposal =
        propose(release, Reach::Promotion, format!("promoted the canary of release {}", canary.release), Vec::new());
    // Its pod came from the definition, and so it replaces even a candidate that was left behind.
    input.change(Proposal { source: Source::Definition, ..proposal })
}

/// Goes on with a promotion that was cut short, if there is one.
pub(super) fn resume(situation: &Situation, success: &str) -> Option<Decision> {
    if !situation.has_unfinished_promotion() {
        return None;
    }
    let latest = situation.state.release()?;
    let proposal = propose(latest.clone(), Reach::Promotion, success, Vec::new());
    Some(change::decide(Proposal { source: Source::Definition, ..proposal }, situation))
}

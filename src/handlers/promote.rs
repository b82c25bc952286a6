//! `promote`: gives the stable side the canary's pod. It takes nothing from SQL.

use super::{Input, Result, shared::change::promotion};
use crate::{
    controller::{canary::no_canary, change},
    model::release::CanaryState,
};

pub fn decide(input: &Input) -> Result {
    input.require_open()?;
    let situation = input.situation();
    if let (CanaryState::BeingPromoted, Some(latest)) = (situation.canary(), situation.state.release()) {
        return Ok(change::decide(promotion(latest.clone(), "finished the promotion"), &situation));
    }
    let base = input.base().ok_or_else(no_canary)?;
    let canary = base.canary.as_ref().ok_or_else(no_canary)?;
    let mut release = base.promoted().ok_or_else(no_canary)?;
    input.bring_up_to_date(&mut release)?;
    input.keep_builds(&mut release)?;
    input.change(promotion(release, format!("promoted the canary of release {}", canary.release)))
}

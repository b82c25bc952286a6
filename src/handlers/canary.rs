//! `canary`: puts the definition's pod beside the stable one, and takes nothing else of it.

use super::{
    Input, Result,
    shared::{canary_steps::refusal, composition::Pods, whole_definition},
};
use crate::model::task::{self, Lifecycle};

pub fn decide(input: &Input, body: &task::Canary) -> Result {
    input.require_open()?;
    if let Some(end) = input.end_if_redefined()? {
        return Ok(end);
    }
    let fit = input.definition()?.service.check_fit_for_canary();
    fit.map_err(|mistake| refusal(&format!("it can't have a canary: {}", mistake.reason)))?;
    whole_definition::release(input, &Lifecycle::of(body.service_id.clone()), Pods::Beside(body.weight))
}

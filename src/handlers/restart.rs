//! `restart`: an upgrade that replaces the pods even when nothing has changed. With `current` it only replaces them.

use super::{
    Input, Result,
    shared::{as_released, composition::Pods, whole_definition},
};
use crate::model::{outcome::Outcome, task::Lifecycle};

const AS_RELEASED: &str = "as it was released";

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    input.require_open()?;
    if body.current {
        if input.require_pods()?.is_job() {
            return Err(Outcome::skipped("a job has no pods to replace").into());
        }
        return as_released::release(input, body, Pods::Replace, AS_RELEASED, None);
    }
    match input.other_build_in_sql() {
        Some(mismatch) => {
            let note = format!("it took nothing from the definition: {mismatch}");
            as_released::release(input, body, Pods::Replace, AS_RELEASED, Some(note))
        }
        None => whole_definition::release(input, body, Pods::Replace),
    }
}

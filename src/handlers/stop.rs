//! `stop`: takes nothing from SQL, so it works when the definition is broken or gone.

use super::{Input, Result};
use crate::model::outcome::Outcome;

pub fn decide(input: &Input) -> Result {
    input.require_service()?;
    input.close(Outcome::succeeded("stopped"), Vec::new())
}

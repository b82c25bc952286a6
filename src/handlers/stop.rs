//! `stop`: takes nothing from SQL, so it works when the definition is broken or gone.

use super::{Input, Result};
use crate::{controller::stop, model::outcome::Outcome};

pub fn decide(input: &Input) -> Result {
    input.require_service()?;
    let situation = input.situation();
    if situation.state.open {
        return Ok(stop::for_good(Outcome::succeeded("stopped"), &situation));
    }
    if situation.state.resumes {
        return Ok(stop::for_good(Outcome::succeeded("it stays stopped when its tenant is resumed"), &situation));
    }
    input.close(Outcome::succeeded("stopped"), Vec::new())
}

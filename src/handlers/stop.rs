//! `stop`: takes nothing from SQL, so it works when the definition is broken or gone.

use super::{Input, Need, Result};
use crate::{
    controller::stop,
    model::{outcome::Outcome, release::Numbered},
};

pub fn decide(input: &Input) -> Result {
    input.require_service()?;
    let success = Outcome::succeeded("stopped");
    match stable_behind_candidate(input)? {
        Some(stable) => Ok(stop::back_at(stable, success, input.settings)),
        None => input.close(success, Vec::new()),
    }
}

/// A closed service has only its latest release to start as it was, and an unproven candidate must not be that.
fn stable_behind_candidate<'a>(input: &Input<'a>) -> Result<Option<&'a Numbered>> {
    let situation = input.situation();
    let Some((latest, stable)) = situation.open_release().zip(situation.stable()) else { return Ok(None) };
    if !situation.has_unproven_pods() || latest.revision() == stable.release.revision() {
        return Ok(None);
    }
    // The task has read only its outline. One whose key is lost can't be stored again.
    let whole = Need::Release(stable.number).met_by(&input.facts.release)?;
    Ok(whole.as_ref().filter(|whole| whole.release.sealed.is_none()))
}

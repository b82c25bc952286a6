//! `stop`: takes nothing from SQL, so it works when the definition is broken or gone.

use super::{Input, Result};
use crate::{
    controller::{Situation, stop},
    model::{outcome::Outcome, release::Numbered},
};

pub fn decide(input: &Input) -> Result {
    input.require_service()?;
    let success = Outcome::succeeded("stopped");
    match stable_behind_candidate(&input.situation()) {
        Some(stable) => Ok(stop::back_at(stable, success, input.settings)),
        None => input.close(success, Vec::new()),
    }
}

/// A closed service has only its latest release to start as it was, and an unproven candidate must not be that.
fn stable_behind_candidate<'a>(situation: &Situation<'a>) -> Option<&'a Numbered> {
    let (latest, stable) = situation.open_release().zip(situation.stable())?;
    let is_unproven = situation.has_unproven_pods() && latest.revision() != stable.release.revision();
    // A release whose key is lost can't be stored again.
    (is_unproven && stable.release.sealed.is_none()).then_some(stable)
}

//! `apply_env`: takes the variables and config files, and nothing else. It runs no release command.

use super::{Input, Result};
use crate::{compose::Draft, controller::change::Proposal, model::outcome::Outcome, rollout::Reach};

pub fn decide(input: &Input) -> Result {
    input.require_service()?;
    let Some(base) = input.base().filter(|base| base.pod.is_some()) else {
        return Err(Outcome::skipped("the service has no release with a pod").into());
    };
    base.require_open(&input.settings.keys)?;
    let definition = input.definition()?;
    let mut draft = input.draft(&definition, Draft::take_variables)?;
    input.require_key_for(&draft.release)?;
    draft.notes.extend(input.outdated_dependants(&definition));

    // A start may keep to the release, so that must have the variables.
    if !input.service.state().open {
        let awaits_resumption = input.service.state().awaits_resumption();
        let done = if awaits_resumption { "recorded for when it is resumed" } else { "recorded for the next start" };
        let proposal = Proposal::new(draft.release, Reach::Nothing, done, draft.notes);
        return input.change(Proposal { open: false, await_ready: false, ..proposal });
    }
    let reach = input.prepare_edited_pod(base, &mut draft.release)?;
    input.change(Proposal::new(draft.release, reach, "applied the variables and files", draft.notes))
}

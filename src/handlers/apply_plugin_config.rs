//! `apply_plugin_config`: takes the plugins' configs, and gets them into the running pods.

use super::{Input, Result};
use crate::{compose::Draft, controller::change::Proposal, rollout::Reach};

pub fn decide(input: &Input) -> Result {
    input.require_pods()?;
    let definition = input.definition()?;
    let draft = input.draft(&definition, Draft::take_plugin_configs)?;
    let proposal = Proposal::new(draft.release, Reach::PluginConfigs, "plugin configs applied", draft.notes);
    input.change(Proposal { await_ready: false, ..proposal })
}

//! `apply_plugin_config`: takes the plugins' configs, and gets them into the running pods.

use super::{Input, Result, shared::input::propose};
use crate::{controller::change::Proposal, rollout::Reach};

pub fn decide(input: &Input) -> Result {
    input.require_pods()?;
    let definition = input.definition()?;
    let mut draft = input.draft(&definition);
    draft.take_plugin_configs()?;
    let proposal = propose(draft.release, Reach::PluginConfigs, "plugin configs applied", draft.notes);
    input.change(Proposal { await_ready: false, ..proposal })
}

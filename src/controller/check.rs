//! When a release's check runs on the stable side.

use super::{
    Situation,
    change::{Proposal, Source},
    settling,
};
use crate::rollout::Step;

/// A rollback has no check, because what fails one must never keep a service from going back.
pub(super) fn is_due(proposal: &Proposal, situation: &Situation) -> bool {
    let Some(command) = proposal.release.commands.check_command() else { return false };
    let is_new = situation.base().is_none_or(|base| base.release.commands.check_command() != Some(command));
    let is_rollback = matches!(proposal.source, Source::Release(_));
    !is_rollback
        && settling::awaits_pods(proposal, situation)
        && (is_new || !settling::has_been_good(proposal, situation))
}

/// It comes once the pods are ready, and before dependants rely on them, or they settle or count as stable.
pub(super) fn insert(steps: &mut Vec<Step>) {
    let Some(ready) = steps.iter().rposition(Step::awaits_stable_side) else {
        return;
    };
    let trusts_pods = |step: &Step| matches!(step, Step::LetDependantsGo | Step::Settle | Step::MarkStable);
    let before = steps[ready..].iter().position(trusts_pods);
    steps.insert(before.map_or(steps.len(), |distance| ready + distance), Step::Check { verdict: None });
}

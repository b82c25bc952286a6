//! What any task decides once its change has failed. It takes nothing from the definition, and has no guard.

use super::{
    facts::{Need, Result},
    input::Input,
    risks,
};
use crate::{
    controller::{Commit, Decision, undo::Undo},
    rollout::{self, Failure},
};

pub fn decide(input: &Input, failure: &Failure) -> Result {
    let failed = input.service.state().release().ok_or_else(rollout::no_release)?;
    let (previous, last_good) = match failure.way_back.previous {
        Some(number) => (
            Need::Release(number).met_by(&input.facts.release)?.as_ref(),
            Need::GoodRelease(number).met_by(&input.facts.good_release)?.as_ref(),
        ),
        None => (None, None),
    };
    let (situation, salt) = (input.situation(), &*input.service.salt);
    let mut decision = Undo { failure, failed, previous, last_good, situation, salt }.decide();
    if let Decision::Run(program, Commit::State(Some(goal), record)) = &mut decision
        && let Some(number) = record.restores
        && goal.open
        && goal.release.revision() != failed.revision()
    {
        program.notes.extend(risks::outdated_imports(input, &goal.release, number)?);
    }
    Ok(decision)
}

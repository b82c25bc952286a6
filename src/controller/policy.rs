//! Keeps a tenant's policy in step: by itself, and around the changes to its services.

use std::collections::BTreeSet;

use super::{Commit, Decision, Situation};
use crate::{
    db::policies::PolicyState,
    model::outcome::Outcome,
    rollout::{Program, Step},
};

pub fn apply() -> Decision {
    let success = Outcome::succeeded("the tenant's namespace is as defined");
    Decision::run(Program::one_way(vec![Step::ApplyPolicy], success, Vec::new()), Commit::Nothing)
}

/// Adds what the policy needs to a service's program.
pub fn around(mut decision: Decision, policy: PolicyState, situation: &Situation) -> Decision {
    let Situation { state, settings, .. } = situation;
    let Decision::Run(program, commit) = &mut decision else { return decision };
    let goal = match commit {
        Commit::State(goal, _) => goal.as_deref(),
        Commit::Forget | Commit::Home(_) => None,
        Commit::Nothing | Commit::Postponed(_) => return decision,
    };
    let is_job = program.job().is_some();
    if policy.is_isolated && !is_job {
        if goal.is_some_and(|goal| !goal.exposed_ports().is_empty()) {
            // The old ports serve until the change is through.
            let mut also = BTreeSet::new();
            if state.open {
                let serving = state.release().into_iter().chain(situation.stable().map(|stable| &stable.release));
                also.extend(serving.flat_map(|release| release.network.exposed_ports()));
            }
            program.steps.insert(0, Step::Admit { also: also.into_iter().collect() });
        }
        // No release tells of a port that was left open by a task which was cut short.
        program.steps.push(Step::Admit { also: Vec::new() });
    }
    let makes_pods = is_job || goal.is_some_and(|goal| goal.open);
    let is_first_start = !state.open && (policy.is_set || settings.pod_security.is_some());
    if makes_pods && !policy.is_current && (policy.is_applied || is_first_start) {
        program.steps.insert(0, Step::ApplyPolicy);
    }
    decision
}

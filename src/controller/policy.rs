//! Keeps a tenant's policy in step: by itself, and around the changes to its services.

use super::{Commit, Decision, Situation};
use crate::{
    db::policies::PolicyState,
    model::{definition::Isolation, outcome::Outcome, release::RulePorts},
    rollout::{Goal, Program, Step},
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
    if let Some(isolation) = policy.isolation.filter(|_| !is_job) {
        admit(&mut program.steps, goal, isolation, situation);
    }
    let makes_pods = is_job || goal.is_some_and(|goal| goal.open);
    let is_first_start = !state.open && (policy.is_set || settings.pod_security.is_some());
    if makes_pods && !policy.is_current && (policy.is_applied || policy.wants_default || is_first_start) {
        program.steps.insert(0, Step::ApplyPolicy);
    }
    decision
}

/// Opens the ports of the goal's rules before anything else, and closes those that no rule leads to any more.
fn admit(steps: &mut Vec<Step>, goal: Option<&Goal>, isolation: Isolation, situation: &Situation) {
    let has_any = |ports: &RulePorts| !ports.open_under(isolation).is_empty();
    let mut released = RulePorts::default();
    for release in situation.state.release().into_iter().chain(situation.stable().map(|stable| &stable.release)) {
        released.add(release.network.rule_ports());
    }
    let opens = goal.is_some_and(|goal| has_any(&goal.rule_ports()));
    // Most services have no rule, and are spared the request. Those that a removal reads have had theirs left out.
    if isolation == Isolation::FromTenants && goal.is_some_and(|goal| goal.open) && !opens && !has_any(&released) {
        return;
    }
    let closing = Step::Admit(RulePorts::default());
    if let Some(goal) = goal.filter(|_| opens) {
        // The old ports serve until the change is through.
        let old = if situation.state.open { released } else { RulePorts::default() };
        if !old.open_under(isolation).is_subset(&goal.rule_ports().open_under(isolation)) {
            steps.push(closing);
        }
        steps.insert(0, Step::Admit(old));
        return;
    }
    match steps.iter().position(|step| *step == Step::ReleaseDomains) {
        // With no rule left, no later task would know of the opening, so no wait that can be cut short comes first.
        Some(after_routes) => steps.insert(after_routes + 1, closing),
        None => steps.push(closing),
    }
}

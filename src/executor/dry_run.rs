//! Says what a decision would change, in place of carrying it out. It writes nothing, to the cluster or to SQL.

use super::{Attempt, Result, occupants, policy, preview, read};
use crate::{
    compose::changes::from_latest,
    controller::{Commit, Decision},
    model::{
        outcome::{Code, Outcome, State},
        release::ServiceState,
        text,
    },
    rollout::{CleanUp, CredentialChange, Goal, Program, Selection, Step},
    store::View,
};

/// It is `skipped`, unless the task would be refused.
pub async fn describe(attempt: &Attempt<'_>, decision: Decision, state: &ServiceState, view: &View) -> Result<Outcome> {
    attempt.mask(decision.release());
    let mut outcome = match decision {
        Decision::End(outcome, _) if outcome.state.is_good() => Outcome { state: State::Skipped, ..outcome },
        Decision::End(refusal, _) => refusal,
        Decision::Run(program, commit) => {
            let mut outcome = match commit {
                Commit::State(Some(goal), _) => of_goal(attempt, &goal, &program, state, view).await?,
                Commit::State(None, _) => would(view.iter().map(|object| format!("delete {}", object.key)).collect()),
                _ => would(of_steps(attempt, &program).await?),
            };
            outcome.notes.extend(program.facts.into_iter().chain(program.notes));
            outcome
        }
    };
    outcome.message.insert_str(0, "dry run: ");
    Ok(outcome)
}

fn would(changes: Vec<String>) -> Outcome {
    if changes.is_empty() {
        return Outcome::skipped("it would change no object");
    }
    Outcome::skipped(format!("it would {}", text::list(changes)))
}

async fn of_goal(
    attempt: &Attempt<'_>,
    goal: &Goal,
    program: &Program,
    state: &ServiceState,
    view: &View,
) -> Result<Outcome> {
    let context = attempt.context;
    let parts = program.touched_parts();
    let found = preview::differences(&context.cluster, &context.settings, goal, &parts, view, state).await;
    let found = attempt.or_blame(found, "try the changes").await?;
    if !found.refusals.is_empty() {
        return Ok(Outcome::failed(
            Code::ClusterRefused,
            format!("it would be refused: {}", text::list(found.refusals)),
        ));
    }
    let mut changes = Vec::from_iter(found.changes.iter().map(|change| format!("{} {}", change.verb(), change.key)));
    if program.steps.contains(&Step::ApplyPolicy) {
        changes.extend(of_policy(attempt).await?);
    }
    let mut outcome = would(changes);
    if program.has_check() {
        outcome.notes.push("the check would run".into());
    }
    if let Some(latest) = state.current.as_ref().filter(|_| goal.open) {
        outcome.notes.extend(from_latest(latest.number, &latest.release, &goal.release));
    }
    Ok(outcome)
}

/// For a program that leads to no release.
async fn of_steps(attempt: &Attempt<'_>, program: &Program) -> Result<Vec<String>> {
    let mut changes = Vec::from_iter(program.job().map(|plan| format!("run {}", plan.key)));
    for step in &program.steps {
        match step {
            Step::Survey(clean_up) => changes.extend(of_clean_up(attempt, clean_up).await?),
            Step::ApplyPolicy => changes.extend(of_policy(attempt).await?),
            Step::EditCredentials(edit) => {
                let verb = if matches!(edit.change, CredentialChange::Put { .. }) { "store" } else { "delete" };
                changes.push(format!("{verb} the credentials"));
            }
            _ => {}
        }
    }
    Ok(changes)
}

/// What is hardest to do without comes first, because a long list is cut.
async fn of_clean_up(attempt: &Attempt<'_>, clean_up: &CleanUp) -> Result<Vec<String>> {
    let survey = read::survey(attempt, clean_up).await?;
    let mut objects = read::objects(attempt, &Selection::of_clean_up(clean_up, survey.own.clone())).await?;
    objects.sort_by_key(|object| std::cmp::Reverse(object.key.kind));
    let mut changes = Vec::new();
    for (name, _) in &survey.created {
        changes.push(match occupants::someone_elses(attempt, name, &objects).await? {
            Some(object) => format!("keep namespace {name} for {object}"),
            None => format!("delete namespace {name} unless another pool uses it"),
        });
    }
    changes.extend(objects.iter().map(|object| format!("delete {}", object.key)));
    for namespace in &survey.own {
        let own = policy::objects_of_task(attempt, namespace).await?;
        changes.extend(own.iter().map(|live| format!("delete {} {}", live.api.kind, live.name)));
    }
    Ok(changes)
}

async fn of_policy(attempt: &Attempt<'_>) -> Result<Vec<String>> {
    let Some(policy) = policy::read_policy(attempt).await? else { return Ok(Vec::new()) };
    let plan = policy::plan(attempt, &policy).await?;
    let mut changes = vec![format!("apply namespace {}", policy.namespace)];
    changes.extend(plan.wanted.iter().map(|object| format!("apply {} {}", object.api.kind, object.name)));
    changes.extend(plan.surplus.iter().map(|live| format!("delete {} {}", live.api.kind, live.name)));
    Ok(changes)
}

//! What start, restart, upgrade and canary share: they take the whole definition.

use super::{
    canary_steps,
    composition::{self, Pods},
    drafts::Composed,
    facts::{Need, Result},
    input::Input,
    preceding_job::{self, PrecedingJob},
};
use crate::{
    compose::compare,
    controller::{
        Commit, Decision,
        canary::Then,
        change::{Proposal, Source},
        job,
    },
    model::{configs::Awaited, definition::Service, outcome::Outcome, release::Release, run, task::Lifecycle, text},
    rollout::{Course, Program, Reach, Step, plan},
    store::Owner,
};

pub fn release(input: &Input, body: &Lifecycle, pods: Pods) -> Result {
    let definition = input.definition()?;
    let service = &definition.service;
    let Composed { release, notes, release_command } = composition::compose(input, body, pods)?;
    let preceding_job = preceding_job::find(input, service, release, release_command.clone(), pods)?;

    if (starts_pods(input, release) || matches!(preceding_job, PrecedingJob::Due(_)))
        && !input.is_dry_run
        && let Some(wait) = await_dependencies(input, service, release)?
    {
        let program = Program::new(vec![wait], Course::Preparing, Vec::new());
        return Ok(Decision::run(program, Commit::Postponed(Box::new(release.clone()))));
    }
    let mut proposal = Proposal::new(release.clone(), Reach::Everything, summary(input, release, pods), notes.clone());
    proposal.source = Source::Definition;
    match preceding_job {
        PrecedingJob::None => ship(input, service, proposal, pods),
        PrecedingJob::Due(_) if input.is_dry_run => {
            let job = if release.is_job() { "the job" } else { "the release command" };
            proposal.notes.push(format!("{job} would run first"));
            ship(input, service, proposal, pods)
        }
        PrecedingJob::Due(run) => {
            // No Job runs for a release that would then be refused.
            ship(input, service, proposal, pods)?;
            Ok(job::decide(release.clone(), None, run, &input.service.salt, &input.situation())?)
        }
        PrecedingJob::CommandHasRun(own) => {
            proposal.notes.insert(0, own.message.clone());
            ship(input, service, proposal, pods)
        }
        // The run was the task's work, and the release only records it.
        PrecedingJob::JobHasRun(own) => {
            let success = Outcome::succeeded(run::with_last_lines(&own.message, &own.output));
            proposal.success = success.clone();
            Ok(ship(input, service, proposal, pods)?.or_else_succeeding(success))
        }
    }
}

fn starts_pods(input: &Input, release: &Release) -> bool {
    input.situation().open_release().is_none_or(|latest| latest.revision() != release.revision())
}

fn ship(input: &Input, service: &Service, proposal: Proposal, pods: Pods) -> Result {
    match pods {
        Pods::Beside(weight) => canary_steps::propose_beside(input, proposal, weight.get(), Then::End),
        Pods::ReplaceIfChanged if !service.canary.is_empty() && !input.is_dry_run => {
            canary_steps::begin(input, proposal, &service.canary)
        }
        Pods::ReplaceIfChanged | Pods::Start | Pods::Replace => input.change(proposal),
    }
}

/// What the task will have done, if it succeeds.
fn summary(input: &Input, release: &Release, pods: Pods) -> String {
    let state = input.service.state();
    let Some(latest) = input.situation().open_release() else {
        return match release.timetable() {
            Some(timetable) => format!("scheduled for {}, {}", timetable.schedule, timetable.time_zone),
            None => "started".into(),
        };
    };
    if latest.revision() != release.revision() {
        return if pods == Pods::Replace { "restarted" } else { "upgraded" }.into();
    }
    let mut summary = match compare::changed_parts(latest, release) {
        _ if latest == release => "put back as it is released".to_owned(),
        parts if parts.is_empty() => "changed its settings".to_owned(),
        parts => format!("changed its {}", text::list(parts)),
    };
    if plan::has_own_template(release, input.view, &state.writes) {
        summary += "; no pod was replaced";
        if latest.version != release.version {
            summary +=
                ", because the image has the same name: a new tag, a restart or `pull_policy: always` replaces them";
        }
    }
    summary
}

/// The wait that keeps to `startup_sequence`, if any dependency is not up.
fn await_dependencies(input: &Input, service: &Service, release: &Release) -> Result<Option<Step>> {
    let candidates = match release.configs.awaited() {
        Awaited::None => return Ok(None),
        Awaited::All => service.depends_on.iter().map(|id| id.to_string()).collect(),
        Awaited::Only(ids) => ids.into_iter().map(str::to_owned).collect(),
    };
    let namespace = &release.identity.namespace;
    let need = Need::Dependencies { namespace: namespace.to_string(), candidates };
    let unready = need.met_by(&input.facts.unready_dependencies)?;
    if unready.is_empty() {
        return Ok(None);
    }
    let services = unready.iter().map(|id| Owner::new(namespace, id)).collect();
    Ok(Some(Step::AwaitDependencies { services, deadline: release.deadline(release.replicas) }))
}

//! Takes a whole release to the cluster: after its dependencies, after its command or job, and by its canary steps.

use super::{
    canary_steps,
    composition::Pods,
    facts::{Need, Result},
    input::Input,
    preceding_job::{self, PrecedingJob},
};
use crate::{
    controller::{Commit, Decision, canary::Then, change::Proposal, job},
    db::runs::OwnRun,
    model::{configs::Awaited, definition::Service, image::Pinning, outcome::Outcome, release::Release, run},
    rollout::{Course, Program, Step},
    store::Owner,
};

pub struct Shipment<'a> {
    pub proposal: Proposal,
    pub release_command: Option<Vec<String>>,
    /// `None` for a task that can do without a definition, and has none.
    pub service: Option<&'a Service>,
    pub pods: Pods,
}

pub fn ship(input: &Input, Shipment { mut proposal, release_command, service, pods }: Shipment) -> Result {
    let release = &proposal.release;
    let preceding_job = preceding_job::find(input, service, release, release_command, pods)?;
    if (starts_pods(input, release) || matches!(preceding_job, PrecedingJob::Due(_)))
        && !input.is_dry_run
        && let Some(service) = service
        && let Some(wait) = await_dependencies(input, service, release)?
    {
        let program = Program::new(vec![wait], Course::Preparing, Vec::new());
        return Ok(Decision::run(program, Commit::Postponed(Box::new(proposal.release))));
    }
    if let PrecedingJob::CommandHasRun(own) | PrecedingJob::JobHasRun(own) = preceding_job {
        keep_to_builds_of(own, &mut proposal.release, input)?;
    }
    match preceding_job {
        PrecedingJob::None => propose(input, service, proposal, pods),
        PrecedingJob::Due(_) if input.is_dry_run => {
            let job = if proposal.release.is_job() { "the job" } else { "the release command" };
            proposal.notes.push(format!("{job} would run first"));
            propose(input, service, proposal, pods)
        }
        PrecedingJob::Due(run) => {
            let (release, notes) = (proposal.release.clone(), proposal.notes.clone());
            // No Job runs for a release that would then be refused.
            propose(input, service, proposal, pods)?;
            Ok(job::decide(release, None, run, notes, &input.service.salt, &input.situation())?)
        }
        PrecedingJob::CommandHasRun(own) => Ok(propose(input, service, proposal, pods)?.following(own.message.clone())),
        // The run was the task's work, and the release only records it.
        PrecedingJob::JobHasRun(own) => {
            let success = Outcome::succeeded(run::with_last_lines(&own.message, &own.output));
            proposal.success = success.clone();
            let success = success.naming(proposal.release.describe_build());
            Ok(propose(input, service, proposal, pods)?.or_else_succeeding(success))
        }
    }
}

/// A tag that was not resolved may move after the Job has pulled it.
fn keep_to_builds_of(run: &OwnRun, release: &mut Release, input: &Input) -> Result<()> {
    let digests = run.digests.as_ref().filter(|_| input.settings.pinning != Pinning::Off);
    if let Some((pod, digests)) = release.pod.as_mut().zip(digests) {
        pod.learn(digests);
        input.pin_builds(release)?;
    }
    Ok(())
}

fn starts_pods(input: &Input, release: &Release) -> bool {
    input.situation().open_release().is_none_or(|latest| latest.revision() != release.revision())
}

fn propose(input: &Input, service: Option<&Service>, proposal: Proposal, pods: Pods) -> Result {
    let steps = service.map(|service| &service.canary[..]).unwrap_or_default();
    match pods {
        Pods::Beside(weight) => canary_steps::propose_beside(input, proposal, weight.get(), Then::End),
        Pods::ReplaceIfChanged if !steps.is_empty() && !input.is_dry_run => canary_steps::begin(input, proposal, steps),
        Pods::ReplaceIfChanged | Pods::Start | Pods::Replace => input.change(proposal),
    }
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

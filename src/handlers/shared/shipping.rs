//! Takes a whole release to the cluster: after its dependencies, after its command or job, and by its canary steps.

use super::{
    canary_steps,
    composition::Pods,
    facts::Result,
    input::Input,
    preceding_job::{self, PrecedingJob},
};
use crate::{
    controller::{canary::Then, change::Proposal, job},
    model::{
        definition::Service,
        image::{Digests, Pinning},
        outcome::Outcome,
        release::Release,
        run,
    },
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
        && let Some(service) = service
        && let Some(wait) = input.await_startup_sequence(service, release)?
    {
        return Ok(wait);
    }
    if let PrecedingJob::CommandHasRun(own) | PrecedingJob::JobHasRun(own) = preceding_job {
        keep_to_builds(own.digests.as_ref(), &mut proposal.release, input)?;
    }
    if let Some(seat) = input.seat.filter(|_| starts_pods(input, &proposal.release)) {
        let pulled = Some(&seat.cohort.migrated_with).filter(|digests| !digests.is_empty());
        keep_to_builds(pulled, &mut proposal.release, input)?;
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
            if let Some(wait) = input.await_starting_dependencies(&release, run.timeout)? {
                return Ok(wait);
            }
            Ok(job::decide(release, None, run, notes, &input.service.salt, &input.situation())?)
        }
        PrecedingJob::CommandHasRun(own) => Ok(propose(input, service, proposal, pods)?.following(own.message.clone())),
        PrecedingJob::CommandOf(runner) => {
            Ok(propose(input, service, proposal, pods)?.following(format!("{runner} has run its release command")))
        }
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
fn keep_to_builds(pulled: Option<&Digests>, release: &mut Release, input: &Input) -> Result<()> {
    let digests = pulled.filter(|_| input.settings.pinning != Pinning::Off);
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

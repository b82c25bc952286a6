//! What runs to its end before a release is made: a release command, or a job that has no schedule.
//!
//! The task decides twice. First it only runs the Job, so a failure has changed nothing. Then it finds that Job on
//! record.

use super::{
    composition::Pods,
    facts::{Need, Result},
    input::Input,
};
use crate::{
    db::runs::OwnRun,
    model::{
        cohort::{Milestone, Seat},
        definition::Service,
        release::{Commands, Release},
        run::Cause,
    },
    render::job::{OneOff, preparation_digest, template_digest},
};

pub enum PrecedingJob<'a> {
    None,
    Due(OneOff<'a>),
    /// The task has run the release command for this pod.
    CommandHasRun(&'a OwnRun),
    /// The task has run the service's own job.
    JobHasRun(&'a OwnRun),
    /// That member of the app has run the same release command.
    CommandOf(&'a str),
}

/// `command` is the release command, if the service has one.
pub fn find<'a>(
    input: &Input<'a>,
    service: Option<&Service>,
    release: &Release,
    command: Option<Vec<String>>,
    pods: Pods,
) -> Result<PrecedingJob<'a>> {
    let is_own_job = release.runs_at_start();
    if command.is_none() && !is_own_job {
        return Ok(PrecedingJob::None);
    }
    let preparation = Need::Preparation.met_by(&input.facts.preparation)?;
    let salt = &input.service.salt;
    let (template, with_command) = (template_digest(release, salt), preparation_digest(release, salt));
    let keys = &input.settings.keys;
    // A run that version 0.2.0 has recorded names only the pod.
    let is_for_this_pod =
        |own: &&OwnRun| [&with_command, &template].iter().any(|it| keys.is_record_of(&own.template, it));
    if let Some(own) = preparation.own_runs.iter().find(is_for_this_pod) {
        return Ok(if release.is_job() { PrecedingJob::JobHasRun(own) } else { PrecedingJob::CommandHasRun(own) });
    }

    let state = input.service.state();
    let mut released = state.release().into_iter().chain(input.base());
    let has_same_pod = |it: &Release| template_digest(it, salt) == template || it.revision() == release.revision();
    let due = |cause, timeout| PrecedingJob::Due(OneOff::new(input.task_id, cause, command, timeout));
    if is_own_job {
        let is_unchanged = released.any(|it| has_same_pod(it) && it.job == release.job);
        let is_idle_upgrade = state.open && is_unchanged && pods == Pods::ReplaceIfChanged;
        return Ok(if is_idle_upgrade { PrecedingJob::None } else { due(Cause::Start, release.job_timeout()) });
    }
    let canary = state.release().and_then(Release::promoted);
    let has_had_it = |it: &Release| has_same_pod(it) && it.commands.release == release.commands.release;
    if keys.is_record_of(&preparation.template, &with_command) || released.chain(&canary).any(has_had_it) {
        return Ok(PrecedingJob::None);
    }
    if let Some(Seat { cohort, own }) = input.seat.filter(|seat| seat.has_reached(Milestone::Checked))
        && own.plan.command.is_some()
        && !cohort.runs_command(own)
    {
        return Ok(cohort.runner_for(own).map_or(PrecedingJob::None, |it| PrecedingJob::CommandOf(&it.service_id)));
    }
    Ok(due(Cause::ReleaseCommand, Commands::timeout(service.and_then(|it| it.release_timeout_seconds))))
}

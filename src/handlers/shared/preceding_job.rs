//! What runs to its end before a release is made: a release command, or a job that has no schedule.
//!
//! The task decides twice. First it only runs the Job, so a failure has changed nothing. Then it finds that Job on
//! record.

use std::time::Duration;

use super::{
    composition::Pods,
    facts::{Need, Result},
    input::Input,
};
use crate::{
    db::runs::OwnRun,
    model::{
        definition::Service,
        release::Release,
        run::{Cause, DEFAULT_RELEASE_TIMEOUT_SECONDS},
    },
    render::job::{OneOff, template_digest},
};

pub enum PrecedingJob<'a> {
    None,
    Due(OneOff<'a>),
    /// The task has run the release command for this pod.
    CommandHasRun(&'a OwnRun),
    /// The task has run the service's own job.
    JobHasRun(&'a OwnRun),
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
    let digest = |release: &Release| template_digest(release, &input.service.salt);
    let template = digest(release);
    let is_for_this_pod = |record: &Option<String>| input.settings.keys.is_record_of(record, &template);
    if let Some(own) = preparation.own_runs.iter().find(|own| is_for_this_pod(&own.template)) {
        return Ok(if release.is_job() { PrecedingJob::JobHasRun(own) } else { PrecedingJob::CommandHasRun(own) });
    }

    let state = input.service.state();
    let mut released = state.release().into_iter().chain(input.base());
    let has_same_pod = |it: &Release| digest(it) == template || it.revision() == release.revision();
    let due =
        |cause, timeout| PrecedingJob::Due(OneOff { task_id: input.task_id, cause, command, timeout, replica: 0 });
    if is_own_job {
        let is_unchanged = released.any(|it| has_same_pod(it) && it.job == release.job);
        let is_idle_upgrade = state.open && is_unchanged && pods == Pods::ReplaceIfChanged;
        return Ok(if is_idle_upgrade { PrecedingJob::None } else { due(Cause::Start, release.job_timeout()) });
    }
    let is_canarys = state.release().and_then(Release::canary_revision) == release.revision();
    if is_for_this_pod(&preparation.template) || released.any(has_same_pod) || is_canarys {
        return Ok(PrecedingJob::None);
    }
    let seconds =
        service.and_then(|it| it.release_timeout_seconds).map_or(DEFAULT_RELEASE_TIMEOUT_SECONDS, |own| own.get());
    Ok(due(Cause::ReleaseCommand, Duration::from_secs(seconds.into())))
}

//! The steps that take one Job from its making to its removal.
//!
//! It is made suspended, and let go only once its uid is stored. So whatever a worker that has lost
//! its lease still creates never runs, and a Job that has vanished is never taken for one that is yet to be made.

use std::{sync::Arc, time::Duration};

use super::{
    Action, Effect, JobEffect, JobPlan, Pending, Report, Run, Seen, StartedJob, Step, Warning, canary, diagnosis,
    job_ending, job_gate, leaving, step::StepResult,
};
use crate::{
    model::{
        labels::Part,
        outcome::{Code, Outcome, State},
        run::Cause,
    },
    store::{
        Object, View,
        job::{Job, Main},
    },
};

/// Long enough for another worker to become the leader.
const RECORD_PATIENCE: Duration = Duration::from_secs(15);

/// `None` for a step or a report that is not particular to a Job.
pub(super) fn run_step(
    plan: &JobPlan,
    step: &Step,
    run: &mut Run,
    report: Option<&Report>,
    seen: &Seen,
) -> Option<StepResult> {
    let wait = |pending, deadline| StepResult::Await { pending, on: seen.owner.cloned(), deadline };
    let write = |action| StepResult::Do(Effect::Write(vec![action]));
    Some(match (step, report) {
        (Step::AwaitJob, Some(Report::Done)) => StepResult::Stay,
        (Step::AwaitJob, Some(Report::Output { is_news })) => {
            let others =
                seen.view.jobs().filter(|(it, job)| it.key != plan.key && job.task.is_some() && job.end.is_none());
            run.job.note_output(*is_news, seen.waited, 1 + others.count() as u32);
            StepResult::Stay
        }
        (Step::AwaitJob, Some(Report::Failed(reason))) => {
            let ended = (reason.state == State::TimedOut).then_some("it was ended");
            run.job.cut = Some(reason.clone().and(ended));
            StepResult::Next
        }
        // The outcome is stored, and the leader removes what is left.
        (Step::DeleteJob | Step::AwaitJobGone, Some(Report::Failed(failure))) => {
            run.remark(&failure.message);
            StepResult::Next
        }
        (_, Some(_)) => return None,

        (Step::AwaitEarlierJobs, None) => {
            earlier_jobs(seen.view).map_or(StepResult::Next, |pending| wait(pending, plan.timeout))
        }
        (Step::CreateJob { objects: Some(objects) }, None) => write(Action::CreateJob(objects.clone())),
        (Step::RecordStart, None) => match seen.view.get(&plan.key) {
            Some(job) => {
                let started = StartedJob { uid: job.uid.clone(), version: job.version, pod: None };
                StepResult::Do(Effect::Job(JobEffect::RecordStart(started)))
            }
            None => StepResult::Leave,
        },
        (Step::AwaitJob, None) => await_job(plan, run, seen),
        (Step::RecordEnd, None) => StepResult::Do(Effect::Job(JobEffect::RecordEnd(run.job.cut.clone()))),
        (Step::DeleteJob, None) => match own_job(plan, run, seen.view) {
            Some((job, _)) => write(Action::DeleteJob(job.clone())),
            None => StepResult::Next,
        },
        (Step::AwaitJobGone, None) => {
            active_pod(plan, seen.view).map_or(StepResult::Next, |pending| wait(pending, plan.removal_deadline))
        }
        _ => return None,
    })
}

fn own_job<'a>(plan: &JobPlan, run: &Run, view: &'a View) -> Option<(&'a Arc<Object>, &'a Job)> {
    let uid = &plan.started.as_ref()?.uid;
    view.jobs().find(|(object, _)| object.uid == *uid && !object.terminating && !run.deleted.contains(uid))
}

fn await_job(plan: &JobPlan, run: &mut Run, seen: &Seen) -> StepResult {
    let Some((object, job)) = own_job(plan, run, seen.view) else { return StepResult::Next };
    let ends_a_migration =
        |reason: &Outcome| reason.state == State::Cancelled || reason.code == Some(Code::TenantSuspended);
    let is_heeded = |reason: &&Outcome| plan.cause != Cause::ReleaseCommand || ends_a_migration(reason);
    let interruption = seen.interruption.filter(is_heeded);
    let interruption = interruption.map(|reason| job_ending::interrupted(plan.cause, reason));
    run.job.cut = loss(plan, object, job, seen.view).or(interruption);
    if seen.view.end_of_job(object).is_some() || run.job.cut.is_some() {
        return StepResult::Next;
    }
    if let Some(spent) = seen.view.spent_pod_of_job(object).filter(|pod| !run.deleted.contains(&pod.uid)) {
        return StepResult::Do(Effect::Write(vec![Action::DeleteJob(spent.clone())]));
    }
    if plan.cause == Cause::Check
        && let Some(failure) = canary::failure_during_check(run, seen)
    {
        return failure;
    }
    if job.is_held {
        return StepResult::Do(Effect::Write(vec![Action::ResumeJob(object.clone())]));
    }
    match job_gate::attend(plan, run, seen.view) {
        Ok(Some(effect)) => return StepResult::Do(effect),
        Ok(None) => {}
        Err(loss) => {
            run.job.cut = Some(loss);
            return StepResult::Next;
        }
    }

    let pending = match running_pod(object, seen.view) {
        Some(pod) if seen.waited >= run.job.read_output_at => {
            return StepResult::Do(Effect::Job(JobEffect::PassOnOutput(pod.key.clone())));
        }
        Some(_) => Pending {
            ends_at: Some(run.job.read_output_at),
            ..Pending::new(plan.cause.code(), format!("running {}", plan.cause.subject()))
        },
        None => obstacle(object, job, seen.view, run.waiting.warning.as_ref()),
    };
    StepResult::Await { pending, on: seen.owner.cloned(), deadline: plan.timeout }
}

/// The outcome of a Job whose only try is being taken away. A program may answer SIGTERM with 0, which Kubernetes
/// could then take for a success.
fn loss(plan: &JobPlan, object: &Object, job: &Job, view: &View) -> Option<Outcome> {
    let (pod_object, pod) = view.pod_of_job(&object.uid)?;
    let is_overdue = job.end.as_ref().is_some_and(|end| end.is_overdue);
    if job.retries > 0 || !pod.is_active() || is_overdue {
        return None;
    }
    job_ending::loss(plan.cause, pod_object, pod)
}

fn running_pod<'a>(job: &Object, view: &'a View) -> Option<&'a Object> {
    view.pod_of_job(&job.uid).filter(|(_, pod)| pod.main != Main::Waiting && !pod.pod.ended).map(|(object, _)| object)
}

fn obstacle(object: &Object, job: &Job, view: &View, warning: Option<&Warning>) -> Pending {
    // A Job's status follows that of its pod a moment later.
    if view.pod_of_job(&object.uid).is_some_and(|(_, pod)| pod.pod.ended && job.failed_pods == 0) {
        return Pending {
            is_routine: true,
            ..Pending::new(job.cause.code(), format!("{} has ended", job.cause.subject()))
        };
    }
    diagnosis::of_job(object, job, view, warning)
}

/// `None` while its command runs: nothing that befalls a sidecar is a reason to end that midway.
pub fn obstacle_to_job(object: &Object, job: &Job, view: &View, warning: Option<&Warning>) -> Option<Pending> {
    running_pod(object, view).is_none().then(|| obstacle(object, job, view, warning))
}

/// A task can end before its Job does, as when it runs out of attempts. The leader deletes that Job once it is
/// recorded.
pub fn earlier_jobs(view: &View) -> Option<Pending> {
    let is_of_a_run = |uid: &str| view.jobs().any(|(object, job)| object.uid == uid && job.cause == Cause::Run);
    let jobs = view.jobs().filter(|(object, job)| {
        matches!(job.cause, Cause::ReleaseCommand | Cause::Check | Cause::Start) && !job.is_held && !object.terminating
    });
    let pods = view
        .job_pods()
        .filter(|(object, pod)| object.part == Some(Part::Job) && pod.is_active() && !is_of_a_run(&pod.job_uid));
    let obstacle = jobs.map(|(object, _)| &**object).chain(pods.map(|(object, _)| object)).next()?;
    Some(Pending::new(Code::StillTerminating, format!("waiting for {}, of an earlier task, to end", obstacle.key)))
}

fn active_pod(plan: &JobPlan, view: &View) -> Option<Pending> {
    let (object, _) = view.pod_of_job(&plan.started.as_ref()?.uid).filter(|(_, pod)| pod.is_active())?;
    Some(leaving::wait(&format!("the pod of {}", plan.cause.subject()), [object]))
}

pub(super) fn await_records(run: &Run, seen: &Seen) -> StepResult {
    let until = run.waiting.began() + RECORD_PATIENCE;
    if seen.waited >= until || !has_unrecorded_runs(seen.view) {
        return StepResult::Next;
    }
    let pending = Pending::new(Code::NotReady, "waiting for its last runs to be recorded");
    StepResult::Idle { pending, until }
}

pub(super) fn await_runs_ended(run: &Run, seen: &Seen) -> StepResult {
    let until = run.waiting.began() + RECORD_PATIENCE;
    let has_run = seen.view.jobs().any(|(object, job)| job.cause == Cause::Run && !object.terminating);
    if seen.waited >= until || !has_run {
        return StepResult::Next;
    }
    StepResult::Idle { pending: Pending::new(Code::StillTerminating, "ending its runs"), until }
}

/// The leader deletes a scheduled Job once it has recorded it.
pub fn has_unrecorded_runs(view: &View) -> bool {
    let mut scheduled = view.jobs().filter(|(object, job)| job.cause == Cause::Schedule && !object.terminating);
    scheduled.any(|(object, _)| view.end_of_job(object).is_some())
}

//! Runs one Job. It changes nothing of the service, so there is no way back.

use super::{Commit, Decision, Situation};
use crate::{
    model::{
        outcome::{Code, Outcome},
        release::Release,
        run::Cause,
    },
    render::job::{self, OneOff},
    rollout::{self, Course, JobPlan, Program, Step, missing_objects},
};

/// `number` is that of the release, if it is recorded.
pub fn decide(
    release: Release,
    number: Option<i32>,
    run: OneOff,
    notes: Vec<String>,
    salt: &str,
    situation: &Situation,
) -> Result<Decision, Outcome> {
    let OneOff { cause, timeout, .. } = run;
    let is_jobs_own = run.command.is_none();
    let objects = job::one_off(&release, run, situation.settings, salt)?;
    let objects = objects.ok_or_else(|| Outcome::failed(Code::JobFailed, "the service has no pod to run it in"))?;
    let plan = JobPlan {
        key: objects.job.key.clone(),
        cause,
        release: number,
        template: job::template_digest(&release, salt).map(|digest| situation.settings.keys.keyed(&digest)),
        is_jobs_own,
        timeout,
        removal_deadline: release.removal_deadline(),
        started: None,
        outcome: None,
    };
    // A claim that is made anew here would look to the release as if it had never been gone.
    let facts = if objects.claims.is_empty() {
        Vec::new()
    } else {
        missing_objects::notes_on_volumes(&release, situation.state, situation.view)
    };

    let mut steps = if cause == Cause::Run { Vec::new() } else { vec![Step::AwaitEarlierJobs] };
    // An earlier Job may do this one's work, so the task only waits for it, and then decides anew.
    if cause == Cause::Run || rollout::earlier_jobs(situation.view).is_none() {
        steps.extend([
            Step::CreateJob { objects: Some(Box::new(objects)) },
            Step::RecordStart,
            Step::AwaitJob,
            Step::RecordEnd,
            Step::DeleteJob,
            Step::AwaitJobGone,
        ]);
    }
    let program = Program { facts, ..Program::new(steps, Course::Job(Box::new(plan)), notes) };
    Ok(Decision::run(program, Commit::Home(Box::new(release))))
}

/// Keeps a change from removing scheduled runs that have ended while no worker led.
pub fn after_records(mut decision: Decision, situation: &Situation) -> Decision {
    if let Decision::Run(program, Commit::State(..) | Commit::Forget) = &mut decision
        && rollout::has_unrecorded_runs(situation.view)
    {
        program.steps.insert(0, Step::AwaitRecords);
    }
    decision
}

//! Runs one Job. It changes nothing of the service, so there is no way back.

use super::{Commit, Decision, Situation};
use crate::{
    model::{
        definition::ServiceKind,
        kind::Kind,
        outcome::{Code, Outcome},
        release::Release,
        run::Cause,
    },
    render::{
        job::{self, Holder, OneOff},
        volumes,
    },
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
    let stays_in_line = job::stays_in_line(cause, &release);
    let holder = holder(&release, run.replica, situation);
    let objects = job::one_off(&release, run, holder, situation.settings, salt)?;
    let objects = objects.ok_or_else(|| Outcome::failed(Code::JobFailed, "the service has no pod to run it in"))?;
    let prepared = job::preparation_digest(&release, salt).filter(|_| cause != Cause::Check);
    let plan = JobPlan {
        key: objects.job.key.clone(),
        cause,
        release: number,
        template: prepared.map(|digest| situation.settings.keys.keyed(&digest)),
        is_jobs_own,
        holds_volume: cause == Cause::Run && stays_in_line,
        timeout,
        removal_deadline: release.removal_deadline(),
        started: None,
        outcome: None,
        checked: None,
    };
    // A claim that is made anew here would look to the release as if it had never been gone.
    let facts = if objects.claims.is_empty() {
        Vec::new()
    } else {
        missing_objects::notes_on_volumes(&release, situation.state, situation.view)
    };

    let mut steps = if stays_in_line { vec![Step::AwaitEarlierJobs] } else { Vec::new() };
    // An earlier Job may do this one's work, so the task only waits for it, and then decides anew.
    if !stays_in_line || rollout::earlier_jobs(situation.view).is_none() {
        let keys = objects.config.iter().map(|manifest| &manifest.key);
        let services = Vec::from_iter(keys.filter(|key| key.kind == Kind::Service).cloned());
        steps.push(Step::CreateJob { objects: Some(Box::new(objects)) });
        if !services.is_empty() {
            steps.push(Step::AwaitTarget(services));
        }
        steps.extend([Step::RecordStart, Step::AwaitJob, Step::RecordEnd, Step::DeleteJob, Step::AwaitJobGone]);
    }
    let program = Program { facts, ..Program::new(steps, Course::Job(Box::new(plan)), notes) };
    Ok(Decision::run(program, Commit::Home(Box::new(release))))
}

/// `None` if no pod has any of the job's persistent volumes, so that the scheduler may choose.
fn holder<'a>(release: &Release, replica: u32, situation: &Situation<'a>) -> Option<Holder<'a>> {
    let has_its_volume = |running: &&Release| {
        volumes::persistent(running).any(|had| volumes::persistent(release).any(|volume| volume.name == had.name))
    };
    let stable = situation.stable().map(|stable| &stable.release);
    let running = stable.into_iter().chain(situation.state.release()).find(has_its_volume)?;

    let member = format!("{}-{replica}", release.identity.object_name());
    let is_stateful = release.identity.kind == ServiceKind::Stateful;
    let of_jobs = situation.view.job_pods().map(|(object, job)| (object, &job.pod)).filter(|(_, pod)| !pod.ended);
    let pods = situation.view.pods().chain(of_jobs).filter(|(object, _)| !is_stateful || object.key.name == member);
    let placed = pods.filter_map(|(object, pod)| Some((object, pod, pod.life.node.as_deref()?)));
    // A pod that waits for the volume on another node is not ready.
    let (.., node) = placed.max_by_key(|(object, pod, _)| (pod.ready, !object.terminating))?;
    Some(Holder { node, tolerations: &running.pod_spec()?.tolerations })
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

//! What any task decides once its program has come to a check. It takes nothing from the definition, and has no guard.

use super::{facts::Result, input::Input};
use crate::{
    compose,
    controller::{Decision, job},
    model::{
        outcome::Outcome,
        release::{Commands, Numbered},
        run::Cause,
    },
    render::{check::Target, job::OneOff},
    rollout::{self, Course, Program, Step},
};

pub fn decide(input: &Input, program: &Program) -> Result {
    let latest = input.service.state().current.as_ref().ok_or_else(rollout::no_release)?;
    if !program.awaits_verdict() {
        return Ok(input.situation().keeping_its_record(program.clone(), latest));
    }
    Ok(run(input, program, latest)
        .unwrap_or_else(|failure| input.situation().keeping_its_record(program.clone().with_verdict(failure), latest)))
}

fn run(input: &Input, program: &Program, latest: &Numbered) -> std::result::Result<Decision, Outcome> {
    latest.release.require_open(&input.settings.keys)?;
    let is_of_stable_side = program.steps.iter().any(Step::awaits_stable_side);
    let canary = latest.release.canary_side().filter(|_| !is_of_stable_side);
    let mut release = canary.unwrap_or_else(|| latest.release.clone());
    let target = Target::new(&release, &format!("{}/{}/{}", input.task_id, latest.number, program.cursor));
    let (check, pod) = release.commands.check.as_ref().zip(release.pod.as_mut()).ok_or_else(rollout::no_release)?;
    let command = compose::check::prepare(check, target.address(), &mut pod.spec)?;
    let timeout = Commands::timeout(check.timeout_seconds);

    let run = OneOff { target: Some(target), ..OneOff::new(input.task_id, Cause::Check, Some(command), timeout) };
    let mut decision = job::decide(release, None, run, Vec::new(), &input.service.salt, &input.situation())?;
    if let Decision::Run(of_job, _) = &mut decision
        && let Course::Job(plan) = &mut of_job.course
    {
        plan.checked = Some(Box::new(program.clone()));
    }
    Ok(decision)
}

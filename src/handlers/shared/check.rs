//! What any task decides once its program has come to a check. It takes nothing from the definition, and has no guard.

use super::{facts::Result, input::Input};
use crate::{
    compose,
    controller::{Commit, Decision, Record, job},
    model::{
        outcome::Outcome,
        release::{Candidate, Commands, Numbered},
        run::Cause,
    },
    render::{check::Target, job::OneOff},
    rollout::{self, Course, Goal, Program, Step},
};

pub fn decide(input: &Input, program: &Program) -> Result {
    let latest = input.service.state().current.as_ref().ok_or_else(rollout::no_release)?;
    if !program.awaits_verdict() {
        return Ok(go_on(input, program.clone(), latest));
    }
    Ok(run(input, program, latest)
        .unwrap_or_else(|failure| go_on(input, program.clone().with_verdict(failure), latest)))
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

/// The service's record stays as that program has made it.
fn go_on(input: &Input, program: Program, latest: &Numbered) -> Decision {
    let state = input.service.state();
    let candidate = state.candidate.as_ref().map(|it| Candidate { purpose: it.purpose, stable: it.stable.number });
    let record = Record { candidate, sound_paths: state.sound_paths.clone(), ..Record::default() };
    let goal = Goal::recorded(latest.clone(), state.open, input.settings);
    Decision::run(program, Commit::State(Some(Box::new(goal)), record))
}

//! Takes a program from its cursor to its end.

use std::time::Duration;

use super::{
    Attempt, Halt, Result, begin, exhausted,
    facts::imports,
    interrupts::{self, Intent},
    job::Follower,
    quoting::{self, Masked},
    read,
    view::Overlay,
    wait::{Waiter, Woken},
    write::Writer,
};
use crate::{
    controller::{
        Decision,
        undo::{self, Failure},
    },
    db::services::Wanted,
    model::{kind::LogSource, outcome::Outcome, run::Cause, task::Task, text},
    rollout::{self, Action, Course, Effect, Findings, Goal, JobEffect, Program, Report, Run, Seen, Setback, Wait},
    store::{Owner, View},
};

pub struct Runner<'a> {
    attempt: &'a Attempt<'a>,
    task: Task,
    program: Program,
    /// While the task is parked, this is only an outline.
    goal: Option<Goal>,
    owner: Option<Owner>,
    overlay: Overlay,
    run: Run,
    waiter: Waiter<'a>,
    job: Follower<'a>,
    interruption: Option<Outcome>,
}

/// How a program has ended.
pub enum Ending {
    Task(Result<Outcome>, Findings),
    /// It has succeeded, and has a sequel.
    Part(Box<Program>),
}

impl<'a> Runner<'a> {
    pub fn new(
        attempt: &'a Attempt<'a>,
        task: Task,
        program: Program,
        goal: Option<Goal>,
        owner: Option<Owner>,
        overlay: Overlay,
        run: Run,
    ) -> Self {
        let waiter = Waiter::new(attempt);
        let job = Follower::new(attempt);
        Self { attempt, task, program, goal, owner, overlay, run, waiter, job, interruption: None }
    }

    pub async fn run(mut self) -> Ending {
        let result = match self.run_steps().await {
            Ok(None) => return Ending::Part(Box::new(self.program)),
            Ok(Some(outcome)) => Ok(outcome),
            Err(halt) if halt.postpones() => match interrupts::ask(self.attempt, self.intent()).await {
                Ok(Some(interruption)) => Ok(self.program.cut_short(interruption)),
                Ok(None) => Err(halt),
                Err(other) => Err(other),
            },
            Err(halt) => Err(halt),
        };
        Ending::Task(result, self.run.findings)
    }

    /// `None` if the task goes on with a sequel.
    async fn run_steps(&mut self) -> Result<Option<Outcome>> {
        let mut report = None;
        loop {
            self.attempt.lease.check()?;
            let effect = self.advance(report.take());
            if needs_slot(&effect) {
                self.stop_waiting().await?;
            }
            let answer = match effect {
                Effect::Proceed => continue,
                Effect::Wait(wait) => {
                    self.wait(wait).await?;
                    continue;
                }
                Effect::Write(actions) => self.write(actions).await,
                Effect::Read(read) => read::perform(self.attempt, read).await,
                Effect::Sleep(pause) => {
                    tokio::time::sleep(pause).await;
                    Ok(Report::Done)
                }
                Effect::Checkpoint(cursor) => self.checkpoint(cursor).await,
                Effect::Fail { outcome, log } => self.fail(outcome, log).await,
                Effect::Job(effect) => Box::pin(self.job.perform(effect, &mut self.program, &self.run)).await,
                Effect::GoBack(setback) => match self.go_back(setback).await? {
                    Some(outcome) => return Ok(Some(outcome)),
                    None => continue,
                },
                Effect::Reconsider => {
                    let reason = match self.program.job() {
                        Some(_) => self.job.reconsider(&self.program).await?,
                        None => "its dependencies are ready".into(),
                    };
                    return Err(Halt::Later { reason, delay: Duration::ZERO });
                }
                Effect::GoOn => return Ok(None),
                Effect::End(outcome) => return Ok(Some(outcome)),
            };
            report = Some(self.or_failure(answer)?);
        }
    }

    fn advance(&mut self, report: Option<Report>) -> Effect {
        let context = self.attempt.context;
        let view = self.view();
        let seen = Seen {
            goal: self.goal.as_ref(),
            owner: self.owner.as_ref(),
            view: &view,
            view_of: &|owner| context.store.view(owner),
            settings: &context.settings,
            waited: self.attempt.lease.waited(),
            interruption: self.interruption.as_ref(),
        };
        rollout::advance(&self.program, &mut self.run, report, &seen)
    }

    fn view(&mut self) -> View {
        self.overlay.view(&self.attempt.context.store, self.owner.as_ref())
    }

    /// A refusal is the program's to deal with. So is the last passing error, or else a half-applied
    /// release would stay.
    fn or_failure(&self, answer: Result<Report>) -> Result<Report> {
        match answer {
            Err(Halt::End(outcome)) => Ok(Report::Failed(outcome)),
            Err(Halt::Retry(error)) if self.attempt.is_last() => {
                Ok(Report::Failed(exhausted(self.attempt.context.max_attempts, &error)))
            }
            other => other,
        }
    }

    fn intent(&self) -> Intent<'_> {
        match &self.program.course {
            Course::Preparing => Intent::Postponed(&self.task),
            Course::Job(plan) if plan.cause == Cause::Start => Intent::OwnJob(plan.template.as_deref()),
            Course::Job(_) => Intent::AfterJob,
            Course::Forward { way_back: None, .. } => Intent::Unknown,
            Course::Forward { .. } | Course::Back { .. } => Intent::Recorded,
        }
    }

    async fn write(&mut self, actions: Vec<Action>) -> Result<Report> {
        let view = self.view();
        let goal = self.goal.as_ref();
        let mut writer = Writer { attempt: self.attempt, goal, view, overlay: &mut self.overlay, run: &mut self.run };
        for action in actions {
            writer.perform(action).await?;
        }
        Ok(Report::Done)
    }

    async fn checkpoint(&mut self, cursor: usize) -> Result<Report> {
        self.program.move_cursor(cursor, self.attempt.lease.waited());
        let db = &self.attempt.context.db;
        let is_held = db.checkpoint(&self.attempt.task.lease_id, &self.program, self.run.writes()).await?;
        if is_held { Ok(Report::Done) } else { Err(Halt::LeaseLost) }
    }

    async fn wait(&mut self, wait: Wait) -> Result {
        if self.waiter.listen(wait.on.as_ref()) {
            return Ok(());
        }
        if self.waiter.is_to_report(&wait.pending) {
            // Without the secrets to mask, the message stays unsaid.
            if let Ok(masked) = self.mask_again().await {
                let message = masked.text_for(Some(wait.pending.code), &wait.pending.message);
                self.attempt.report_wait(message, wait.gives_up_in).await;
            }
            if self.waiter.is_parked() {
                self.attempt.forget_secrets();
            }
        }
        if self.waiter.must_park(&wait) {
            self.waiter.park();
            self.attempt.forget_secrets();
            if let Some(goal) = &mut self.goal {
                goal.shrink();
            }
        }
        while self.waiter.sleep(&wait).await == Woken::ByLease {
            self.attempt.lease.check()?;
            let interrupts = self.attempt.lease.interrupts();
            self.interruption = match interrupts::judge(self.attempt, &interrupts, self.intent()).await {
                Ok(interruption) => interruption,
                Err(halt @ (Halt::Later { .. } | Halt::End(_))) => return Err(halt),
                // The next renewal asks again.
                Err(_) => None,
            };
            if self.interruption.is_some() || self.attempt.context.health.missing().store_is_ready() {
                break;
            }
        }
        Ok(())
    }

    async fn stop_waiting(&mut self) -> Result {
        if self.is_goal_an_outline() {
            self.goal = self.read_goal().await?;
        }
        self.waiter.stop();
        Ok(())
    }

    /// Masks what parking has dropped, and the values that the pods borrow from others' Secrets. The answer is about
    /// the pods that the program waits for.
    async fn mask_again(&mut self) -> Result<Masked> {
        let of_job = Box::pin(self.job.mask(&self.program)).await?;
        let whole = if self.is_goal_an_outline() { self.read_goal().await? } else { None };
        let of_service = quoting::mask_borrowed(self.attempt, whole.as_ref().or(self.goal.as_ref())).await?;
        Ok(if self.program.job().is_some() { of_job } else { of_service })
    }

    fn is_goal_an_outline(&self) -> bool {
        self.waiter.is_parked() && self.goal.is_some()
    }

    /// Reads what parking has dropped, and masks its secrets.
    async fn read_goal(&self) -> Result<Option<Goal>> {
        let service = self.attempt.snapshot(begin::reading_to_go_on(&self.task)).await?;
        let state = service.state();
        self.attempt.mask(state.release());
        Ok(state.current.clone().map(|latest| Goal::recorded(latest, state.open, &self.attempt.context.settings)))
    }

    async fn fail(&mut self, outcome: Outcome, log: Option<LogSource>) -> Result<Report> {
        let masked = self.mask_again().await?;
        Ok(Report::Failed(quoting::failure(self.attempt, outcome, log, masked).await))
    }

    /// Commits the way back, and makes it the program. Where there is none, it returns the outcome.
    async fn go_back(&mut self, mut setback: Setback) -> Result<Option<Outcome>> {
        let (Setback::Refused(outcome) | Setback::Unhealthy(outcome)) = &mut setback;
        // The program stores this, and a later attempt no longer has the failed release's secrets.
        outcome.message = self.attempt.presentable(&outcome.message);
        let outcome = outcome.clone();
        let view = self.view();
        let (Some(way_back), Some(goal)) = (self.program.way_back_at(self.run.cursor), &self.goal) else {
            return Ok(Some(self.program.cut_short(outcome)));
        };

        let context = self.attempt.context;
        let service = &goal.release.identity.service_id;
        let (previous, last_good) = match way_back.previous {
            Some(number) => (
                context.db.release(service, Wanted::Number(number)).await?,
                context.db.release(service, Wanted::GoodUpTo(number)).await?,
            ),
            None => (None, None),
        };
        if let Some(refusal) =
            previous.iter().chain(&last_good).find_map(|it| it.release.require_open(context.db.keys()).err())
        {
            self.run.findings.is_stable = !self.program.pins_services();
            let note = format!("it was not rolled back, because {}", refusal.message);
            return Ok(Some(self.program.cut_short(outcome.noting([note]))));
        }
        let failed = &goal.release;
        let settings = &context.settings;
        let failure = Failure { program: &self.program, way_back, failed, previous, last_good, view: &view, settings };
        match imports::noting_outdated(self.attempt, undo::decide(setback, &failure), failed).await? {
            Decision::End(outcome, findings) => {
                self.run.findings.is_stable = findings.is_stable;
                Ok(Some(outcome))
            }
            Decision::Run(program, commit) => {
                self.goal = begin::commit(self.attempt, &program, commit, "automatic_rollback").await?;
                self.program = *program;
                self.run.turn_back();
                self.waiter.turn_back();
                let cause = text::headline(&outcome.message);
                self.attempt.report(&format!("going back, because of this: {cause}")).await;
                Ok(None)
            }
        }
    }
}

/// A parked task waits, reads and ends without waking. For anything else it needs its whole release too.
fn needs_slot(effect: &Effect) -> bool {
    match effect {
        Effect::Proceed
        | Effect::Write(_)
        | Effect::Sleep(_)
        | Effect::Checkpoint(_)
        | Effect::GoBack(_)
        | Effect::GoOn => true,
        Effect::Job(effect) => !matches!(effect, JobEffect::PassOnOutput(_)),
        Effect::Wait(_) | Effect::Read(_) | Effect::Fail { .. } | Effect::Reconsider | Effect::End(_) => false,
    }
}

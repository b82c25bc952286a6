//! Takes a program from its cursor to its end.

use std::time::Duration;

use futures::FutureExt;

use super::{
    Attempt, Halt, Result, cohort, commit, endpoints, exhausted,
    interrupts::{self, Intent},
    issuance,
    job::Follower,
    quoting::{self, Masked},
    read,
    view::Overlay,
    wait::{Waiter, Woken},
    write::Writer,
};
use crate::{
    handlers,
    model::{
        cohort::{Milestone, News},
        kind::LogSource,
        outcome::Outcome,
        run::Cause,
        task::Task,
        text,
    },
    rollout::{
        self, Action, Carryover, Course, Effect, Findings, Goal, JobEffect, Polled, Program, Report, Run, Seen, Wait,
    },
    store::{Owner, View},
};

pub struct Runner<'a> {
    attempt: &'a Attempt<'a>,
    task: &'a Task,
    program: Program,
    /// While the task is parked, or is large and waits, this is only an outline.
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
    /// Its findings and its carryover are committed, and the handler is to be asked again.
    Program(Option<Carryover>, Overlay),
}

/// Where the steps have led.
enum Reached {
    Outcome(Outcome),
    NextDecision(Option<Carryover>),
}

impl<'a> Runner<'a> {
    pub fn new(
        attempt: &'a Attempt<'a>,
        task: &'a Task,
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

    pub fn park_at_once(&mut self) {
        self.waiter.park_at_once();
    }

    pub async fn run(mut self) -> Ending {
        let result = match self.run_steps().await {
            Ok(Reached::NextDecision(carryover)) => return Ending::Program(carryover, self.overlay),
            Ok(Reached::Outcome(outcome)) => Ok(outcome),
            Err(halt) if halt.postpones() => match interrupts::ask(self.attempt, self.intent()).await {
                Ok(Some(interruption)) => Ok(self.program.cut_short(interruption)),
                Ok(None) => Err(halt),
                Err(other) => Err(other),
            },
            Err(halt) => Err(halt),
        };
        Ending::Task(result, self.run.findings)
    }

    async fn run_steps(&mut self) -> Result<Reached> {
        let mut report = None;
        loop {
            self.attempt.lease.check()?;
            let effect = self.advance(report.take());
            self.attempt.enter(self.program.phase_at(self.run.cursor));
            if needs_slot(&effect) {
                self.stop_waiting().await?;
            }
            let answer = match effect {
                Effect::Proceed => continue,
                Effect::Wait(wait) => {
                    self.wait(&wait).await?;
                    continue;
                }
                Effect::Write(actions) => self.write(actions).await,
                Effect::Read(read) => read::perform(self.attempt, read).await,
                Effect::Sleep(span) => Box::pin(self.pause(tokio::time::sleep(span).map(Ok))).await,
                Effect::Poll(condition) => Box::pin(self.poll(condition)).await,
                Effect::Checkpoint(cursor) => self.checkpoint(cursor).await,
                Effect::LetDependantsGo => self.let_dependants_go().await,
                Effect::Fail { outcome, log } => self.fail(outcome, log).await,
                Effect::Job(effect) => Box::pin(self.job.perform(effect, &mut self.program, &self.run)).await,
                Effect::DecideAgain(findings, carryover) => return Box::pin(self.end(findings, carryover)).await,
                Effect::End(outcome) => return Ok(Reached::Outcome(outcome)),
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
            Course::Preparing => Intent::Postponed(self.task),
            Course::Job(plan) if plan.cause == Cause::Start => Intent::OwnJob(&plan.template),
            Course::Job(plan) if plan.cause == Cause::Check => Intent::Recorded,
            Course::Job(_) => Intent::NotYet,
            Course::Forward { way_back: None, .. } => Intent::Unknown,
            Course::Forward { .. } => Intent::Recorded,
            Course::Back { .. } => Intent::Restored,
        }
    }

    async fn write(&mut self, actions: Vec<Action>) -> Result<Report> {
        let (attempt, view) = (self.attempt, self.view());
        let Self { goal, overlay, run, .. } = self;
        let mut writer = Writer { attempt, goal: goal.as_ref(), view: &view, overlay, run };
        for action in actions {
            writer.perform(action).await?;
        }
        Ok(Report::Done)
    }

    async fn poll(&mut self, condition: Polled) -> Result<Report> {
        let attempt = self.attempt;
        match condition {
            Polled::Endpoints(services) => self.pause(endpoints::wait_for(attempt, &services)).await,
            Polled::Certificates(secrets) => self.pause(issuance::wait_for(attempt, &secrets)).await,
        }
    }

    async fn checkpoint(&mut self, cursor: usize) -> Result<Report> {
        self.program.move_cursor(cursor, self.attempt.lease.waited(), &self.run.stragglers);
        let db = &self.attempt.context.db;
        let is_held = db.checkpoint(&self.attempt.task.lease_id, &self.program, Some(self.run.writes())).await?;
        if is_held { Ok(Report::Done) } else { Err(Halt::LeaseLost) }
    }

    async fn let_dependants_go(&self) -> Result<Report> {
        let Attempt { context, task, issue, .. } = self.attempt;
        if task.cohort_id.is_some() {
            // Dependants outside its app wait for the verdict.
            Box::pin(cohort::tell(self.attempt, News::reached(Milestone::Serving, None), None)).await?;
        } else if task.group_id.is_some() {
            issue(context.db.let_dependants_go(&task.lease_id).await?.ok_or(Halt::LeaseLost)?);
        }
        Ok(Report::Done)
    }

    async fn wait(&mut self, wait: &Wait) -> Result {
        if self.waiter.listen(wait.on.as_ref()) {
            return Ok(());
        }
        if self.waiter.is_to_report(&wait.pending) {
            // Without the secrets to mask, the message stays unsaid.
            if let Ok(masked) = self.mask_again().await {
                let message = masked.text_for(Some(wait.pending.code), &wait.pending.message);
                self.attempt.report_wait(message, wait.gives_up_in).await;
            }
        }
        if self.waiter.must_park(wait) {
            self.waiter.park();
        }
        while self.sleep(wait).await == Woken::ByLease {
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

    async fn sleep(&mut self, wait: &Wait) -> Woken {
        self.drop_bulk();
        self.waiter.sleep(wait).await
    }

    /// For the short waits in which a task keeps its slot.
    async fn pause(&mut self, pause: impl Future<Output = Result>) -> Result<Report> {
        self.drop_bulk();
        let result = pause.await;
        self.stop_waiting().await?;
        result.map(|()| Report::Done)
    }

    /// Nothing bounds how many tasks are parked, and others need a large task's memory. So neither waits with its bulk.
    fn drop_bulk(&mut self) {
        if self.waiter.is_parked() || self.attempt.memory.is_large() {
            self.attempt.forget_secrets();
            if let Some(goal) = self.goal.as_mut().filter(|goal| !goal.is_outline()) {
                goal.shrink();
            }
            self.attempt.memory.give_back();
        }
    }

    async fn stop_waiting(&mut self) -> Result {
        if self.is_goal_an_outline() {
            self.goal = self.read_goal().await?;
        }
        self.waiter.stop();
        Ok(())
    }

    /// Masks what a wait has dropped, and the values that the pods borrow from others' Secrets. The answer is about
    /// the pods that the program waits for.
    async fn mask_again(&mut self) -> Result<Masked> {
        let of_job = Box::pin(self.job.mask(&self.program)).await?;
        let whole = if self.is_goal_an_outline() { self.read_goal().await? } else { None };
        let of_service = quoting::mask_borrowed(self.attempt, whole.as_ref().or(self.goal.as_ref())).await?;
        Ok(if self.program.job().is_some() { of_job } else { of_service })
    }

    fn is_goal_an_outline(&self) -> bool {
        self.goal.as_ref().is_some_and(Goal::is_outline)
    }

    /// Reads what a wait has dropped, and masks its secrets.
    async fn read_goal(&self) -> Result<Option<Goal>> {
        let service = self.attempt.snapshot(handlers::reading_for_program(self.task)).await?;
        let state = service.state();
        self.attempt.mask(state.release());
        Ok(state.current.clone().map(|latest| Goal::recorded(latest, state.open, &self.attempt.context.settings)))
    }

    async fn fail(&mut self, outcome: Outcome, log: Option<LogSource>) -> Result<Report> {
        let masked = self.mask_again().await?;
        Ok(Report::Failed(quoting::failure(self.attempt, outcome, log, masked).await))
    }

    async fn end(&mut self, findings: Findings, mut carryover: Option<Carryover>) -> Result<Reached> {
        if let Some(quotation) = carryover.as_mut().and_then(Carryover::quotation_mut) {
            // This is stored, and a later attempt no longer has the failed release's secrets.
            *quotation = self.attempt.presentable(quotation);
        }
        commit::end(self.attempt, self.task, &self.program, &findings, carryover.as_ref()).await?;
        // Many tasks may have waited for the same thing, so each queues for the slot in which it goes on.
        if self.program.waits_for_others() {
            return Err(Halt::Later { reason: why_it_waits_no_more(&self.program).into(), delay: Duration::ZERO });
        }
        self.overlay.await_deletions(&self.attempt.context.store, self.owner.as_ref()).await;
        Ok(Reached::NextDecision(carryover))
    }
}

fn why_it_waits_no_more(program: &Program) -> &str {
    match program.job().map(|plan| &plan.outcome) {
        None => "the wait for its dependencies is over",
        Some(Some(outcome)) => text::headline(&outcome.message),
        Some(None) => "it decides anew, before any Job of its own has begun",
    }
}

/// A parked task waits, reads and ends without waking. For anything else it needs its whole release too.
fn needs_slot(effect: &Effect) -> bool {
    match effect {
        Effect::Proceed
        | Effect::Write(_)
        | Effect::Sleep(_)
        | Effect::Poll(_)
        | Effect::Checkpoint(_)
        | Effect::DecideAgain(..) => true,
        Effect::Job(effect) => !matches!(effect, JobEffect::PassOnOutput(_)),
        Effect::Wait(_) | Effect::Read(_) | Effect::LetDependantsGo | Effect::Fail { .. } | Effect::End(_) => false,
    }
}

//! A member's side of its cohort: tells the others what its handler has to tell, and waits for them.

use super::{
    Attempt, Halt, Result,
    decide::{self, Asker, Turn},
    interrupts::{self, Intent},
    kept,
};
use crate::{
    controller::Decision,
    db::{apps::OwnEnd, snapshot::Snapshot},
    model::{
        cohort::{Cohort, Milestone, Move, News, Seat},
        outcome::{Code, Outcome},
        task::Task,
    },
    rollout::{Carryover, Findings},
    store::View,
};

/// Asks the handler until it has decided, or has to wait.
pub async fn decide(
    attempt: &Attempt<'_>,
    cohort_id: &str,
    asker: Asker<'_>,
    carryover: Option<&Carryover>,
    service: &Snapshot,
    view: &View,
) -> Result<Decision> {
    let mut cohort = attempt.context.db.cohort(cohort_id).await?;
    loop {
        let lost = || Outcome::failed(Code::Internal, "the task is gone from its app's release");
        let seat = cohort.seat_of(asker.id).ok_or_else(lost)?;
        let step = match decide::take_turn(attempt, asker, Some(seat), carryover, service, view).await? {
            Turn::Decided(decision) => return Ok(decision),
            Turn::Moves(step) => step,
        };
        let news = match (interruption(attempt, asker.task, seat, &step).await?, step) {
            (Some(interruption), _) => News::GivesUp(interruption),
            (None, Move::Tell(news)) => news,
            (None, Move::Await(awaited)) => return Err(Halt::Awaits(awaited)),
        };
        if let News::Reached { milestone: Milestone::Checked, .. } = news {
            kept::store(attempt, service).await?;
        }
        cohort = tell(attempt, news, None).await?;
    }
}

/// A member asks before it waits, and before it starts pods that it would only have to take back.
async fn interruption(attempt: &Attempt<'_>, task: &Task, seat: Seat<'_>, step: &Move) -> Result<Option<Outcome>> {
    let is_worth_asking =
        matches!(step, Move::Await(_) | Move::Tell(News::Reached { milestone: Milestone::Replacing, .. }));
    if !is_worth_asking || seat.cohort.verdict.is_some() {
        return Ok(None);
    }
    let intent = if seat.has_reached(Milestone::Replacing) {
        Intent::Recorded
    } else if seat.cohort.number.is_some() && task.takes_definition() {
        Intent::Checked(task)
    } else {
        Intent::NotYet
    };
    interrupts::ask(attempt, intent).await
}

/// Stores the outcome of the member's own work in place of ending the task, which then waits for the verdict.
pub async fn conclude(attempt: &Attempt<'_>, outcome: Outcome, findings: Findings) -> Halt {
    let outcome = attempt.presentable_outcome(outcome);
    let news = News::of_outcome(&outcome);
    let (findings, carryover) = Carryover::of_own_work(outcome, findings);
    match tell(attempt, news, Some(OwnEnd { findings, carryover })).await {
        Ok(cohort) => {
            Halt::Awaits(cohort.wait_for_all(Milestone::Released).unwrap_or(cohort.all_at(Milestone::Released)))
        }
        Err(halt) => halt,
    }
}

pub async fn tell(attempt: &Attempt<'_>, news: News, end: Option<OwnEnd<Findings, Carryover>>) -> Result<Cohort> {
    let Attempt { context, task, issue, .. } = attempt;
    let told = context.db.tell_cohort(&task.lease_id, &news, end.as_ref(), context.kept_releases).await?;
    let told = told.ok_or(Halt::LeaseLost)?;
    issue(told.tickets);
    context.outbox.notify_one();
    Ok(told.cohort)
}

//! Calls a task's handler, again and again, until it has all the facts that it needs.

use std::time::Duration;

use jiff::Timestamp;

use super::{Attempt, Halt, Result, facts::needs::meet};
use crate::{
    controller::Decision,
    db::snapshot::Snapshot,
    handlers::{self, Answer, Drafts, Facts, Input},
    model::{
        cohort::{Move, Seat},
        json,
        mark::Mark,
        outcome::{Code, Outcome},
        task::Task,
    },
    rollout::Carryover,
    store::View,
};

/// How long a member stays away when its turn has not come after all.
const EARLY_PAUSE: Duration = Duration::from_secs(1);
/// How many times its definition's size a release may have, and still fit the room that was made for that.
const USUAL_GROWTH: usize = 4;

/// The task for which a handler decides.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub id: &'a str,
    pub task: &'a Task,
    pub is_member: bool,
    pub is_dry_run: bool,
    pub queued_for: Option<&'a Mark>,
}

pub enum Turn {
    Decided(Decision),
    Moves(Move),
}

/// It writes nothing, so it can also tell what another task of the same service would do.
pub async fn decide(
    attempt: &Attempt<'_>,
    asker: Asker<'_>,
    carryover: Option<&Carryover>,
    service: &Snapshot,
    view: &View,
) -> Result<Decision> {
    match take_turn(attempt, asker, None, carryover, service, view).await? {
        Turn::Decided(decision) => Ok(decision),
        Turn::Moves(_) => Err(Outcome::failed(Code::Internal, "a task of no app has turned to its app").into()),
    }
}

pub async fn take_turn(
    attempt: &Attempt<'_>,
    Asker { id: task_id, task, is_member, is_dry_run, queued_for }: Asker<'_>,
    seat: Option<Seat<'_>>,
    carryover: Option<&Carryover>,
    service: &Snapshot,
    view: &View,
) -> Result<Turn> {
    let settings = &attempt.context.settings;
    // Without the box, its two releases would be a part of every task's state.
    let mut drafts = Box::<Drafts>::default();
    let mut facts = Facts::default();
    // What a handler has drafted must fit what it sees of the service in its next call.
    let now = Timestamp::now();
    loop {
        let input = Input {
            task_id,
            is_member,
            seat,
            is_dry_run,
            queued_for,
            suspension: attempt.task.suspension,
            carryover,
            service,
            view,
            settings,
            now,
            facts: &facts,
            drafts: &drafts,
        };
        let answer = handlers::ask(task, &input);
        // A small definition can expand to megabytes, and a small release can go back to a large one.
        let bytes = size_of_releases(&drafts, &facts) / USUAL_GROWTH;
        if bytes > attempt.memory.bytes() {
            drop(answer);
            (*drafts, facts) = Default::default();
            attempt.make_room(bytes).await?;
            continue;
        }
        match answer {
            Answer::Decided(decision) => return Ok(Turn::Decided(decision)),
            Answer::Moves(step) => return Ok(Turn::Moves(step)),
            Answer::Early(reason) => return Err(Halt::Later { reason, delay: EARLY_PAUSE }),
            Answer::Needs(need) => meet(attempt, need, task_id, service, view, &mut facts).await?,
        }
    }
}

/// Of those that a handler has composed or asked for, beside what its snapshot has.
fn size_of_releases(drafts: &Drafts, facts: &Facts) -> usize {
    let earlier = [&facts.release, &facts.good_release].into_iter().flatten().flatten();
    drafts.bytes() + earlier.map(|numbered| json::size(&numbered.release)).sum::<usize>()
}

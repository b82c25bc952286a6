//! Runs a task: has its handler decide, commits the program, and brings about each effect that
//! [`advance`](crate::rollout::advance) names. All of a task's writes to the cluster are made here,
//! under its lease.
//!
//! A resumed task takes the same way. It only finds its program stored, and so runs no guard again.

mod apply;
mod attempt;
mod begin;
mod context;
mod decide;
pub mod facts;
mod halt;
mod inspect;
pub mod interrupts;
mod job;
mod policy;
pub mod preview;
mod quoting;
mod read;
mod registry;
mod runner;
mod view;
mod wait;
mod write;

use self::{begin::Beginning, interrupts::Intent, runner::Ending};
use crate::{
    model::{outcome::Outcome, task::TaskType},
    rollout::Findings,
};

pub use self::{
    attempt::Attempt,
    context::Context,
    halt::{Halt, Result, exhausted},
};

/// Runs a task as far as this attempt gets. The findings are to be stored with an outcome.
pub async fn run(attempt: &Attempt<'_>) -> (Result<Outcome>, Findings) {
    let (mut result, findings) = run_programs(attempt).await;
    let rebuilds = matches!(attempt.task.r#type.parse(), Ok(TaskType::Converge | TaskType::GroupConverge));
    if rebuilds && let Ok(outcome) | Err(Halt::End(outcome)) = &mut result {
        *outcome = outcome.clone().noting(registry::lost_credentials(attempt).await);
    }
    (result, findings)
}

async fn run_programs(attempt: &Attempt<'_>) -> (Result<Outcome>, Findings) {
    let mut earlier = None;
    loop {
        match begin::begin(attempt, earlier.as_deref()).await {
            Ok(Beginning::Run(runner)) => match runner.run().await {
                Ending::Task(result, findings) => return (result, findings),
                Ending::Part(program) => earlier = Some(program),
            },
            Ok(Beginning::End(outcome, findings)) => return (Ok(outcome), findings),
            Err(halt) if halt.postpones() => {
                let interruption = interrupts::ask(attempt, Intent::Unknown).await;
                return (interruption.and_then(|outcome| outcome.ok_or(halt)), Findings::default());
            }
            Err(halt) => return (Err(halt), Findings::default()),
        }
    }
}

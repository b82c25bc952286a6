//! Runs a task: has its handler decide, commits the program, and brings about each effect that
//! [`advance`](crate::rollout::advance) names. All of a task's writes to the cluster are made here,
//! under its lease.
//!
//! A resumed task takes the same way. It only finds its program stored, and so runs no guard again.

mod apply;
mod attempt;
mod begin;
pub mod borrowed;
pub mod budgets;
pub mod clock;
mod decide;
pub mod dns;
pub mod entrance;
mod imports;
mod inspect;
pub mod interrupts;
mod job;
pub mod lease;
mod policy;
pub mod preview;
mod quoting;
mod read;
mod registry;
mod runner;
pub mod slots;
mod view;
mod wait;
mod write;

use std::{sync::Arc, time::Duration};

use tokio::sync::Notify;

pub use self::attempt::Attempt;
use self::{begin::Beginning, interrupts::Intent, runner::Ending};
use crate::{
    cluster::Cluster,
    db::{
        self, Db,
        batches::Batches,
        snapshot::{Reading, Snapshot},
    },
    health::Health,
    model::{
        outcome::{Code, Outcome},
        task::TaskType,
        text,
    },
    render::RenderSettings,
    rollout::Findings,
    store::Store,
};

/// What all of a worker's tasks share.
pub struct Context {
    pub db: Db,
    /// By tenant, so that one tenant's large definitions hold up no other's.
    pub snapshots: Batches<(Option<String>, Reading), String, db::Result<Snapshot>>,
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub health: Arc<Health>,
    pub settings: RenderSettings,
    pub dns: dns::Resolver,
    pub kept_releases: u16,
    pub max_attempts: u32,
    /// Told when an event has been put into the outbox.
    pub outbox: Arc<Notify>,
}

/// Why an attempt stops short.
#[derive(Debug)]
pub enum Halt {
    End(Outcome),
    /// A passing error. It costs an attempt.
    Retry(String),
    /// Something that the worker needs is down. It costs none.
    Outage(String),
    /// Someone holds a lock that the task needs, and is named if known. It costs no attempt or slot.
    Locked(Option<String>),
    /// The task can't decide here and now, and goes back to the head of its line.
    Later {
        reason: String,
        delay: Duration,
    },
    /// The worker is shutting down.
    HandOver,
    LeaseLost,
}

pub type Result<T = ()> = std::result::Result<T, Halt>;

impl Halt {
    /// Whether the task will be out of reach of its interrupts for a while.
    fn postpones(&self) -> bool {
        matches!(self, Self::Retry(_) | Self::Outage(_) | Self::Locked(_) | Self::Later { .. })
    }
}

impl From<Outcome> for Halt {
    fn from(outcome: Outcome) -> Self {
        Self::End(outcome)
    }
}

impl From<db::Error> for Halt {
    fn from(error: db::Error) -> Self {
        match error {
            db::Error::Locked(holder) => Self::Locked(holder),
            _ if error.is_outage() => Self::Outage(error.to_string()),
            _ if error.is_domain_taken() => Outcome::failed(Code::DomainTaken, error.to_string()).into(),
            _ if error.is_namespace_taken() => Outcome::failed(Code::NotOurs, error.to_string()).into(),
            _ => Self::Retry(error.to_string()),
        }
    }
}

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

pub fn exhausted(attempts: u32, last: &str) -> Outcome {
    Outcome::failed(Code::AttemptsExhausted, format!("gave up after {}: {last}", text::count(attempts, "attempt")))
}

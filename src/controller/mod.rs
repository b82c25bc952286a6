//! Carries out what a handler has decided, from shared steps: plan, apply, wait, prune.

mod apply;
pub mod change;
pub mod cleanup;
mod diagnosis;
pub mod dns;
mod drift;
mod interrupt;
pub mod lease;
pub mod plan;
mod plugins;
pub mod preview;
pub mod registry;
pub mod removal;
mod rollout;
mod undo;
mod volumes;
mod wait;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use self::lease::Lease;
pub use self::rollout::is_ready;
use crate::{
    cluster::{self, Cluster},
    db::{
        self, Db,
        ledger::{Claimed, Learned},
        services::StateChange,
        snapshot::Snapshot,
    },
    health::Health,
    model::{
        outcome::{Code, Outcome},
        release::Release,
        text,
    },
    render::Style,
    store::{Owner, Store, View},
};

/// What all of a worker's tasks share.
pub struct Context {
    pub db: Db,
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub health: Arc<Health>,
    pub style: Style,
    pub dns: dns::Resolver,
    pub kept_releases: u16,
    pub max_attempts: u32,
    /// Told when an event has been put into the outbox.
    pub outbox: Arc<Notify>,
}

/// One try at a task, under one lease.
pub struct Attempt<'a> {
    pub context: &'a Context,
    pub task: &'a Claimed,
    pub lease: &'a Lease,
    /// The service as it was when the attempt began. Empty for a task that has none.
    pub service: Snapshot,
    pub learned: Learned,
    /// What the task means to release. An upgrade behind it that would release anything else
    /// ends its waiting.
    pub intent: Option<Release>,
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
    /// The task waits for something without holding a slot.
    Snooze(String),
    /// The worker is shutting down.
    HandOver,
    LeaseLost,
}

pub type Step<T = ()> = Result<T, Halt>;

/// How long a snoozing task stays away.
pub const SNOOZE: Duration = Duration::from_secs(1);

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

/// What a task has committed to. A later attempt goes on from this, and runs no guard again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Apply the service's current release.
    Change(change::Change),
    /// The change failed, and the current release is the way back.
    Undo(undo::Undo),
    Close(Outcome),
    CleanUp(cleanup::CleanUp),
}

impl Attempt<'_> {
    pub async fn resume(&mut self, decision: Decision) -> Step<Outcome> {
        let current = self.service.state().current.clone();
        if matches!(decision, Decision::Undo(_)) {
            self.intent = current.as_ref().map(|current| current.release.clone());
        }
        match decision {
            Decision::Change(change) => self.carry_out(change, current.ok_or_else(no_release)?).await,
            Decision::Undo(undo) => self.go_back(undo, current).await,
            Decision::Close(success) => self.finish_closing(success).await,
            Decision::CleanUp(clean_up) => self.finish_cleaning(clean_up).await,
        }
    }

    pub fn view(&self) -> View {
        self.context.store.view(&self.owner())
    }

    /// A service of which nothing is recorded has no namespace, and so owns no object.
    fn owner(&self) -> Owner {
        Owner::new(self.service.namespace.as_deref().unwrap_or_default(), &self.service.id)
    }

    /// Commits a decision, and returns the number of the service's release. The deadline starts anew.
    async fn decide(&self, decision: &Decision, change: StateChange<'_>) -> Step<i32> {
        self.lease.fence().await?;
        self.lease.reset_waited();
        self.context
            .db
            .decide(&self.task.hold, decision, &change, self.context.kept_releases)
            .await?
            .ok_or(Halt::LeaseLost)
    }

    /// Makes one write to the cluster, if the lease allows.
    async fn write<T>(&self, call: impl Future<Output = cluster::Result<T>>) -> Step<cluster::Result<T>> {
        let write = self.lease.begin_write().await?;
        let result = call.await;
        if !matches!(result, Err(cluster::Error::Unreachable(_))) {
            write.answered();
        }
        Ok(result)
    }

    /// Works out whose fault an error from the API server is. `doing` completes "could not …".
    async fn blame(&self, error: cluster::Error, doing: impl std::fmt::Display) -> Halt {
        let message = format!("could not {doing}: {error}");
        // A server that is starting, or has lost etcd, gives all sorts of answers.
        if error.is_outage() || self.context.cluster.ping().await.is_err() {
            Halt::Outage(message)
        } else if !error.is_refusal() {
            Halt::Retry(message)
        } else if message.contains("provided port is already allocated") {
            Outcome::failed(Code::NodePortTaken, message).into()
        } else {
            Outcome::failed(Code::ClusterRefused, message).into()
        }
    }

    async fn or_blame<T>(&self, result: cluster::Result<T>, doing: impl std::fmt::Display) -> Step<T> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.blame(error, doing).await),
        }
    }
}

pub fn exhausted(attempts: u32, last: &str) -> Outcome {
    Outcome::failed(Code::AttemptsExhausted, format!("gave up after {}: {last}", text::count(attempts, "attempt")))
}

fn no_release() -> Outcome {
    Outcome::failed(Code::Internal, "the release that this task made is gone from the database")
}

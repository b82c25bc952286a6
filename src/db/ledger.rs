//! A task's life after intake: claim, progress, and the two ways to let go of it.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Db, Result, json, parsed};
use crate::model::{
    name::Id,
    outcome::{Outcome, State},
    release::Write,
    task::TaskType,
};

/// A dead worker's task moves on after this long and one round of rescue.
pub const LEASE: Duration = Duration::from_secs(10);

/// Tells the pool that a task has become runnable.
#[derive(Clone, Debug, Deserialize)]
pub struct Ticket {
    pub id: String,
    pub traceparent: Option<String>,
}

/// Proves who may write for a task.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Hold {
    pub id: String,
    pub worker_id: String,
    pub lease: i32,
}

#[derive(Deserialize)]
pub struct Claimed {
    #[serde(flatten)]
    pub hold: Hold,
    pub r#type: String,
    pub service_id: Option<Id>,
    pub group_id: Option<String>,
    pub body: Value,
    pub password: Option<String>,
    pub traceparent: Option<String>,
    pub message: Option<String>,
    pub decision: Option<Value>,
    pub cancel_requested: bool,
    /// Passing errors, and lapses whose holder never came back.
    pub strikes: u32,
    pub waited_ms: u64,
    pub queued_seconds: f64,
}

/// What the ledger has to tell a running task.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Orders {
    /// What remains of the lease.
    pub left_seconds: f64,
    pub cancel: bool,
    /// The type and id of a task behind it that ends its waiting.
    pub interrupter: Option<String>,
    /// The last upgrade behind it, which ends its waiting if it would release something else.
    pub upgrade: Option<QueuedUpgrade>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct QueuedUpgrade {
    pub id: String,
    pub configs: Option<BTreeMap<String, String>>,
}

/// What a task found out about its service, to be stored with its outcome.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Learned {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes: Option<Vec<Write>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_release: Option<i32>,
    /// The only domains that the service still serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domains: Option<Vec<String>>,
}

/// Why and for how long a task goes back to the head of its line.
#[derive(Clone, Debug)]
pub struct Postponement {
    pub message: String,
    pub delay: Duration,
    pub costs_attempt: bool,
    pub waited: Duration,
}

/// A member of a group, or a member's prerequisite.
#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub service_id: String,
    pub state: State,
    pub code: Option<String>,
    /// The start of its outcome, if that was a bad one.
    pub message: Option<String>,
}

impl Db {
    /// Takes a lapsed task, or else the next tenant's oldest that has been runnable for `min_age`.
    pub async fn claim(&self, worker: &str, min_age: Duration) -> Result<Option<Claimed>> {
        let claim = sqlx::query_scalar!(
            "select towline.claim($1, $2, make_interval(secs => $3), make_interval(secs => $4))",
            worker,
            TaskType::NAMES as &[&str],
            LEASE.as_secs_f64(),
            min_age.as_secs_f64()
        );
        parsed(self.run(async |db| claim.fetch_one(db).await).await?)
    }

    /// Extends leases, and saves how long each task has waited. A lease that is missing from the
    /// answer is lost.
    pub async fn renew(&self, worker: &str, held: &[(Hold, Duration)]) -> Result<Vec<(Hold, Orders)>> {
        let ids: Vec<&str> = held.iter().map(|(hold, _)| &*hold.id).collect();
        let leases: Vec<i32> = held.iter().map(|(hold, _)| hold.lease).collect();
        let waits: Vec<i64> = held.iter().map(|(_, waited)| waited.as_millis() as i64).collect();
        let renewal = sqlx::query_scalar!(
            "select towline.renew($1, $2, $3, $4, make_interval(secs => $5))",
            worker,
            &ids as &[&str],
            &leases,
            &waits,
            LEASE.as_secs_f64()
        );
        parsed(self.run(async |db| renewal.fetch_one(db).await).await?)
    }

    pub async fn report_progress(&self, hold: &Hold, message: &str) -> Result<()> {
        // `is true` keeps the plan off the index of running tasks, which it would have to read whole.
        let report = sqlx::query!(
            "with changed as (
                 update towline.tasks t set message = $4
                 where id = $1 and worker_id = $2 and lease = $3 and (state = 'running') is true and message <> $4 returning t)
             select from changed, towline.announce(t), towline.skip_flush()",
            hold.id,
            hold.worker_id,
            hold.lease,
            message
        );
        self.run(async |db| report.execute(db).await).await.map(drop)
    }

    /// Records the outcome, and returns tickets for what was behind it; `None` if the lease is lost.
    pub async fn finish(&self, hold: &Hold, outcome: &Outcome, learned: &Learned) -> Result<Option<Vec<Ticket>>> {
        let finish = sqlx::query_scalar!(
            "select towline.finish($1, $2, $3, $4, $5)",
            hold.id,
            hold.worker_id,
            hold.lease,
            json(outcome),
            json(learned)
        );
        parsed(self.run(async |db| finish.fetch_one(db).await).await?)
    }

    /// Gives a task back, and keeps its place in line. False if the lease is lost.
    pub async fn postpone(&self, hold: &Hold, until: &Postponement) -> Result<bool> {
        let postpone = sqlx::query_scalar!(
            r#"select towline.postpone($1, $2, $3, $4, make_interval(secs => $5), $6, $7) as "held!""#,
            hold.id,
            hold.worker_id,
            hold.lease,
            until.message,
            until.delay.as_secs_f64(),
            until.costs_attempt,
            until.waited.as_millis() as i64
        );
        self.run(async |db| postpone.fetch_one(db).await).await
    }

    /// The holder of a lapsed lease is alive after all, so the lapse wasn't the task's doing.
    pub async fn forgive(&self, hold: &Hold) -> Result<()> {
        let forgive = sqlx::query!(
            "update towline.tasks set lapses = array_remove(lapses, $2) where id = $1 and $2 = any(lapses)",
            hold.id,
            hold.lease
        );
        self.run(async |db| forgive.execute(db).await).await.map(drop)
    }

    /// Returns how many unfinished tasks it reached: the task, and its members if it is a group.
    pub async fn cancel(&self, id: &str) -> Result<i32> {
        let cancel = sqlx::query_scalar!(r#"select towline.cancel($1) as "reached!""#, id);
        self.run(async |db| cancel.fetch_one(db).await).await
    }

    pub async fn members(&self, group: &str) -> Result<Vec<Member>> {
        let members = sqlx::query_scalar!(r#"select towline.members_of($1)::text as "json!""#, group);
        Ok(serde_json::from_str(&self.run(async |db| members.fetch_one(db).await).await?)?)
    }

    /// The members that this one comes after, less those that went well.
    pub async fn unmet_prerequisites(&self, id: &str) -> Result<Vec<Member>> {
        let members = sqlx::query_scalar!("select towline.unmet_prerequisites($1)", id);
        parsed(self.run(async |db| members.fetch_one(db).await).await?)
    }

    /// Deletes a batch of what ended longer ago than `retention`. True if there may be more.
    pub async fn expire(&self, retention: Duration) -> Result<bool> {
        let expire = sqlx::query_scalar!(
            r#"select towline.expire(now() - make_interval(secs => $1)) or towline.expire_domain_locks() as "more!""#,
            retention.as_secs_f64()
        );
        self.run(async |db| expire.fetch_one(db).await).await
    }
}

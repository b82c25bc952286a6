//! A task's life after intake: claim, progress, and the two ways to let go of it.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Db, Result, json, parsed, schema};
use crate::model::{
    body_keys,
    cohort::Verdict,
    mark::Mark,
    name::Id,
    outcome::{Outcome, State},
    phase::Phase,
    suspension::Suspension,
    task::Task,
};

/// A dead worker's task moves on after this long and one round of rescue.
pub const LEASE: Duration = Duration::from_secs(10);

/// Tells the pool that a task has become runnable.
#[derive(Clone, Debug, Deserialize)]
pub struct Ticket {
    pub id: String,
    pub traceparent: Option<String>,
    /// What the name of its cluster's queue ends in, if anything.
    pub queue: Option<String>,
}

/// Proves who may write for a task.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct LeaseId {
    pub id: String,
    pub worker_id: String,
    /// How many times the task has been claimed.
    pub lease: i32,
    /// Tells this claim from every other. The count can't, because a crash of the database may take a claim back.
    pub token: i32,
}

#[derive(Deserialize)]
pub struct Claimed {
    #[serde(flatten)]
    pub lease_id: LeaseId,
    pub r#type: String,
    pub service_id: Option<Id>,
    pub tenant_id: Option<String>,
    pub group_id: Option<String>,
    pub cohort_id: Option<String>,
    pub body: Value,
    pub password: Option<String>,
    pub traceparent: Option<String>,
    pub message: Option<String>,
    /// Why its last attempt put it back in line.
    pub postponed_for: Option<Requeue>,
    pub decision: Option<Value>,
    pub queued_for: Option<Mark>,
    pub keeps_definition: bool,
    pub cancel_requested: bool,
    pub suspension: Option<Suspension>,
    /// The leases that ran out, and whose holder never came back.
    pub lapses: Vec<i32>,
    /// How many attempts it has lost to such lapses and to passing errors.
    pub strikes: u32,
    pub waited_ms: u64,
    /// It was parked when its last worker let go of it.
    pub was_parked: bool,
    /// Its tenant has a `max_tasks`.
    pub is_capped: bool,
    pub queued_seconds: f64,
    /// Its tenant has come to another cluster since it was queued.
    pub is_misplaced: bool,
    /// For when it goes back in line.
    pub ticket: Ticket,
}

impl Claimed {
    pub fn task(&self) -> std::result::Result<Task, String> {
        let mut body = self.body.clone();
        if let (Some(fields), Some(password)) = (body.as_object_mut(), &self.password) {
            fields.insert("password".into(), password.clone().into());
        }
        Task::from_stored(&self.r#type, body)
    }

    pub fn is_dry_run(&self) -> bool {
        self.body[body_keys::DRY_RUN] == true
    }
}

/// Whose turn it is at a worker's next slots.
#[derive(Debug)]
pub struct Turn {
    /// Tenants that hold equally many go in the order of their ids, from this one on.
    pub first_tenant: String,
    /// How many each tenant holds, if it holds any.
    pub loads: BTreeMap<String, usize>,
}

/// Which tasks a claim may take.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Eligible {
    /// How long a task must have been runnable.
    pub min_age: Duration,
    /// The most slots that a task's tenant may hold already.
    pub most_held: usize,
}

impl Eligible {
    pub fn older_than(min_age: Duration) -> Self {
        Self { min_age, most_held: usize::MAX }
    }
}

/// How a task has ended, and what it has learned of its service.
#[derive(Clone, Serialize)]
pub struct Conclusion {
    #[serde(flatten)]
    pub lease_id: LeaseId,
    pub outcome: Outcome,
    pub findings: Value,
}

pub struct Finished {
    /// For each conclusion, whether it was recorded. If not, its lease is lost.
    pub were_held: Vec<bool>,
    /// For what was behind those tasks.
    pub tickets: Vec<Ticket>,
}

/// What a worker says of a task that it holds.
pub struct Renewal {
    pub lease_id: LeaseId,
    pub waited: Duration,
    pub parks: bool,
}

/// What the ledger has to tell a running task.
#[derive(Debug, Deserialize)]
pub struct Renewed {
    #[serde(flatten)]
    pub lease_id: LeaseId,
    /// What remains of the lease. A parked task has none.
    pub left_seconds: f64,
    pub is_parked: bool,
    /// The session whose lock has kept the lease from being renewed for a while.
    pub locked_by: Option<String>,
    pub interrupts: Interrupts,
}

/// All that may end a task's waiting.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Interrupts {
    pub cancel: bool,
    /// Of its cohort.
    pub verdict: Option<Verdict>,
    /// The type and id of a task behind it that always does.
    pub successor: Option<String>,
    pub suspension: Option<Suspension>,
    pub contenders: Vec<Contender>,
}

/// A task behind a waiting one that supersedes it, depending on what its own handler decides.
#[derive(Clone, Debug, Deserialize)]
pub struct Contender {
    pub id: String,
    pub r#type: String,
    pub body: Value,
    pub queued_for: Option<Mark>,
    pub is_member: bool,
}

/// Why a task goes back to the head of its line.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Requeue {
    Retry,
    Outage,
    Locked,
    Waiting,
    Draining,
}

impl Requeue {
    fn costs_attempt(self) -> bool {
        self == Self::Retry
    }
}

/// Why and for how long a task goes back to the head of its line.
#[derive(Clone, Debug)]
pub struct Postponement {
    pub reason: Requeue,
    pub message: String,
    pub delay: Duration,
    pub waited: Duration,
}

/// A member of a group, or a member's prerequisite.
#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub service_id: String,
    pub state: State,
    pub code: Option<String>,
    pub message: Option<String>,
    #[serde(default)]
    pub is_in_cohort: bool,
    /// It has begun a change, and has not rolled that back.
    #[serde(default)]
    pub has_kept_change: bool,
}

impl Member {
    /// Of a group's members with the same state and code, only this many have their message.
    pub const MOST_MESSAGES: usize = 50;
}

impl Db {
    /// Takes up to `most` tasks: lapsed ones, and then the fairest. Other claims may be answered while this one waits
    /// for a connection, so it asks whose turn it is only then.
    pub async fn claim(
        &self,
        worker: &str,
        most: usize,
        eligible: Eligible,
        turn: impl Fn() -> Turn,
    ) -> Result<Vec<Claimed>> {
        let claim = async |db: &mut sqlx::PgConnection| {
            let Turn { first_tenant, loads } = turn();
            let claim = sqlx::query_scalar!(
                "select case when towline.awaits_comparison(own) then '[]' else towline.claim_fairly(
                     own, $1, $2, $3, make_interval(secs => $4), make_interval(secs => $5), $6, $7, $8) end
                 from towline.require_version($9), towline.cluster_number($10) own",
                worker,
                fastrand::i32(..),
                most as i32,
                LEASE.as_secs_f64(),
                eligible.min_age.as_secs_f64(),
                first_tenant,
                json(&loads),
                i32::try_from(eligible.most_held).unwrap_or(i32::MAX),
                schema::own_version(),
                self.cluster()
            );
            claim.fetch_one(db).await
        };
        parsed(self.run(claim).await?)
    }

    /// Extends leases or parks their tasks, and saves how long each has waited. One that is missing
    /// from the answer is lost. The answer also has each parked task that has a new interrupt.
    pub async fn renew(&self, worker: &str, renewals: &[Renewal], clock: Duration) -> Result<Vec<Renewed>> {
        let ids = Vec::from_iter(renewals.iter().map(|renewal| &*renewal.lease_id.id));
        let tokens = Vec::from_iter(renewals.iter().map(|renewal| renewal.lease_id.token));
        let waits = Vec::from_iter(renewals.iter().map(|renewal| renewal.waited.as_millis() as i64));
        let parks = Vec::from_iter(renewals.iter().map(|renewal| renewal.parks));
        let renewal = sqlx::query_scalar!(
            "select towline.keep_leases($1, $2, $3, $4, $5, $6, make_interval(secs => $7))",
            worker,
            &ids as &[&str],
            &tokens,
            &waits,
            &parks,
            clock.as_millis() as i64,
            LEASE.as_secs_f64()
        );
        parsed(self.run(async |db| renewal.fetch_one(db).await).await?)
    }

    /// `None` if the lease is lost.
    pub async fn interrupts(&self, lease: &LeaseId) -> Result<Option<Interrupts>> {
        // `is true` keeps the plan off the index of running tasks, which it would have to read whole.
        let interrupts = sqlx::query_scalar!(
            "select towline.interrupts_of(t) from towline.tasks t
             where id = $1 and (worker_id = $2 and token = $3 and state = 'running') is true",
            lease.id,
            lease.worker_id,
            lease.token
        );
        parsed(self.run(async |db| interrupts.fetch_optional(db).await).await?.flatten())
    }

    /// Puts a batch of the parked tasks of workers that are gone back in their lines.
    pub async fn requeue_orphans(&self) -> Result<Vec<Ticket>> {
        let requeue =
            sqlx::query_scalar!("select towline.requeue_orphans(make_interval(secs => $1), 200)", LEASE.as_secs_f64());
        parsed(self.run(async |db| requeue.fetch_one(db).await).await?)
    }

    pub async fn report_progress(
        &self,
        lease: &LeaseId,
        message: &str,
        phase: Phase,
        gives_up_in: Option<Duration>,
    ) -> Result<()> {
        // `is true` keeps the plan off the index of running tasks, which it would have to read whole.
        let report = sqlx::query!(
            "with changed as (
                 update towline.tasks t set message = $4, phase = $6, gives_up_at = now() + make_interval(secs => $5)
                 where id = $1 and (worker_id = $2 and token = $3 and state = 'running') is true and message <> $4
                 returning t)
             select from changed, towline.announce(t), towline.skip_flush()",
            lease.id,
            lease.worker_id,
            lease.token,
            message,
            // A wait that is as good as endless must not overflow the time.
            gives_up_in.map(|span| span.as_secs_f64()).filter(|seconds| *seconds < 1e9),
            <&str>::from(phase)
        );
        self.run(async |db| report.execute(db).await).await.map(drop)
    }

    pub async fn finish(&self, conclusions: &[Conclusion]) -> Result<Finished> {
        let finish = sqlx::query!(
            r#"select were_held as "were_held!", tickets from towline.finish_all($1)"#,
            json(&conclusions)
        );
        let row = self.run(async |db| finish.fetch_one(db).await).await?;
        Ok(Finished { were_held: row.were_held, tickets: parsed(row.tickets)? })
    }

    /// Gives a task back, and keeps its place in line. False if the lease is lost.
    pub async fn postpone(&self, lease: &LeaseId, until: &Postponement) -> Result<bool> {
        let postpone = sqlx::query_scalar!(
            r#"select towline.postpone($1, $2, $3, $4, $5, make_interval(secs => $6), $7, $8) as "held!""#,
            lease.id,
            lease.worker_id,
            lease.token,
            <&str>::from(until.reason),
            until.message,
            until.delay.as_secs_f64(),
            until.reason.costs_attempt(),
            until.waited.as_millis() as i64
        );
        self.run(async |db| postpone.fetch_one(db).await).await
    }

    /// The holder of a lapsed lease is alive after all, so the lapse wasn't the task's doing.
    pub async fn forgive(&self, lease: &LeaseId) -> Result<()> {
        let forgive = sqlx::query!(
            "update towline.tasks set lapses = array_remove(lapses, $2) where id = $1 and $2 = any(lapses)",
            lease.id,
            lease.lease
        );
        self.run(async |db| forgive.execute(db).await).await.map(drop)
    }

    /// Returns how many unfinished tasks it reached: the task, and its members if it is a group.
    pub async fn cancel(&self, id: &str) -> Result<i32> {
        let cancel = sqlx::query_scalar!(r#"select towline.cancel($1) as "reached!""#, id);
        self.run(async |db| cancel.fetch_one(db).await).await
    }

    /// Looks again behind the tasks that `towline.cancel()` has ended, and returns tickets for what it has missed.
    pub async fn fill_vacated_places(&self) -> Result<Vec<Ticket>> {
        let mut tickets = Vec::new();
        loop {
            let fill = sqlx::query_scalar!(
                "select towline.fill_vacated_places(500) where exists (select from towline.vacated_places)"
            );
            match self.run(async |db| fill.fetch_optional(db).await).await? {
                Some(batch) => tickets.extend(parsed::<Vec<Ticket>>(batch)?),
                None => return Ok(tickets),
            }
        }
    }

    /// Returns tickets for the members that have waited for this one, or `None` if the lease is lost.
    pub async fn let_dependants_go(&self, lease: &LeaseId) -> Result<Option<Vec<Ticket>>> {
        let release =
            sqlx::query_scalar!("select towline.let_dependants_go($1, $2, $3)", lease.id, lease.worker_id, lease.token);
        parsed(self.run(async |db| release.fetch_one(db).await).await?)
    }

    pub async fn members(&self, group: &str) -> Result<Vec<Member>> {
        let members = sqlx::query_scalar!(
            r#"select towline.members_of($1, $2)::text as "json!""#,
            group,
            Member::MOST_MESSAGES as i32
        );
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
            r#"select towline.expire(before) or towline.expire_runs(before) or towline.expire_domain_locks() as "more!"
               from (select now() - make_interval(secs => $1)) moment (before)"#,
            retention.as_secs_f64()
        );
        self.run(async |db| expire.fetch_one(db).await).await
    }
}

//! The record of the jobs that run and have run.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Db, Result, json,
    ledger::{LeaseId, Ticket},
    parsed,
};
use crate::model::{
    image::Digests,
    phase::Phase,
    release::{Identity, Write},
    run::{Beginning, Cause, Ending, OUTPUT_FOLLOWS},
    task::TaskType,
};

/// What has been run ahead of a release.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Preparation {
    /// The digest of the pod for which the service's last release command ran, if that succeeded.
    pub template: Option<String>,
    /// What one task has run with success, oldest first.
    pub own_runs: Vec<OwnRun>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OwnRun {
    pub template: Option<String>,
    pub message: String,
    pub output: String,
    /// `None` if an earlier version has run it.
    pub digests: Option<Digests>,
}

/// How a task has left its Job behind.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskEnd {
    /// The database was restored, and has cancelled the task or never heard of it.
    Forgotten,
    Failed,
    /// It has ended in any other way.
    Over,
}

/// The Job that a task begins, and what that means for the task.
#[derive(Debug, Serialize)]
pub struct TaskRun<'a> {
    /// The Job's uid.
    pub id: &'a str,
    pub name: &'a str,
    pub cause: Cause,
    pub template: Option<&'a str>,
    pub is_jobs_own: bool,
    pub release: Option<i32>,
    /// A later task can still end this one.
    pub yields: bool,
    /// The task leaves its line, so that none waits for it.
    pub is_aside: bool,
    pub phase: Phase,
}

/// A progress message with a job's output.
#[derive(Debug)]
pub struct Printed {
    pub task_id: String,
    pub event: i64,
    pub lines: String,
}

impl Db {
    pub async fn preparation(&self, service: &str, task: &str) -> Result<Preparation> {
        let read = sqlx::query_scalar!(
            "select jsonb_build_object(
                 'template', (select prepared_template from towline.service_states where service_id = $1),
                 'own_runs', array(select jsonb_build_object('template', template, 'message', message, 'output', output,
                                                             'digests', digests)
                                   from towline.runs where task_id = $2 and state = 'succeeded' order by finished_at))",
            service,
            task
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// Records where a service without a release has its objects. False if the lease is lost.
    pub async fn record_home(&self, lease: &LeaseId, identity: &Identity) -> Result<bool> {
        let record = sqlx::query_scalar!(
            r#"select towline.record_home($1, $2, $3, $4, $5) as "held!""#,
            lease.id,
            lease.worker_id,
            lease.token,
            &*identity.tenant_id,
            &*identity.namespace
        );
        self.run(async |db| record.fetch_one(db).await).await
    }

    /// Stores a program whose Job is about to be let go. Returns tickets for what was behind a `run`, or `None` if
    /// the lease is lost.
    pub async fn begin_job(
        &self,
        lease: &LeaseId,
        program: &impl Serialize,
        run: &TaskRun<'_>,
        writes: Option<&[Write]>,
    ) -> Result<Option<Vec<Ticket>>> {
        let begin = sqlx::query_scalar!(
            "select towline.begin_job($1, $2, $3, $4, $5, $6)",
            lease.id,
            lease.worker_id,
            lease.token,
            json(program),
            json(run),
            writes.map(|writes| json(&writes))
        );
        parsed(self.run(async |db| begin.fetch_one(db).await).await?)
    }

    /// Publishes new lines as progress, and keeps the last ones with the run.
    pub async fn show_output(
        &self,
        lease: &LeaseId,
        run: &str,
        news: &str,
        tail: &str,
        until: Option<Timestamp>,
    ) -> Result<()> {
        let show = sqlx::query!(
            "select from towline.show_output($1, $2, $3, $4, $5, $6, $7)",
            lease.id,
            lease.worker_id,
            lease.token,
            run,
            format!("{OUTPUT_FOLLOWS}\n{}", news.strip_suffix('\n').unwrap_or(news)),
            tail,
            until.map(|time| time.to_string())
        );
        self.run(async |db| show.execute(db).await).await.map(drop)
    }

    /// Stores a program together with the end of its Job. If that leaves the service with a candidate, a task of the
    /// type `mender` is queued for it. False if the lease is lost.
    pub async fn end_job(
        &self,
        lease: &LeaseId,
        program: &impl Serialize,
        run: &str,
        ending: &Ending,
        mender: Option<TaskType>,
    ) -> Result<bool> {
        let end = sqlx::query_scalar!(
            r#"select towline.end_job($1, $2, $3, $4, $5, $6, $7) as "held!""#,
            lease.id,
            lease.worker_id,
            lease.token,
            json(program),
            run,
            json(ending),
            mender.map(|kind| kind.to_string())
        );
        self.run(async |db| end.fetch_one(db).await).await
    }

    /// What has been taken of a run's output. `None` unless it is on record as running.
    pub async fn open_run(&self, id: &str) -> Result<Option<Value>> {
        let read = sqlx::query_scalar!(
            "select jsonb_build_object('shown_until', shown_until, 'tail', output)
             from towline.runs where id = $1 and finished_at is null",
            id
        );
        Ok(self.run(async |db| read.fetch_optional(db).await).await?.flatten())
    }

    /// False for a Job that is not in its service's namespace, and so only a copy.
    pub async fn begin_scheduled_run(&self, run: &Beginning) -> Result<bool> {
        let begin = sqlx::query_scalar!(
            r#"select towline.begin_scheduled_run(towline.cluster_number($1), $2) as "is_at_home!""#,
            self.cluster(),
            json(run)
        );
        self.run(async |db| begin.fetch_one(db).await).await
    }

    pub async fn end_run(&self, id: &str, ending: &Ending) -> Result<()> {
        let end = sqlx::query!("select from towline.end_run($1, $2)", id, json(ending));
        self.run(async |db| end.execute(db).await).await.map(drop)
    }

    /// Ends the runs that no task follows, and whose Job is not among these. True if there were any.
    pub async fn close_runs(&self, present: &[&str]) -> Result<bool> {
        let close = sqlx::query_scalar!(
            r#"select towline.close_runs(towline.cluster_number($1), $2) as "any!""#,
            self.cluster(),
            present as &[&str]
        );
        self.run(async |db| close.fetch_one(db).await).await
    }

    /// Those of these tasks that no longer follow their Job.
    pub async fn task_ends(&self, ids: &[&str]) -> Result<HashMap<String, TaskEnd>> {
        let read = sqlx::query_scalar!(
            "select coalesce(jsonb_object_agg(wanted.id, case
                 when t.id is null or t.is_cancelled_by_restore then 'forgotten'
                 when t.state = 'failed' then 'failed' else 'over' end), '{}')
             from unnest($1::text[]) wanted (id)
             left join lateral (select * from towline.tasks where id = wanted.id limit 1) t on true
             where t.id is null or t.finished_at is not null",
            ids as &[&str]
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// The output of a task's jobs, or of its members'. `seen` has the last event that is known of each task.
    pub async fn printed(&self, task: &str, seen: &HashMap<String, i64>) -> Result<Vec<Printed>> {
        let read = sqlx::query_as!(
            Printed,
            r#"select e.task_id as "task_id!", e.id as "event!", substr(e.message, length($3) + 2) as "lines!"
               from (select id from towline.tasks t where (id = $1 or group_id = $1)
                     and exists (select from towline.runs where task_id = t.id)) t
               join towline.task_events e on e.task_id = t.id and e.id > coalesce(($2::jsonb ->> t.id)::bigint, 0)
               where starts_with(e.message, $3) order by e.id"#,
            task,
            json(seen),
            OUTPUT_FOLLOWS
        );
        self.run(async |db| read.fetch_all(db).await).await
    }
}

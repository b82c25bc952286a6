//! The commands about tasks that have been queued: `tasks`, `task`, `cancel` and `retry`.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::{
    Session, Verdict,
    args::{OneTask, TaskQuery},
    output::{facts, indent_log, or_dash, table, table_by_cluster},
};
use crate::{
    db::{Db, inbox::Sender, reports::TaskFilter},
    model::{
        body_keys,
        outcome::State,
        report::{TaskDetail, TaskSummary, Time, TimelineEntry, Worker, lack_of_workers},
        task::{Task, TaskType},
        text,
    },
};

/// A task that was published a moment ago may not have reached the ledger yet.
const ARRIVAL: Duration = Duration::from_millis(600);
/// The same, for someone who has asked to wait.
const SLOW_ARRIVAL: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub async fn find_task(db: &Db, id: &str) -> anyhow::Result<TaskDetail> {
    find_task_within(db, id, ARRIVAL).await
}

async fn find_task_within(db: &Db, id: &str, patience: Duration) -> anyhow::Result<TaskDetail> {
    let began = Instant::now();
    while began.elapsed() < patience {
        if let Some(detail) = db.task(id).await? {
            return Ok(detail);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let hint = lack_of_workers(&db.workers().await?).map(|lack| format!(". It may still be in the broker: {lack}"));
    bail!("no task has the id {id}{}", hint.unwrap_or_default())
}

impl Session {
    pub(super) async fn tasks(&self, query: TaskQuery) -> Verdict {
        let TaskQuery { service, tenant, cluster, state, since, until, limit } = query;
        let [services, tenants] = [service, tenant].map(|id| id.map(|id| vec![id.to_string()]));
        let filter = TaskFilter { services, tenants, state, since, until, limit, ..TaskFilter::default() };
        let tasks = cluster.confine_history(self.settings.db_for_reading().await?).await?.tasks(&filter).await?;
        self.out.show(&tasks, || task_table(&tasks));
        Ok(true)
    }

    pub(super) async fn task(&self, OneTask { id, wait }: OneTask) -> Verdict {
        let db = self.settings.checked_db().await?;
        if wait.wait {
            find_task_within(&db, &id, SLOW_ARRIVAL).await?;
            return Ok(self.follow(&db, &id).await?.is_good());
        }
        let detail = find_task(&db, &id).await?;
        let workers = db.workers().await?;
        self.out.show(&detail, || describe_task(&detail, &workers));
        Ok(true)
    }

    pub(super) async fn cancel(&self, OneTask { id, wait }: OneTask) -> Verdict {
        let db = self.settings.checked_db().await?;
        let id = match db.job_run(&id).await? {
            Some(run) => run.task_id.with_context(|| {
                format!("a scheduled run has no task to cancel: delete its Job {}, or stop the service", run.name)
            })?,
            None => id,
        };
        // This waits for a task that is still on its way to the ledger.
        let found = find_task(&db, &id).await?;
        let will_resist = found.is_in_inbox && found.task.r#type.parse() == Ok(TaskType::SuspendTenant);
        let reached = if will_resist { 0 } else { db.cancel(&id).await? };
        let TaskDetail { task, is_in_inbox, .. } = find_task(&db, &id).await?;
        ensure!(reached > 0 || !task.state.is_final(), "task {id} has already ended: its state is {}", task.state);
        ensure!(reached > 0, "task {id} carries out a suspension, which can't be cancelled; only resuming undoes it");
        if wait.wait {
            return self.follow(&db, &id).await.map(|_| true);
        }
        self.out.show(&task, || {
            if task.state.is_final() {
                format!("{id} is cancelled")
            } else if is_in_inbox {
                format!("{id} is cancelled once a worker takes it from the inbox")
            } else {
                format!("{id} will end as soon as it would wait")
            }
        });
        Ok(true)
    }

    pub(super) async fn retry(&self, OneTask { id, wait }: OneTask) -> Verdict {
        let db = self.settings.checked_db().await?;
        let old = find_task(&db, &id).await?;
        ensure!(old.task.state.is_final(), "task {id} has not ended: its state is {}", old.task.state);
        if let Some((app, group)) = old.task.app_release() {
            bail!("task {id} was a part of a release of app {app}; `towline retry {group}` releases all of that again");
        }
        let is_dry_run = body_keys::is_dry_run(&old.body) == Ok(true);
        let task = match old.task.r#type.parse().map(|kind| Task::from_body(kind, old.body)) {
            Ok(Ok(task)) => task,
            _ if old.task.state == State::Rejected => bail!("task {id} was a bad message; see `towline dead list`"),
            Ok(Err(_)) => bail!("task {id} held a password, which was erased when it ended; send it again"),
            Err(_) => bail!("task {id} has the type {:?}, which Towline does not know", old.task.r#type),
        };
        let event_id = old.task.event_id.as_deref();
        let sender = Sender { retry_of: Some(&id), event_id, is_dry_run, ..self.sender() };
        self.queued(&[db.enqueue(&task, sender).await?], wait).await
    }
}

fn describe_task(detail: &TaskDetail, workers: &[Worker]) -> String {
    let task = &detail.task;
    let remedy = detail.remedy(workers, Time::now());
    let mut text = facts([
        ("task", Some(task.id.clone())),
        ("type", Some(task.r#type.clone())),
        ("service", task.service_id.clone()),
        ("tenant", task.tenant_id.clone()),
        ("cluster", task.cluster_id.clone()),
        ("state", Some(task.state.to_string())),
        ("code", task.code.clone()),
        ("waiting", detail.waiting_for(workers)),
        ("root cause", remedy.as_ref().and_then(|remedy| remedy.root_cause.clone())),
        ("gives up", remedy.as_ref().and_then(|remedy| remedy.gives_up.clone())),
        ("remedy", remedy.map(|remedy| format!("`{}` {}", remedy.command, remedy.effect))),
        ("release", task.release.map(|number| number.to_string())),
        ("rolled back to", task.rolled_back_to.map(|number| number.to_string())),
        ("user", task.user.clone()),
        ("event id", task.event_id.clone()),
        ("group", task.group_id.clone()),
        ("retry of", task.retry_of.clone()),
        ("received", Some(task.created_at.to_string())),
        ("attempts", Some(detail.attempts.to_string())),
    ]);
    if let Some(message) = &task.message {
        text += &format!("\n{}\n", indent_log(message));
    }
    for note in &task.notes {
        text += &format!("note: {note}\n");
    }
    if !detail.timeline.is_empty() {
        text += &format!("\n{}", timeline_table(detail));
    }
    if !detail.members.is_empty() {
        text += &format!("\n{}", task_table(&detail.members));
    }
    text
}

fn task_table(tasks: &[TaskSummary]) -> String {
    let row = |task: &TaskSummary| {
        [
            task.id.clone(),
            task.r#type.clone(),
            task.subject().into(),
            task.state.to_string(),
            task.created_at.to_string(),
            task.took(),
            text::clip(task.headline(), 100),
        ]
    };
    table_by_cluster(
        ["ID", "TYPE", "OF", "STATE", "RECEIVED", "TOOK", "MESSAGE"],
        tasks.iter().map(|task| (&task.cluster_id, row(task))),
    )
}

fn timeline_table(detail: &TaskDetail) -> String {
    let row = |entry: &TimelineEntry| {
        [
            text::duration(detail.task.created_at.seconds_until(entry.time)),
            entry.attempt.to_string(),
            or_dash(entry.worker_id.as_ref()),
            entry.state.to_string(),
            text::clip(text::headline(&entry.message), 120),
        ]
    };
    table(["AFTER", "ATTEMPT", "WORKER", "STATE", "MESSAGE"], detail.timeline.iter().map(row))
}

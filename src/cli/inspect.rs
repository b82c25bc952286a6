//! The commands that read from SQL: `status`, `tasks`, `task` and `history`.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::{
    Session, Verdict,
    args::{OneTask, TaskQuery},
    output::{self, or_dash, table},
};
use crate::{
    db::{
        Db,
        reports::{ServiceFilter, TaskFilter},
    },
    model::{
        json::merged,
        report::{RunSummary, ServiceDetail, ServiceSummary, TaskDetail, TaskSummary, Time, Worker, lack_of_workers},
        run, text,
    },
    pending::{pending, service_detail},
};

/// A task that was published a moment ago may not have reached the ledger yet.
const ARRIVAL: Duration = Duration::from_millis(600);
/// The same, for someone who has asked to wait.
const SLOW_ARRIVAL: Duration = Duration::from_secs(10);

pub async fn find_task(db: &Db, id: &str) -> anyhow::Result<TaskDetail> {
    find_task_within(db, id, ARRIVAL).await
}

async fn find_task_within(db: &Db, id: &str, patience: Duration) -> anyhow::Result<TaskDetail> {
    let began = Instant::now();
    while began.elapsed() < patience {
        if let Some(detail) = db.task(id).await? {
            return Ok(detail);
        }
        tokio::time::sleep(ARRIVAL / 6).await;
    }
    let hint = lack_of_workers(&db.workers().await?).map(|lack| format!(". It may still be in the broker: {lack}"));
    anyhow::bail!("no task has the id {id}{}", hint.unwrap_or_default())
}

fn doing(service: &ServiceSummary) -> Option<String> {
    service.task.as_ref().map(|task| {
        format!("{} {}: {}", task.r#type, task.state, task.headline()).trim_end_matches([':', ' ']).to_owned()
    })
}

fn differs(pending: &[String]) -> Option<String> {
    (!pending.is_empty()).then(|| format!("SQL differs: {}", pending.join(", ")))
}

fn task_table(tasks: &[TaskSummary]) -> String {
    let row = |it: &TaskSummary| {
        [
            it.id.clone(),
            it.r#type.clone(),
            it.subject().into(),
            it.state.to_string(),
            it.created_at.to_string(),
            it.took(),
            text::clip(it.headline(), 100),
        ]
    };
    table(["ID", "TYPE", "OF", "STATE", "RECEIVED", "TOOK", "MESSAGE"], tasks.iter().map(row))
}

/// Named values, without those that are absent.
fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    table(
        ["", ""],
        facts.into_iter().filter_map(|(name, value)| Some([name.into(), value.filter(|it| !it.is_empty())?])),
    )
}

impl Session {
    /// Warns on standard error, and returns whether the mirror is stale.
    pub(super) async fn check_mirror(&self, db: &Db) -> anyhow::Result<bool> {
        for warning in db.recovery().await?.warnings() {
            output::warn(format_args!("warning: {warning}"));
        }
        Ok(db
            .mirror_health()
            .await?
            .warning()
            .map(|warning| output::warn(format_args!("warning: {warning}")))
            .is_some())
    }

    pub(super) async fn statuses(&self) -> Verdict {
        let db = self.settings.checked_db().await?;
        let services = db.services(&ServiceFilter { limit: u32::MAX, ..ServiceFilter::default() }).await?.items;
        let differences = futures::stream::iter(&services).map(async |it| {
            if it.open { pending(&db, &self.settings.pool, &it.service_id).await } else { Ok(Vec::new()) }
        });
        let differences: Vec<_> = differences.buffered(4).try_collect().await?;
        let stale = self.check_mirror(&db).await?;
        let both = || services.iter().zip(&differences);
        let row = |(it, pending): (&ServiceSummary, &Vec<String>)| {
            let ready = format!("{}/{}", it.ready_replicas, it.replicas);
            let drift = it.drift.as_ref().map(|drift| format!("drift: {}", text::clip(drift, 100)));
            let canary = it.canary.as_ref().map(|canary| canary.in_words());
            let note = doing(it).or(canary).or(drift).or(differs(pending)).unwrap_or_default();
            [
                it.service_id.clone(),
                or_dash(it.tenant_id.as_ref()),
                it.status.clone(),
                ready,
                or_dash(it.release),
                or_dash(it.image.as_ref()),
                note,
            ]
        };
        let listed = Vec::from_iter(
            both().map(|(service, pending)| merged(json!(service), json!({"pending": pending, "stale": stale}))),
        );
        self.out.show(&listed, || {
            table(["SERVICE", "TENANT", "STATUS", "READY", "RELEASE", "IMAGE", "NOTE"], both().map(row))
        });
        Ok(true)
    }

    async fn find_service(&self, db: &Db, id: &str) -> anyhow::Result<ServiceDetail> {
        service_detail(db, &self.settings.pool, id).await?.with_context(|| format!("no service has the id {id}"))
    }

    pub(super) async fn status(&self, id: &str) -> Verdict {
        let db = self.settings.checked_db().await?;
        let (detail, stale) = (self.find_service(&db, id).await?, self.check_mirror(&db).await?);
        let last = db
            .tasks(&TaskFilter { service: Some(id.into()), limit: 1, ..TaskFilter::default() })
            .await?
            .items
            .pop()
            .filter(|task| task.state.is_final());
        self.out.show(&merged(json!(detail), json!({"stale": stale})), || describe_service(&detail, last.as_ref()));
        Ok(true)
    }

    pub(super) async fn history(&self, id: &str) -> Verdict {
        let releases = self.find_service(&self.settings.checked_db().await?, id).await?.releases;
        let rows = releases.iter().map(|it| {
            let good = if it.good { "yes" } else { "no" }.into();
            [
                it.number.to_string(),
                it.created_at.to_string(),
                it.origin(),
                or_dash(it.image.as_ref()),
                or_dash(it.version.as_ref()),
                it.replicas.to_string(),
                good,
                it.task_id.clone(),
            ]
        });
        self.out
            .show(&releases, || table(["RELEASE", "MADE", "BY", "IMAGE", "VERSION", "REPLICAS", "GOOD", "TASK"], rows));
        Ok(true)
    }

    pub(super) async fn tasks(&self, TaskQuery { service, tenant, state, since, until, limit }: TaskQuery) -> Verdict {
        let [service, tenant] = [service, tenant].map(|id| id.map(|id| id.to_string()));
        let filter = TaskFilter { service, tenant, state, since, until, limit, ..TaskFilter::default() };
        let tasks = self.settings.checked_db().await?.tasks(&filter).await?.items;
        self.out.show(&tasks, || task_table(&tasks));
        Ok(true)
    }

    pub(super) async fn task(&self, OneTask { id, wait }: OneTask) -> Verdict {
        let db = self.settings.checked_db().await?;
        if wait.wait {
            find_task_within(&db, &id, SLOW_ARRIVAL).await?;
            return Ok(self.follow(&db, &id).await?.is_good());
        }
        let (detail, workers) = (find_task(&db, &id).await?, db.workers().await?);
        self.out.show(&detail, || describe_task(&detail, &workers));
        Ok(true)
    }
}

fn describe_service(detail: &ServiceDetail, last: Option<&TaskSummary>) -> String {
    let ServiceDetail { service, pods, routes, .. } = detail;
    let neighbours = |all: &[crate::model::report::Neighbour]| {
        Some(text::list(all.iter().map(|it| format!("{} ({})", it.service_id, it.status))))
    };
    let own = [
        ("service", Some(service.service_id.clone())),
        ("tenant", service.tenant_id.clone()),
        ("status", Some(format!("{}, ready {}/{}", service.status, service.ready_replicas, service.replicas))),
        ("drift", service.drift.clone()),
        ("release", service.release.map(|number| number.to_string())),
        ("image", service.image.clone()),
        ("schedule", detail.schedule.as_ref().map(|schedule| schedule.in_words())),
        ("next run", detail.schedule.as_ref().and_then(|schedule| schedule.next_run_in_words())),
        ("routes", Some(text::list(routes.iter().map(|route| format!("{} -> {}", route.from, route.port))))),
        ("endpoints", Some(text::list(&detail.endpoints))),
        ("needs", neighbours(&detail.dependencies)),
        ("needed by", neighbours(&detail.dependants)),
        ("doing", doing(service).zip(service.task.as_ref()).map(|(doing, task)| format!("{doing} (task {})", task.id))),
        (
            "last task",
            last.map(|task| format!("{} {}: {} (task {})", task.r#type, task.state, task.headline(), task.id)),
        ),
        ("pending", differs(&detail.pending)),
    ];
    let settings = detail.settings.iter().map(|setting| (&*setting.name, Some(setting.value.clone())));
    let mut text = facts(own.into_iter().chain(settings));
    if service.canary.is_some() {
        let rows = service.sides().into_iter().map(|side| {
            [
                side.name.into(),
                side.release.to_string(),
                side.image.into(),
                format!("{}%", side.weight),
                format!("{}%", side.share),
                side.status.into(),
                side.ready,
            ]
        });
        text += &format!("\n{}", table(["SIDE", "RELEASE", "IMAGE", "WEIGHT", "SHARE", "STATUS", "READY"], rows));
    }
    if !pods.is_empty() {
        let age = |time: Time| text::duration(time.seconds_until(Time::now()));
        let rows = pods.iter().map(|pod| {
            [
                pod.name.clone(),
                pod.state.clone(),
                pod.restarts.to_string(),
                or_dash(pod.node.as_ref()),
                age(pod.created_at),
            ]
        });
        text += &format!("\n{}", table(["POD", "STATE", "RESTARTS", "NODE", "AGE"], rows));
    }
    text + &describe_runs(&detail.runs)
}

/// A table of them, newest first, and the last lines of the newest.
fn describe_runs(runs: &[RunSummary]) -> String {
    let Some(newest) = runs.first() else { return String::new() };
    let row = |run: &RunSummary| {
        let message = text::clip(run.headline(), 100);
        [run.id.clone(), run.cause.to_string(), run.state.to_string(), run.started_at.to_string(), run.took(), message]
    };
    let mut text =
        format!("\n{}", table(["RUN", "CAUSE", "STATE", "STARTED", "TOOK", "MESSAGE"], runs.iter().map(row)));
    if !newest.output.is_empty() {
        let heading = format!("`towline logs {}` has the output of the newest", newest.id);
        text += &format!("\n{}", run::with_last_lines(&heading, &newest.output).replace('\n', "\n    | "));
    }
    text
}

fn describe_task(detail: &TaskDetail, workers: &[Worker]) -> String {
    let task = &detail.task;
    let remedy = detail.remedy(workers, Time::now());
    let mut text = facts([
        ("task", Some(task.id.clone())),
        ("type", Some(task.r#type.clone())),
        ("service", task.service_id.clone()),
        ("tenant", task.tenant_id.clone()),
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
    text.extend(task.message.iter().map(|message| format!("\n{}\n", message.replace('\n', "\n    | "))));
    if !detail.timeline.is_empty() {
        let rows = detail.timeline.iter().map(|it| {
            let after = text::duration(task.created_at.seconds_until(it.time));
            [
                after,
                it.attempt.to_string(),
                or_dash(it.worker_id.as_ref()),
                it.state.to_string(),
                text::clip(text::headline(&it.message), 120),
            ]
        });
        text += &format!("\n{}", table(["AFTER", "ATTEMPT", "WORKER", "STATE", "MESSAGE"], rows));
    }
    if !detail.members.is_empty() {
        text += &format!("\n{}", task_table(&detail.members));
    }
    text
}

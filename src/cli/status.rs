//! `towline status` and `towline history`: what SQL has of services.

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::{
    Session, Verdict,
    args::OneCluster,
    output::{self, facts, indent_log, or_dash, table, table_by_cluster},
};
use crate::{
    db::{
        Db,
        reports::{ServiceFilter, TaskFilter},
    },
    model::{
        json::merged,
        name::Id,
        recovery::Recovery,
        report::{
            Neighbour, PodSummary, ReleaseSummary, RunSummary, ServiceDetail, ServiceSummary, Side, TaskSummary, Time,
        },
        run, text,
    },
    reports::{
        advice::last_change,
        service::{find_services, pending, service_detail},
    },
};

/// How many services are compared with their definitions at a time.
const PARALLEL_COMPARISONS: usize = 4;

impl Session {
    /// Warns on standard error, and returns whether the mirror is stale.
    pub(super) async fn check_mirror(&self, db: &Db) -> anyhow::Result<bool> {
        for warning in db.recoveries().await?.iter().flat_map(Recovery::warnings) {
            output::warn(format_args!("warning: {warning}"));
        }
        let staleness = db.mirror_health().await?.warning();
        if let Some(warning) = &staleness {
            output::warn(format_args!("warning: {warning}"));
        }
        Ok(staleness.is_some())
    }

    pub(super) async fn statuses(&self, tenant: Option<Id>, cluster: &OneCluster) -> Verdict {
        let db = cluster.confine_for(tenant.as_ref(), self.settings.db_for_reading().await?).await?;
        let tenants = tenant.map(|id| vec![id.to_string()]);
        let filter = ServiceFilter { tenants, limit: u32::MAX, ..ServiceFilter::default() };
        let services = find_services(&db, &filter).await?.items;
        let comparisons = futures::stream::iter(&services).map(async |service| {
            if service.open { pending(&db, &self.settings.pool, &service.service_id).await } else { Ok(Vec::new()) }
        });
        let differences: Vec<_> = comparisons.buffered(PARALLEL_COMPARISONS).try_collect().await?;
        self.check_mirror(&db).await?;

        let mut listed = Vec::new();
        let mut rows = Vec::new();
        for (service, pending) in services.iter().zip(&differences) {
            listed.push(merged(json!(service), json!({"pending": pending})));
            rows.push((&service.cluster_id, service_row(service, pending)));
        }
        self.out.show(&listed, || {
            table_by_cluster(["SERVICE", "TENANT", "STATUS", "READY", "RELEASE", "IMAGE", "NOTE"], rows)
        });
        Ok(true)
    }

    async fn find_service(&self, db: &Db, id: &str) -> anyhow::Result<ServiceDetail> {
        service_detail(db, &self.settings.pool, id).await?.with_context(|| format!("no service has the id {id}"))
    }

    pub(super) async fn status(&self, id: &str) -> Verdict {
        let db = self.settings.db_for_reading().await?;
        let detail = self.find_service(&db, id).await?;
        self.check_mirror(&db.confined_to(detail.service.cluster_id.as_deref())).await?;
        let newest = TaskFilter { services: Some(vec![id.into()]), limit: 1, ..TaskFilter::default() };
        let last = db.tasks(&newest).await?.pop().filter(|task| task.state.is_final());
        self.out.show(&detail, || describe_service(&detail, last.as_ref()));
        Ok(true)
    }

    pub(super) async fn history(&self, id: &str, with_changes: bool) -> Verdict {
        let db = self.settings.db_for_reading().await?;
        let releases = self.find_service(&db, id).await?.releases;
        self.out.show(&releases, || if with_changes { describe_changes(&releases) } else { release_table(&releases) });
        Ok(true)
    }
}

/// What the task at the head of the service's line is doing.
fn doing(task: &TaskSummary) -> String {
    format!("{} {}: {}", task.r#type, task.state, task.headline()).trim_end_matches([':', ' ']).to_owned()
}

fn differs(pending: &[String]) -> Option<String> {
    (!pending.is_empty()).then(|| format!("SQL differs: {}", pending.join(", ")))
}

pub(super) fn service_row(service: &ServiceSummary, pending: &[String]) -> [String; 7] {
    let task = service.task.as_ref().map(doing);
    let canary = service.canary.as_ref().map(|canary| canary.in_words());
    let drift = service.drift.as_ref().map(|drift| format!("drift: {}", text::clip(drift, 100)));
    [
        service.service_id.clone(),
        or_dash(service.tenant_id.as_ref()),
        service.status.clone(),
        format!("{}/{}", service.ready_replicas, service.replicas),
        or_dash(service.release),
        or_dash(service.image.as_ref()),
        task.or(service.trouble.clone()).or(canary).or(drift).or(differs(pending)).unwrap_or_default(),
    ]
}

fn release_table(releases: &[ReleaseSummary]) -> String {
    let row = |release: &ReleaseSummary| {
        [
            release.number.to_string(),
            release.created_at.to_string(),
            release.origin(),
            or_dash(release.image.as_ref()),
            or_dash(release.version.as_ref()),
            or_dash(release.build()),
            release.replicas.to_string(),
            if release.good { "yes" } else { "no" }.into(),
            release.task_id.clone(),
        ]
    };
    table(["RELEASE", "MADE", "BY", "IMAGE", "VERSION", "BUILD", "REPLICAS", "GOOD", "TASK"], releases.iter().map(row))
}

fn describe_changes(releases: &[ReleaseSummary]) -> String {
    let row = |release: &ReleaseSummary| {
        [
            release.number.to_string(),
            release.created_at.to_string(),
            release.origin(),
            or_dash(release.changes.as_ref()),
        ]
    };
    table(["RELEASE", "MADE", "BY", "CHANGES"], releases.iter().map(row))
}

fn describe_service(detail: &ServiceDetail, last: Option<&TaskSummary>) -> String {
    let ServiceDetail { service, pods, routes, .. } = detail;
    let neighbours =
        |all: &[Neighbour]| Some(text::list(all.iter().map(|it| format!("{} ({})", it.service_id, it.status))));
    let stable_release = detail.releases.iter().find(|release| release.canary_weight.is_none());
    let change = last_change(&detail.releases).filter(|_| service.is_in_trouble());
    let change = change.and_then(|release| Some((release.number, release.changes.as_ref()?)));
    let own = [
        ("service", Some(service.service_id.clone())),
        ("tenant", service.tenant_id.clone()),
        ("cluster", service.cluster_id.clone()),
        ("app", service.app.clone()),
        ("status", Some(format!("{}, ready {}/{}", service.status, service.ready_replicas, service.replicas))),
        ("trouble", service.trouble.clone()),
        ("last change", change.map(|(number, changes)| format!("release {number}: {changes}"))),
        ("remedy", detail.remedy.clone()),
        ("drift", service.drift.clone()),
        ("release", service.release.map(|number| number.to_string())),
        ("image", service.image.clone()),
        ("build", stable_release.and_then(|release| release.digest.clone())),
        ("schedule", detail.schedule.as_ref().map(|schedule| schedule.in_words())),
        ("next run", detail.schedule.as_ref().and_then(|schedule| schedule.next_run_in_words())),
        ("blocked", detail.schedule.as_ref().and_then(|schedule| schedule.obstacle.clone())),
        ("routes", Some(text::list(routes.iter().map(|route| format!("{} -> {}", route.from, route.port))))),
        ("endpoints", Some(text::list(&detail.endpoints))),
        ("claims", Some(text::list(detail.claims.iter().map(|claim| claim.in_words())))),
        ("needs", neighbours(&detail.dependencies)),
        ("needed by", neighbours(&detail.dependants)),
        ("doing", service.task.as_ref().map(|task| format!("{} (task {})", doing(task), task.id))),
        (
            "last task",
            last.map(|task| format!("{} {}: {} (task {})", task.r#type, task.state, task.headline(), task.id)),
        ),
        ("pending", differs(&detail.pending)),
        ("caution", detail.pending_caution.clone()),
    ];
    let settings = detail.settings.iter().map(|setting| (&*setting.name, Some(setting.value.clone())));
    let mut text = facts(own.into_iter().chain(settings));
    if service.canary.is_some() {
        text += &format!("\n{}", side_table(&service.sides()));
    }
    if !pods.is_empty() {
        text += &format!("\n{}", pod_table(pods));
    }
    text + &describe_runs(&detail.runs)
}

fn side_table(sides: &[Side]) -> String {
    let row = |side: &Side| {
        [
            side.name.into(),
            side.release.to_string(),
            side.image.into(),
            format!("{}%", side.weight),
            format!("{}%", side.share),
            side.status.into(),
            side.ready.clone(),
        ]
    };
    table(["SIDE", "RELEASE", "IMAGE", "WEIGHT", "SHARE", "STATUS", "READY"], sides.iter().map(row))
}

fn pod_table(pods: &[PodSummary]) -> String {
    let row = |pod: &PodSummary| {
        let age = text::duration(pod.created_at.seconds_until(Time::now()));
        [pod.name.clone(), pod.state.clone(), pod.restarts.to_string(), or_dash(pod.node.as_ref()), age]
    };
    table(["POD", "STATE", "RESTARTS", "NODE", "AGE"], pods.iter().map(row))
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
        text += &format!("\n{}", indent_log(&run::with_last_lines(&heading, &newest.output)));
    }
    text
}

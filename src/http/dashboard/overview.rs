//! The first page: what needs attention, and then how the pool is doing.

use axum::{extract::State, response::Response};
use maud::{Markup, html};

use super::{
    charts, page,
    parts::{heading, mirror_warning, service_table, task_table, tone},
};
use crate::{
    db::{
        self,
        reports::{ServiceFilter, TaskFilter},
    },
    http::{Shared, Site},
    model::{
        report::{Overview, Time, Worker, lack_of_workers},
        text,
    },
};

/// How many of each kind of thing this page shows.
const SHOWN: u32 = 10;
/// For this long a lost worker needs attention. After that, only the page of workers shows it.
const NEWS_SECONDS: f64 = 3600.0;

pub async fn overview(State(site): Shared) -> Response {
    let content = async {
        let overview = site.db.overview().await?;
        let workers = site.db.workers().await?;
        let recent = site.db.tasks(&TaskFilter { limit: SHOWN, ..TaskFilter::default() }).await?;
        let attention = attention(&site, &workers).await?;
        Ok(html! {
            h1 { "Overview" }
            section #attention data-key="attention" {
                (heading("Needs attention", None))
                @if attention.0.is_empty() { p.empty { "Nothing." } } @else { (attention) }
            }
            (heading("The pool", None))
            (tiles(&overview, &workers))
            h2 data-key="chart" {
                "Tasks ended each minute"
                span.legend { span.key.good { "succeeded or skipped" } span.key.bad { "any other outcome" } "UTC" }
            }
            div.card data-key="chart" { (charts::throughput(&overview.throughput)) }
            (heading("Latest tasks", Some("/tasks")))
            (task_table(&recent.items))
        })
    };
    page(&site, "/", "Overview", content).await
}

/// Empty while all is well.
async fn attention(site: &Site, workers: &[Worker]) -> db::Result<Markup> {
    let mut warnings = Vec::from_iter(lack_of_workers(workers));
    warnings.extend(
        workers.iter().flat_map(|worker| &worker.stalls).take(SHOWN as usize).map(|it| format!("stalled {it}")),
    );
    let lost = site.db.lost_workers().await?;
    let lately = Vec::from_iter(lost.iter().filter(|worker| worker.seen_at.seconds_until(Time::now()) < NEWS_SECONDS));
    if !lately.is_empty() {
        let names = text::list(lately.iter().map(|worker| &worker.id));
        warnings.push(format!("these workers were lost in the last hour, without shutting down: {names}"));
    }
    warnings.extend(site.db.recovery().await?.warnings());
    warnings.extend(site.expiries.get(&site.db).await?.iter().take(SHOWN as usize).map(ToString::to_string));

    let failures = site.db.unmended_failures(SHOWN).await?;
    let unwell =
        site.db.services(&ServiceFilter { only_unwell: true, limit: SHOWN, ..ServiceFilter::default() }).await?;
    Ok(html! {
        (mirror_warning(site).await?)
        @for warning in warnings { p.notice.warn { (warning) } }
        @if failures.total > 0 {
            p.lead data-key="failures" {
                (text::count(failures.total, "failure")) " that no later task has made good. "
                a href="/tasks?state=went_wrong" { "All that went wrong" }
            }
            (task_table(&failures.items))
        }
        @if unwell.total > 0 {
            p.lead data-key="unwell" {
                (text::count(unwell.total, "service")) " with pods that are not well, or with drift."
            }
            (service_table(&unwell.items))
        }
    })
}

fn tiles(overview: &Overview, workers: &[Worker]) -> Markup {
    let tile = |href: &str, name: &str, number: i64, tone: &str| {
        html! { a.tile href=(href) { b.(if number > 0 { tone } else { "" }) { (number) } span { (name) } } }
    };
    let running = overview.backlog.running + overview.running_groups;
    let queued = overview.backlog.runnable + overview.backlog.waiting - overview.running_groups;
    html! {
        div.tiles data-key="tiles" {
            (tile("/tasks?state=running", "tasks running", running, "busy"))
            (tile("/tasks?state=queued", "tasks queued", queued.max(0), ""))
            @for (status, count) in &overview.services {
                (tile(&format!("/services?status={status}"), &format!("services {status}"), *count, tone(status)))
            }
            @if overview.drifted_services > 0 {
                (tile("/services?drifted=true", "services with drift", overview.drifted_services, "warn"))
            }
            (tile("/workers", "workers", workers.len() as i64, ""))
            (tile("/dead-letters", "in the dead queue", overview.dead_letters, "bad"))
        }
    }
}

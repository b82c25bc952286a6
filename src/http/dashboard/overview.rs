//! The first page: what needs attention, and then how the pool is doing.

use axum::{extract::State, response::Response};
use maud::{Markup, html};

use super::{
    attention, charts, page,
    parts::{heading, task_table, tone},
};
use crate::{
    db::reports::TaskFilter,
    http::{SHARED_FOR, Shared},
    model::report::{Overview, Worker},
};

const LATEST_TASKS: u32 = 10;

pub async fn overview(State(site): Shared) -> Response {
    let content = async {
        let overview = site.db.overview().await?;
        let workers = site.db.workers().await?;
        let recent = site.db.tasks(&TaskFilter { limit: LATEST_TASKS, ..TaskFilter::default() }).await?;
        let attention = attention::problems(&site, &workers).await?;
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
            (task_table(&recent))
        })
    };
    page(&site, "/", "Overview", site.recent.first_page.get((), SHARED_FOR, content)).await
}

fn tiles(overview: &Overview, workers: &[Worker]) -> Markup {
    let tile = |href: &str, name: &str, number: i64, tone: &str| {
        html! { a.tile href=(href) { b.(if number > 0 { tone } else { "" }) { (number) } span { (name) } } }
    };
    html! {
        div.tiles data-key="tiles" {
            (tile("/tasks?state=running", "tasks running", overview.running_tasks, "busy"))
            (tile("/tasks?state=queued", "tasks queued", overview.queued_tasks, ""))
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

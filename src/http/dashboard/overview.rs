//! The pages about the pool as a whole.

use axum::{extract::State, response::Response};
use maud::{Markup, html};

use super::{
    charts, page,
    parts::{ago, badge, href, table, task_table, tone},
};
use crate::{
    db::reports::TaskFilter,
    http::{Shared, params::LARGEST_PAGE},
    model::report::{DeadLetter, Worker, lack_of_workers},
};

pub async fn overview(State(site): Shared) -> Response {
    let content = async {
        let (overview, workers) = (site.db.overview().await?, site.db.workers().await?);
        let recent = site.db.tasks(&TaskFilter { limit: 10, ..TaskFilter::default() }).await?;
        let tile = |href: &str, name: &str, number: i64, tone: &str| html! { a.tile href=(href) { b.(if number > 0 { tone } else { "" }) { (number) } span { (name) } } };
        Ok(html! {
            h1 { "Overview" }
            @for warning in lack_of_workers(&workers).into_iter().chain(overview.mirror.warning()) { p.notice.warn { (warning) } }
            @for warning in site.db.recovery().await?.warnings() { p.notice.warn { (warning) } }
            @for warning in site.expiries.get(&site.db).await?.iter().take(10) { p.notice.warn { (warning) } }
            div.tiles {
                (tile("/tasks?state=running", "tasks running", overview.backlog.running, "busy"))
                (tile("/tasks?state=queued", "tasks queued", overview.backlog.runnable + overview.backlog.waiting, ""))
                @for (status, count) in &overview.services { (tile(&format!("/services?status={status}"), &format!("services {status}"), *count, tone(status))) }
                @if overview.drifted_services > 0 { (tile("/services?drifted=true", "services with drift", overview.drifted_services, "warn")) }
                (tile("/workers", "workers", workers.len() as i64, ""))
                (tile("/dead-letters", "in the dead queue", overview.dead_letters, "bad"))
            }
            h2 { "Tasks ended each minute" span.legend { span.key.good { "succeeded or skipped" } span.key.bad { "any other outcome" } "UTC" } }
            div.card { (charts::throughput(&overview.throughput)) }
            h2 { "Latest tasks" }
            (task_table(&recent))
        })
    };
    page(&site, "/", "Overview", content).await
}

pub async fn workers(State(site): Shared) -> Response {
    let row = |worker: &Worker| -> Markup {
        html! {
            td { (worker.id) }
            td { (badge(if worker.missing.is_empty() { "ready" } else { "unready" })) }
            td { meter value=(worker.running) max=(worker.capacity) aria-label="Slots in use" {} " " (worker.running) "/" (worker.capacity) }
            td { (worker.roles.join(", ")) }
            td.wide { (worker.missing.join("; ")) }
            td { (worker.version) }
            td.number { (ago(worker.started_at)) }
        }
    };
    let content = async {
        let headings = ["Worker", "State", "Load", "Leads", "Lacks", "Version", "Started"];
        Ok(
            html! { h1 { "Workers" } (table(&headings, site.db.workers().await?.iter().map(row), "No worker is running.")) },
        )
    };
    page(&site, "/workers", "Workers", content).await
}

pub async fn dead_letters(State(site): Shared) -> Response {
    let row = |letter: &DeadLetter| -> Markup {
        html! {
            td { @if let Some(id) = &letter.task_id { a href=(href("tasks", id)) { (crate::model::text::clip(id, 40)) } } @else { "no id" } }
            td.wide { (letter.reason) }
            td.number { (letter.bytes) }
            td.number { (ago(letter.created_at)) }
        }
    };
    let content = async {
        Ok(html! {
            h1 { "Dead letters" }
            p.lead { "Messages that could not be tasks. " code { "towline dead replay" } " sends them again, and " code { "towline dead purge" } " drops them." }
            (table(&["Task", "Reason", "Bytes", "Received"], site.db.dead_letters(LARGEST_PAGE).await?.iter().map(row), "No dead letters."))
        })
    };
    page(&site, "/dead-letters", "Dead letters", content).await
}

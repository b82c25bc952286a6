//! The list of tasks, and one task.

use axum::{
    extract::{Path, Query, State},
    response::Response,
};
use maud::html;
use strum::VariantArray;

use super::{
    page,
    parts::{ago, facts, filters, href, pager, plain, run_table, service_link, state_badge, table, task_table, tone},
};
use crate::{
    http::{
        Shared,
        params::{Failure, TaskParams, storable},
    },
    model::{outcome, report::TimelineEntry, text},
};

pub async fn list(State(site): Shared, Query(params): Query<TaskParams>) -> Response {
    let content = async {
        let filter = params.filter()?;
        let tasks = site.db.tasks(&filter).await?;
        let last = tasks.last().filter(|_| tasks.len() == filter.limit as usize).map(|task| &*task.id);
        let states = Vec::from_iter(outcome::State::VARIANTS.iter().map(<&str>::from));
        let kept = [
            ("service", &params.service),
            ("state", &params.state),
            ("since", &params.since),
            ("until", &params.until),
        ];
        Ok(html! {
            h1 { "Tasks" }
            (filters(("service", "Service", &params.service), ("state", "State", &params.state), &states))
            (task_table(&tasks))
            (pager(&kept, filter.after.is_none(), last))
        })
    };
    page(&site, "/tasks", "Tasks", content).await
}

pub async fn detail(State(site): Shared, Path(id): Path<String>) -> Response {
    let content = async {
        let detail = site.db.task(&storable(&id)).await?.ok_or_else(|| Failure::not_found("task"))?;
        let (task, workers) = (&detail.task, site.db.workers().await?);
        let link = |id: &Option<String>| id.as_ref().map(|id| html! { a href=(href("tasks", id)) { (id) } });
        let log = task.message.as_deref().and_then(|message| message.split_once('\n')).map(|(_, log)| log);
        let entry = |entry: &TimelineEntry| {
            html! {
                td.number { "+" (text::duration(task.created_at.seconds_until(entry.time))) }
                td { (state_badge(entry.state)) }
                td.wide { (text::headline(&entry.message)) }
                td { (entry.attempt) }
                td { (entry.worker_id.as_deref().unwrap_or_default()) }
            }
        };
        Ok(html! {
            h1 { (task.r#type) " " @if let Some(service) = &task.service_id { (service_link(service)) " " } (state_badge(task.state)) }
            div {
                @if let Some(reason) = detail.waiting_for(&workers) {
                    p.notice.warn { (reason) @if let Some(other) = &detail.behind { " " a href=(href("tasks", &other.id)) { "Open that task" } } }
                }
                @if task.message.is_some() {
                    div.notice.(if task.state.is_final() { tone(task.state.into()) } else { "busy" }) {
                        @if let Some(code) = &task.code { b { (code) } ": " }
                        (task.headline())
                        @if let Some(log) = log { pre aria-label="The container's last lines" { (log) } }
                    }
                }
            }
            (facts([
                ("Id", plain(Some(&task.id))),
                ("Tenant", plain(task.tenant_id.as_ref())),
                ("User", plain(task.user.as_ref())),
                ("Event id", plain(task.event_id.as_ref())),
                ("Received", Some(ago(task.created_at))),
                ("Took", plain(Some(task.took()))),
                ("Release", plain(task.release)),
                ("Rolled back to", plain(task.rolled_back_to)),
                ("Group", link(&task.group_id)),
                ("Retry of", link(&task.retry_of)),
            ]))
            @if !detail.members.is_empty() { h2 { "Members" } (task_table(&detail.members)) }
            @if !detail.runs.is_empty() { h2 { "Runs" } (run_table(&detail.runs)) }
            h2 { "Timeline" }
            (table(&["After", "State", "Message", "Attempt", "Worker"], detail.timeline.iter().map(entry), "No worker has taken it up yet."))
            h2 { "Body" }
            pre.card { (text::clip(&format!("{:#}", detail.body), 20_000)) }
        })
    };
    page(&site, "/tasks", "Task", content).await
}

//! The first page: what needs attention, and then how the pool is doing.

use axum::{
    extract::{Query, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    attention, charts, page,
    parts::{ago, badge, cell, cluster_link, heading, optional, task_table, tone},
    table::{
        Column::{Detail, Lead, Number},
        Row, table,
    },
};
use crate::{
    db::reports::TaskFilter,
    http::{
        SHARED_FOR, Shared,
        params::{ClusterParams, given},
    },
    model::report::{ClusterSummary, Overview, Worker},
};

const LATEST_TASKS: u32 = 10;

pub async fn overview(State(site): Shared, Query(params): Query<ClusterParams>) -> Response {
    let chosen = given(&params.cluster);
    let content = async {
        let db = site.db_of(&chosen).await?;
        let overview = db.overview().await?;
        let workers = db.workers().await?;
        let recent = db.tasks(&TaskFilter { limit: LATEST_TASKS, ..TaskFilter::default() }).await?;
        let mut clusters = db.clusters().await?;
        let has_several = clusters.len() > 1;
        clusters.retain(|cluster| has_several && chosen.as_ref().is_none_or(|id| *id == cluster.id));
        let attention = attention::problems(&site, &db, &clusters, &workers).await?;
        // A known cluster's id needs no escaping in a query.
        let link = |path: &str, query: &str| {
            let filters = [query.to_owned(), chosen.as_ref().map(|id| format!("cluster={id}")).unwrap_or_default()];
            format!("{path}?{}", filters.join("&").trim_matches('&')).trim_end_matches('?').to_owned()
        };
        Ok(html! {
            h1 { "Overview" @if let Some(id) = &chosen { " of cluster " (id) } }
            section #attention data-key="attention" {
                (heading("Needs attention", None))
                @if attention.0.is_empty() { p.empty { "Nothing." } } @else { (attention) }
            }
            (heading(if chosen.is_some() { "The cluster" } else { "The pool" }, None))
            (tiles(&overview, &workers, link))
            @if has_several { (cluster_table(&clusters)) }
            h2 data-key="chart" {
                "Tasks ended each minute"
                span.legend { span.key.good { "succeeded or skipped" } span.key.bad { "any other outcome" } "UTC" }
            }
            div.card data-key="chart" { (charts::throughput(&overview.throughput)) }
            (heading("Latest tasks", Some(&link("/tasks", ""))))
            (task_table(&recent))
        })
    };
    page(&site, "/", "Overview", site.recent.first_page.get(chosen.clone(), SHARED_FOR, content)).await
}

fn cluster_table(clusters: &[ClusterSummary]) -> Markup {
    let row = |cluster: &ClusterSummary| Row {
        key: cluster.id.clone(),
        cells: [
            cluster_link(&cluster.id),
            badge(cluster.state()),
            cell(cluster.ready_workers),
            cell(cluster.tenants),
            cell(cluster.unfinished_tasks),
            optional(cluster.seen_at.map(ago)),
        ],
    };
    let columns =
        [Lead("Cluster"), Lead("State"), Detail("Ready workers"), Detail("Tenants"), Detail("Tasks"), Number("Seen")];
    table(columns, clusters.iter().map(row), "No clusters.")
}

fn tiles(overview: &Overview, workers: &[Worker], link: impl Fn(&str, &str) -> String) -> Markup {
    let tile = |href: &str, name: &str, number: i64, tone: &str| {
        html! { a.tile href=(href) { b.(if number > 0 { tone } else { "" }) { (number) } span { (name) } } }
    };
    html! {
        div.tiles data-key="tiles" {
            (tile(&link("/tasks", "state=running"), "tasks running", overview.running_tasks, "busy"))
            (tile(&link("/tasks", "state=queued"), "tasks queued", overview.queued_tasks, ""))
            @for (status, count) in &overview.services {
                @let href = link("/services", &format!("status={status}"));
                (tile(&href, &format!("services {status}"), *count, tone(status)))
            }
            @if overview.drifted_services > 0 {
                (tile(&link("/services", "drifted=true"), "services with drift", overview.drifted_services, "warn"))
            }
            (tile(&link("/workers", ""), "workers", workers.len() as i64, ""))
            (tile("/dead-letters", "in the dead queue", overview.dead_letters, "bad"))
        }
    }
}

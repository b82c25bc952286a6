//! The pages of workers and of dead letters.

use axum::{
    extract::{Query, RawQuery, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    lists::Pager,
    page,
    parts::{ago, badge, cell, in_cluster, link},
    table::{
        Column::{Detail, Lead, Number, Wide},
        Row, table,
    },
};
use crate::{
    http::{
        Shared,
        params::{ClusterParams, PAGE},
    },
    model::{
        report::{DeadLetter, LostWorker, Worker, are_in_several_clusters},
        text,
    },
};

pub async fn workers(State(site): Shared, Query(params): Query<ClusterParams>) -> Response {
    let content = async {
        let db = site.db_of(&params.cluster).await?;
        let (live, lost) = (db.workers().await?, db.lost_workers().await?);
        let clusters = live.iter().map(|it| &it.cluster_id).chain(lost.iter().map(|it| &it.cluster_id));
        let names_clusters = are_in_several_clusters(clusters);
        let name = |id: &str, cluster| html! { (id) @if names_clusters { (in_cluster(cluster)) } };
        let live_rows = live.iter().map(|worker| worker_row(worker, name(&worker.id, &worker.cluster_id)));
        let lost_rows = lost.iter().map(|worker| lost_worker_row(worker, name(&worker.id, &worker.cluster_id)));
        let rows = live_rows.chain(lost_rows);
        let columns = [
            Lead("Worker"),
            Lead("State"),
            Detail("Load"),
            Detail("Leads"),
            Wide("Trouble"),
            Detail("Version"),
            Number("Since"),
        ];
        Ok(html! { h1 { "Workers" } (table(columns, rows, "No worker is running.")) })
    };
    page(&site, "/workers", "Workers", content).await
}

fn worker_row(worker: &Worker, name: Markup) -> Row<7> {
    let load = html! {
        meter value=(worker.running) max=(worker.capacity) aria-label="Slots in use" {}
        " " (worker.running) "/" (worker.capacity)
    };
    Row {
        key: worker.id.clone(),
        cells: [
            name,
            badge(if worker.missing.is_empty() { "ready" } else { "unready" }),
            load,
            cell(worker.roles.join(", ")),
            cell([&worker.missing[..], &worker.stalls].concat().join("; ")),
            cell(&worker.version),
            ago(worker.started_at),
        ],
    }
}

fn lost_worker_row(worker: &LostWorker, name: Markup) -> Row<7> {
    Row {
        key: worker.id.clone(),
        cells: [
            name,
            badge("lost"),
            Markup::default(),
            Markup::default(),
            cell("it went silent without shutting down, so its tasks go to other workers"),
            cell(&worker.version),
            ago(worker.seen_at),
        ],
    }
}

pub async fn dead_letters(State(site): Shared, RawQuery(query): RawQuery) -> Response {
    let row = |letter: &DeadLetter| Row {
        key: letter.id.clone(),
        cells: [
            match &letter.task_id {
                Some(id) if letter.has_task => link("tasks", id),
                Some(id) => html! { span title=(id) { (text::clip_middle(id, 40)) } },
                None => cell("no id"),
            },
            cell(&letter.reason),
            cell(letter.bytes),
            ago(letter.created_at),
        ],
    };
    let content = async {
        let (letters, pages) = Pager::new(query, PAGE).read(|offset| site.db.dead_letters(offset, PAGE)).await?;
        let columns = [Lead("Task"), Wide("Reason"), Number("Bytes"), Number("Received")];
        Ok(html! {
            h1 { "Dead letters" }
            p.lead {
                "Messages that could not be tasks. " code { "towline dead replay" } " sends them again, and "
                code { "towline dead purge" } " drops them."
            }
            (table(columns, letters.iter().map(row), "No dead letters."))
            (pages)
        })
    };
    page(&site, "/dead-letters", "Dead letters", content).await
}

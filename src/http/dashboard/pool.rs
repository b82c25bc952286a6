//! The pages of workers and of dead letters.

use axum::{
    extract::{RawQuery, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    lists::Pager,
    page,
    parts::{ago, badge, cell, link},
    table::{
        Column::{Detail, Lead, Number, Wide},
        Row, table,
    },
};
use crate::{
    http::{Shared, params::PAGE},
    model::{
        report::{DeadLetter, LostWorker, Worker},
        text,
    },
};

pub async fn workers(State(site): Shared) -> Response {
    let content = async {
        let live = site.db.workers().await?;
        let lost = site.db.lost_workers().await?;
        let rows = live.iter().map(worker_row).chain(lost.iter().map(lost_worker_row));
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

fn worker_row(worker: &Worker) -> Row<7> {
    let load = html! {
        meter value=(worker.running) max=(worker.capacity) aria-label="Slots in use" {}
        " " (worker.running) "/" (worker.capacity)
    };
    Row {
        key: worker.id.clone(),
        cells: [
            cell(&worker.id),
            badge(if worker.missing.is_empty() { "ready" } else { "unready" }),
            load,
            cell(worker.roles.join(", ")),
            cell([&worker.missing[..], &worker.stalls].concat().join("; ")),
            cell(&worker.version),
            ago(worker.started_at),
        ],
    }
}

fn lost_worker_row(worker: &LostWorker) -> Row<7> {
    Row {
        key: worker.id.clone(),
        cells: [
            cell(&worker.id),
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

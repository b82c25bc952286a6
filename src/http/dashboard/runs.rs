//! All runs of one service.

use axum::{
    extract::{Path, Query, RawQuery, State},
    response::Response,
};
use maud::html;
use strum::VariantNames;

use super::{
    list_page,
    lists::{Pager, choice, filters, text_field},
    parts::{link, run_table},
};
use crate::{
    db::reports::RunFilter,
    http::{
        Shared,
        failure::Failure,
        params::{RunParams, storable},
    },
    model::{outcome::StateFilter, run::Cause},
};

pub async fn list(
    State(site): Shared,
    Path(id): Path<String>,
    Query(params): Query<RunParams>,
    RawQuery(query): RawQuery,
) -> Response {
    let id = storable(&id);
    let form = filters(html! {
        (choice("state", "State", &params.state, StateFilter::names()))
        (choice("cause", "Cause", &params.cause, Cause::VARIANTS.iter().copied()))
        (text_field("since", "Since", &params.since, Some("2h, or a date")))
        (text_field("until", "Until", &params.until, None))
    });
    let list = async {
        site.db.placement(&id).await?.ok_or_else(|| Failure::not_found("service"))?;
        let filter = params.filter(&id)?;
        let read = |offset| {
            let db = &site.db;
            let filter = RunFilter { offset, ..filter.clone() };
            async move { db.runs(&filter).await }
        };
        let (runs, pages) = Pager::new(query, filter.limit).read(read).await?;
        Ok(html! { p.lead { "Back to " (link("services", &id)) } (run_table(&runs)) (pages) })
    };
    list_page(&site, "/services", &format!("Runs of {id}"), form, list).await
}

//! The dashboard: pages rendered on the server, in which all text is escaped. A small script
//! fetches the open page again and patches in what has changed.

mod apps;
mod attention;
mod charts;
mod failures;
mod lists;
mod logs;
mod overview;
mod parts;
mod pool;
mod remedies;
mod runs;
mod services;
mod table;
mod tasks;
mod tenants;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use maud::{DOCTYPE, Markup, html};

use super::{Shared, Site, failure::Failure};
use crate::model::text;

const SECTIONS: [(&str, &str); 6] = [
    ("/", "Overview"),
    ("/services", "Services"),
    ("/tasks", "Tasks"),
    ("/tenants", "Tenants"),
    ("/workers", "Workers"),
    ("/dead-letters", "Dead letters"),
];

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/", get(overview::overview))
        .route("/services", get(services::list))
        .route("/services/{id}", get(services::detail))
        .route("/services/{id}/runs", get(runs::list))
        .route("/tasks", get(tasks::list))
        .route("/tasks/{id}", get(tasks::detail))
        .route("/tenants", get(tenants::list))
        .route("/tenants/{id}", get(tenants::detail))
        .route("/tenants/{id}/apps/{app}", get(apps::detail))
        .route("/workers", get(pool::workers))
        .route("/dead-letters", get(pool::dead_letters))
        .fallback(async |site: Shared| page(&site, "", "Not found", async { Err(Failure::not_found("page")) }).await)
}

pub fn assets() -> Router<Arc<Site>> {
    let asset = |content_type: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, content_type)], text));
    Router::new()
        .route("/assets/style.css", asset("text/css", include_str!("style.css")))
        .route("/assets/live.js", asset("text/javascript", include_str!("live.js")))
        .route("/assets/logs.js", asset("text/javascript", include_str!("logs.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
}

/// Gives the frame of every page to the errors that the router and the extractors make.
pub async fn errors_as_pages(State(site): Shared, request: Request, next: Next) -> Response {
    match Failure::unshaped(next.run(request).await, "text/html").await {
        Ok((headers, failure)) => {
            (headers, page(&site, "", "That can't be shown", async { Err(failure) }).await).into_response()
        }
        Err(response) => response,
    }
}

/// Wraps content, or the reason why there is none, in the frame of every page.
async fn page(
    site: &Site,
    section: &str,
    title: &str,
    content: impl Future<Output = Result<Markup, Failure>>,
) -> Response {
    match content.await {
        Ok(content) => frame(site, section, title, StatusCode::OK, content),
        Err(Failure { status, reason }) => {
            frame(site, section, title, status, html! { h1 { (title) } (failure(&reason)) })
        }
    }
}

/// The same for a list, whose filters stay when it can't be shown.
async fn list_page(
    site: &Site,
    section: &str,
    title: &str,
    filters: Markup,
    list: impl Future<Output = Result<Markup, Failure>>,
) -> Response {
    let (status, list) = match list.await {
        Ok(list) => (StatusCode::OK, list),
        Err(Failure { status, reason }) => (status, failure(&reason)),
    };
    frame(site, section, title, status, html! { h1 { (title) } (filters) (list) })
}

fn failure(reason: &str) -> Markup {
    html! { p #failure .notice.bad { (reason) } }
}

fn frame(site: &Site, section: &str, title: &str, status: StatusCode, content: Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Towline" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/live.js" {}
            }
            body {
                a.skip href="#content" { "Skip to content" }
                header {
                    span.brand { img src="/assets/icon.svg" alt="" width="22" height="22"; "Towline" }
                    nav aria-label="Sections" {
                        @for (path, name) in SECTIONS {
                            a href=(path) aria-current=[(path == section).then_some("page")] { (name) }
                        }
                    }
                    span.pool { "pool " b { (site.settings.pool) } }
                    span #live role="status" {}
                }
                p #outage .notice.bad role="alert" hidden {}
                main #content tabindex="-1" { (content) }
            }
        }
    };
    (status, Html(document.into_string().replace(text::sets_direction, "\u{fffd}"))).into_response()
}

//! The read-only JSON API under `/api/v1`.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::to_bytes,
    extract::{Path, Query, Request, State},
    http::header,
    middleware::Next,
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;

use super::{
    Shared, Site, openapi,
    params::{Failure, LARGEST_PAGE, LetterParams, ServiceParams, TaskParams, TenantParams, storable},
};
use crate::{model::report::Page, pending::service_detail};

/// Of the plain text of an error that axum has made.
const MAX_REASON_BYTES: usize = 64 * 1024;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/overview", get(async |State(site): Shared| respond(site.db.overview().await)))
        .route(
            "/services",
            get(async |State(site): Shared, Query(params): Query<ServiceParams>| {
                respond_with_items(site.db.services(&params.filter()).await)
            }),
        )
        .route("/services/{id}", get(service))
        .route("/tasks", get(tasks))
        .route("/tasks/{id}", get(task))
        .route("/workers", get(async |State(site): Shared| respond(site.db.workers().await)))
        .route("/tenants", get(tenants))
        .route("/dead-letters", get(dead_letters))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .fallback(async || Failure::not_found("route"))
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

/// Gives the API's shape to the errors that others make for it: the router, the extractors and the access guard.
pub async fn errors_as_json(request: Request, next: Next) -> Response {
    let is_api = request.uri().path().split('/').nth(1) == Some("api");
    let response = next.run(request).await;
    if !is_api || response.status().is_success() {
        return response;
    }
    let content_type = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if content_type == Some("application/json") {
        return response;
    }
    let is_plain = content_type.is_some_and(|it| it.starts_with("text/plain"));
    let (mut head, body) = response.into_parts();
    let reason = match to_bytes(body, MAX_REASON_BYTES).await {
        Ok(text) if is_plain => String::from_utf8_lossy(&text).trim_end().to_owned(),
        _ => head.status.canonical_reason().unwrap_or_default().to_lowercase(),
    };
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head.headers, Failure(head.status, reason)).into_response()
}

fn respond_with_items<T>(result: crate::db::Result<Page<T>>) -> Result<Json<Vec<T>>, Failure> {
    Ok(Json(result?.items))
}

fn respond<T>(result: crate::db::Result<T>) -> Result<Json<T>, Failure> {
    Ok(Json(result?))
}

async fn service(State(site): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Failure> {
    service_detail(&site.db, &site.pool, &storable(&id)).await?.map(Json).ok_or_else(|| Failure::not_found("service"))
}

async fn tasks(State(site): Shared, Query(params): Query<TaskParams>) -> Result<impl IntoResponse, Failure> {
    respond_with_items(site.db.tasks(&params.filter()?).await)
}

async fn task(State(site): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Failure> {
    site.db.task(&storable(&id)).await?.map(Json).ok_or_else(|| Failure::not_found("task"))
}

async fn tenants(State(site): Shared, Query(params): Query<TenantParams>) -> Result<impl IntoResponse, Failure> {
    respond_with_items(site.db.tenants(&params.filter()).await)
}

async fn dead_letters(State(site): Shared, Query(params): Query<LetterParams>) -> Result<impl IntoResponse, Failure> {
    respond_with_items(site.db.dead_letters(params.offset.unwrap_or(0), LARGEST_PAGE).await)
}

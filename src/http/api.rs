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
    Shared, Site,
    failure::Failure,
    openapi,
    params::{LARGEST_PAGE, LetterParams, ServiceParams, TaskParams, TenantParams, storable},
};
use crate::reports::service::service_detail;

/// The most that is read of the plain text of an error that axum has made.
const MAX_REASON_BYTES: usize = 64 * 1024;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/overview", get(overview))
        .route("/services", get(services))
        .route("/services/{id}", get(service))
        .route("/services/{id}/logs", get(super::logs::logs))
        .route("/tasks", get(tasks))
        .route("/tasks/{id}", get(task))
        .route("/workers", get(workers))
        .route("/tenants", get(tenants))
        .route("/dead-letters", get(dead_letters))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .fallback(async || Failure::not_found("route"))
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.reason}))).into_response()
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
    (head.headers, Failure { status: head.status, reason }).into_response()
}

async fn overview(State(site): Shared) -> Result<impl IntoResponse, Failure> {
    Ok(Json(site.db.overview().await?))
}

async fn workers(State(site): Shared) -> Result<impl IntoResponse, Failure> {
    Ok(Json(site.db.workers().await?))
}

async fn services(State(site): Shared, Query(params): Query<ServiceParams>) -> Result<impl IntoResponse, Failure> {
    Ok(Json(site.db.services(&params.filter()).await?.items))
}

async fn service(State(site): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Failure> {
    service_detail(&site.db, &site.pool, &storable(&id)).await?.map(Json).ok_or_else(|| Failure::not_found("service"))
}

async fn tasks(State(site): Shared, Query(params): Query<TaskParams>) -> Result<impl IntoResponse, Failure> {
    Ok(Json(site.db.tasks(&params.filter()?).await?.items))
}

async fn task(State(site): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Failure> {
    site.db.task(&storable(&id)).await?.map(Json).ok_or_else(|| Failure::not_found("task"))
}

async fn tenants(State(site): Shared, Query(params): Query<TenantParams>) -> Result<impl IntoResponse, Failure> {
    Ok(Json(site.db.tenants(&params.filter()).await?.items))
}

async fn dead_letters(State(site): Shared, Query(params): Query<LetterParams>) -> Result<impl IntoResponse, Failure> {
    Ok(Json(site.db.dead_letters(params.offset.unwrap_or(0), LARGEST_PAGE).await?.items))
}

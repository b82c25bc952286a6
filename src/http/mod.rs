//! A worker's HTTP server: probes and metrics for anyone, and the API and dashboard behind [`Access`].

mod access;
mod api;
mod dashboard;
mod failure;
mod logs;
pub mod openapi;
mod params;
mod recent;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header},
    middleware,
    response::IntoResponse,
    routing::get,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::access::Access;
use self::{failure::Failure, recent::Recent};
use crate::{
    cluster::Cluster,
    db::Db,
    health::Health,
    logs::budget::Budget,
    model::report::{ChangedValue, Overview},
    render::RenderSettings,
    reports::certificates,
    store::Store,
    telemetry::metrics::METRICS,
};

pub struct Site {
    pub db: Db,
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub logs: Budget,
    pub health: Arc<Health>,
    pub settings: RenderSettings,
    pub access: Access,
    pub draining: CancellationToken,
    pub recent: RecentAnswers,
}

#[derive(Default)]
pub struct RecentAnswers {
    overview: Recent<(), Result<Overview, Failure>>,
    first_page: Recent<(), Result<maud::Markup, Failure>>,
    certificates: Recent<(), Result<Vec<certificates::Warning>, Failure>>,
    /// By service, and the words of its drift.
    drifts: Recent<(String, String), Result<Vec<ChangedValue>, String>>,
}

/// For what costs most, and is asked for most. It is shorter than the time between two fetches of one page.
const SHARED_FOR: Duration = Duration::from_secs(1);

type Shared = State<Arc<Site>>;

pub fn router(site: Site) -> Router {
    let site = Arc::new(site);
    let private = dashboard::routes()
        .layer(middleware::from_fn_with_state(site.clone(), dashboard::errors_as_pages))
        .nest("/api/v1", api::routes())
        .layer(middleware::from_fn_with_state(site.clone(), access::guard))
        .layer(middleware::from_fn(api::errors_as_json));
    let public = Router::new()
        .route("/livez", get("ok\n"))
        .route("/readyz", get(readyz))
        .route("/healthz", get(readyz))
        .route("/metrics", get(metrics))
        .route("/load", get(load));
    public.merge(private).with_state(site)
}

impl Site {
    async fn overview(&self) -> Result<Overview, Failure> {
        self.recent.overview.get((), SHARED_FOR, async { Ok(self.db.overview().await?) }).await
    }

    fn missing(&self) -> Vec<String> {
        if self.draining.is_cancelled() { vec!["shutting down".into()] } else { self.health.missing().lines() }
    }
}

async fn readyz(State(site): Shared) -> impl IntoResponse {
    match site.missing() {
        missing if missing.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        missing => (StatusCode::SERVICE_UNAVAILABLE, missing.join("\n") + "\n"),
    }
}

/// What an autoscaler of the workers goes by. It is the whole pool's, so any worker can answer.
async fn load(State(site): Shared) -> Result<Json<Value>, StatusCode> {
    let tasks = site.db.tasks_that_need_a_slot().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(Json(json!({"tasks": tasks})))
}

async fn metrics(State(site): Shared) -> impl IntoResponse {
    // The other metrics matter most when the database doesn't answer.
    if let Ok(Ok(backlog)) = tokio::time::timeout(Duration::from_secs(1), site.db.backlog()).await {
        METRICS.backlog("runnable", backlog.runnable);
        METRICS.backlog("waiting", backlog.waiting);
        METRICS.backlog("running", backlog.running);
    }
    METRICS.ready.set(site.missing().is_empty().into());
    METRICS.store_ready.set(site.health.missing().store_is_ready().into());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode())
}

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
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::access::Access;
use self::{failure::Failure, recent::Recent};
use crate::{
    cluster::Cluster,
    db::Db,
    health::{Health, Requirement},
    logs::budget::Budget,
    model::report::{ChangedValue, Overview},
    net::threads,
    render::RenderSettings,
    reports::certificates,
    store::Store,
    telemetry::metrics::METRICS,
};

pub struct Site {
    /// Of the whole pool.
    pub db: Db,
    /// This worker's.
    pub cluster_id: String,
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
    /// These two are by cluster.
    overview: Recent<Option<String>, Result<Overview, Failure>>,
    first_page: Recent<Option<String>, Result<maud::Markup, Failure>>,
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
        .layer(middleware::from_fn(answer_apart))
        .merge(dashboard::assets())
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

/// A page's work grows with the services that it shows, and must hold up no task and no probe.
async fn answer_apart(request: Request, next: Next) -> Response {
    threads::apart(next.run(request)).await.unwrap_or_else(|| StatusCode::SERVICE_UNAVAILABLE.into_response())
}

impl Site {
    async fn overview(&self, cluster: Option<String>) -> Result<Overview, Failure> {
        let find = async { Ok(self.db_of(&cluster).await?.overview().await?) };
        self.recent.overview.get(cluster.clone(), SHARED_FOR, find).await
    }

    /// The rows of the cluster that a parameter names, or else of all.
    async fn db_of(&self, cluster: &Option<String>) -> Result<Db, Failure> {
        let Some(id) = params::given(cluster) else { return Ok(self.db.clone()) };
        if !self.db.cluster_ids().await?.contains(&id) {
            return Err(Failure::not_found("cluster"));
        }
        Ok(self.db.confined_to(Some(&id)))
    }

    /// The same for what is on record of a cluster, which stays when that is removed.
    async fn history_of(&self, cluster: &Option<String>) -> Result<Db, Failure> {
        self.db.history_of(params::given(cluster).as_deref()).await?.ok_or_else(|| Failure::not_found("cluster"))
    }

    fn own_db(&self) -> Db {
        self.db.confined_to(Some(&self.cluster_id))
    }

    /// The guard of whatever reads a service's objects from the cluster itself.
    async fn require_cluster_of(&self, service: &str) -> Result<(), Failure> {
        let record = self.db.cluster_of(service).await?;
        if let Some(id) = record.id.as_ref().filter(|id| **id != self.cluster_id) {
            let reason = format!("{service} is in cluster {id}, and only the workers there can read that");
            return Err(Failure::new(StatusCode::MISDIRECTED_REQUEST, reason));
        }
        let unreachable = || Failure::new(StatusCode::SERVICE_UNAVAILABLE, "this worker can't reach the cluster");
        if self.health.missing().has(&Requirement::Cluster) {
            return Err(unreachable());
        }
        let reached = self.cluster.identity().await.map_err(|_| unreachable())?;
        if record.uid.is_some_and(|uid| uid != reached.uid) { Err(unreachable()) } else { Ok(()) }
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

/// What an autoscaler of the workers goes by. It is the whole cluster's, so any worker there can answer.
async fn load(State(site): Shared) -> Result<Json<Value>, StatusCode> {
    let tasks = site.own_db().tasks_that_need_a_slot().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(Json(json!({"tasks": tasks})))
}

async fn metrics(State(site): Shared) -> impl IntoResponse {
    // The other metrics matter most when the database doesn't answer.
    if let Ok(Ok(backlog)) = tokio::time::timeout(Duration::from_secs(1), site.own_db().backlog()).await {
        METRICS.backlog("runnable", backlog.runnable);
        METRICS.backlog("waiting", backlog.waiting);
        METRICS.backlog("running", backlog.running);
    }
    METRICS.ready.set(site.missing().is_empty().into());
    METRICS.store_ready.set(site.health.missing().store_is_ready().into());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode())
}

//! The list of services, and one service.

use axum::{
    extract::{Path, Query, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    charts, page,
    parts::{ago, badge, facts, filters, href, pager, plain, run_table, service_link, table, task_link, task_table},
};
use crate::{
    db::reports::TaskFilter,
    http::{
        Shared,
        params::{Failure, ServiceParams, storable},
    },
    model::{
        report::{PodSummary, ReleaseSummary, ServiceSummary, Side},
        text,
    },
    pending::service_detail,
    store::status::Phase,
};

pub async fn list(State(site): Shared, Query(params): Query<ServiceParams>) -> Response {
    let content = async {
        let filter = params.filter();
        let services = site.db.services(&filter).await?;
        let last =
            services.last().filter(|_| services.len() == filter.limit as usize).map(|service| &*service.service_id);
        let drifted = filter.only_drifted.then(|| "true".to_owned());
        Ok(html! {
            h1 { "Services" @if filter.only_drifted { " with drift" } }
            (filters(("search", "Service or tenant", &filter.search), ("status", "Status", &filter.status), Phase::NAMES))
            (table(&["Service", "Tenant", "Status", "Ready", "Release", "Image", "Doing"], services.iter().map(service_row), "No services."))
            (pager(&[("search", &filter.search), ("status", &filter.status), ("drifted", &drifted)], filter.after.is_none(), last))
        })
    };
    page(&site, "/services", "Services", content).await
}

fn service_row(service: &ServiceSummary) -> Markup {
    html! {
        td { (service_link(&service.service_id)) }
        td { (service.tenant_id.as_deref().unwrap_or_default()) }
        td {
            (badge(&service.status))
            @if let Some(canary) = &service.canary { " " span title=(canary.in_words()) { (badge("canary")) } }
            @if let Some(drift) = &service.drift { " " span title=(drift) { (badge("drift")) } }
        }
        td { (service.ready_replicas) "/" (service.replicas) }
        td { @if let Some(release) = service.release { (release) } }
        td { @if let Some(image) = &service.image { code { (text::clip(image, 48)) } } }
        td.wide { @if let Some(task) = &service.task { (task_link(task)) " " (text::clip(task.headline(), 160)) } }
    }
}

pub async fn detail(State(site): Shared, Path(id): Path<String>) -> Response {
    let id = storable(&id);
    let content = async {
        let detail = service_detail(&site.db, &site.pool, &id).await?.ok_or_else(|| Failure::not_found("service"))?;
        let tasks = site.db.tasks(&TaskFilter { service: Some(id.clone()), limit: 8, ..TaskFilter::default() }).await?;
        let service = &detail.service;
        Ok(html! {
            h1 { (id) " " (badge(&service.status)) }
            div {
                @if let Some(warning) = site.db.mirror_health().await?.warning() { p.notice.warn { (warning) } }
                @if let Some(task) = &service.task { p.notice.busy { (task_link(task)) " is " (task.state) ". " (task.headline()) } }
                @if let Some(drift) = &service.drift { p.notice.warn { "Drift: " (drift) } }
                @if !detail.pending.is_empty() { p.notice.warn { "SQL differs from what runs: " (detail.pending.join(", ")) } }
            }
            (facts([
                ("Tenant", plain(service.tenant_id.as_ref())),
                ("Kind", plain(service.kind.as_ref())),
                ("Ready", Some(html! { (service.ready_replicas) "/" (service.replicas) })),
                ("Release", plain(service.release)),
                ("Image", plain(service.image.as_ref())),
                ("Schedule", plain(detail.schedule.as_ref().map(|schedule| schedule.in_words()))),
                ("Next run", plain(detail.schedule.as_ref().and_then(|schedule| schedule.next_run_in_words()))),
                ("Routes", (!detail.routes.is_empty()).then(|| html! { @for route in &detail.routes { div { (route.from) " → " (route.port) } } })),
            ]))
            @if service.canary.is_some() {
                h2 { "Canary" }
                (table(&SIDE_HEADINGS, service.sides().iter().map(side_row), ""))
            }
            @if !detail.settings.is_empty() {
                h2 { "Settings" }
                (facts(detail.settings.iter().map(|setting| (&*setting.name, plain(Some(&setting.value))))))
            }
            @if !detail.runs.is_empty() || service.kind.as_deref() == Some("job") { h2 { "Runs" } (run_table(&detail.runs)) }
            h2 { "Pods" }
            (table(&["Pod", "State", "Restarts", "Node", "Address", "Created"], detail.pods.iter().map(pod_row), "No pods."))
            h2 { "Dependencies" }
            @if detail.dependants.is_empty() && detail.dependencies.is_empty() { p.empty { "It needs no service, and none needs it." } }
            @else { div.card { (charts::dependencies(&detail)) } }
            h2 { "Tasks" a.legend href={"/tasks?service=" (id)} { "All of them" } }
            (task_table(&tasks))
            h2 { "Releases" }
            (table(&["Release", "Made by", "Image", "Version", "Replicas", "Pods", "Made"], detail.releases.iter().map(release_row), "No releases."))
        })
    };
    page(&site, "/services", &id, content).await
}

const SIDE_HEADINGS: [&str; 7] = ["Side", "Release", "Image", "Weight", "Share", "Status", "Ready"];

fn side_row(side: &Side) -> Markup {
    html! {
        td { (side.name) }
        td { (side.release) }
        td { code { (text::clip(side.image, 48)) } }
        td { (side.weight) "%" }
        td { (side.share) "%" }
        td { (badge(side.status)) }
        td.wide { (side.ready) }
    }
}

fn pod_row(pod: &PodSummary) -> Markup {
    html! {
        td { code { (pod.name) } }
        td { (badge(&pod.state)) }
        td { (pod.restarts) }
        td { (pod.node.as_deref().unwrap_or_default()) }
        td.wide { (pod.ip.as_deref().unwrap_or_default()) }
        td.number { (ago(pod.created_at)) }
    }
}

fn release_row(release: &ReleaseSummary) -> Markup {
    html! {
        td { (release.number) }
        td { a href=(href("tasks", &release.task_id)) { (release.origin()) } }
        td { @if let Some(image) = &release.image { code { (text::clip(image, 48)) } } }
        td { (text::clip(release.version.as_deref().unwrap_or_default(), 32)) }
        td { (release.replicas) }
        td.wide { @if release.good { (badge("good")) } @else if release.image.is_some() { "not seen ready" } }
        td.number { (ago(release.created_at)) }
    }
}

//! The list of services, and one service.

use axum::{
    extract::{Path, Query, RawQuery, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    charts, list_page,
    lists::{Pager, choice, filters, text_field},
    page,
    parts::{
        ago, badge, cell, facts, heading, href, image, link, mirror_warning, optional, readiness, run_table,
        service_table, task_link, task_table,
    },
    table::{
        Column::{Detail, Lead, Number},
        Row, table,
    },
};
use crate::{
    db::reports::{ServiceFilter, TaskFilter},
    http::{
        Shared,
        failure::Failure,
        params::{ServiceParams, storable},
    },
    model::{
        report::{PodSummary, ReleaseSummary, ServiceDetail, Side},
        text,
    },
    reports::service::service_detail,
    store::status::Phase,
};

pub async fn list(State(site): Shared, Query(params): Query<ServiceParams>, RawQuery(query): RawQuery) -> Response {
    let filter = params.filter();
    let form = filters(html! {
        (text_field("search", "Search", &filter.search, None))
        (text_field("tenant", "Tenant", &filter.tenant, None))
        (choice("status", "Status", &filter.status, Phase::NAMES.iter().copied()))
        label.tick { input type="checkbox" name="drifted" value="true" checked[filter.only_drifted]; "With drift" }
    });
    let list = async {
        let read = |offset| {
            let db = &site.db;
            let filter = ServiceFilter { offset, ..filter.clone() };
            async move { db.services(&filter).await }
        };
        let (services, pages) = Pager::new(query, filter.limit).read(read).await?;
        Ok(html! { (mirror_warning(&site).await?) (service_table(&services)) (pages) })
    };
    let title = if filter.only_drifted { "Services with drift" } else { "Services" };
    list_page(&site, "/services", title, form, list).await
}

pub async fn detail(State(site): Shared, Path(id): Path<String>) -> Response {
    let id = storable(&id);
    let content = async {
        let detail = service_detail(&site.db, &site.pool, &id).await?.ok_or_else(|| Failure::not_found("service"))?;
        let tasks = site.db.tasks(&TaskFilter { service: Some(id.clone()), limit: 8, ..TaskFilter::default() }).await?;
        let service = &detail.service;
        Ok(html! {
            h1 { (id) " " (badge(&service.status)) }
            div data-key="notices" {
                (mirror_warning(&site).await?)
                @if let Some(task) = &service.task {
                    p.notice.busy { (task_link(task)) " is " (task.state) ". " (task.headline()) }
                }
                @if let Some(drift) = &service.drift { p.notice.warn { "Drift: " (drift) } }
                @if !detail.pending.is_empty() {
                    p.notice.warn { "SQL differs from what runs: " (detail.pending.join(", ")) }
                }
            }
            (main_facts(&detail))
            @if service.canary.is_some() { (heading("Canary", None)) (side_table(&service.sides())) }
            @if !detail.settings.is_empty() {
                (heading("Settings", None))
                (facts(detail.settings.iter().map(|setting| (&*setting.name, Some(cell(&setting.value))))))
            }
            @if !detail.runs.is_empty() || service.kind.as_deref() == Some("job") {
                (heading("Runs", None))
                (run_table(&detail.runs))
            }
            @if service.kind.as_deref() != Some("third_party") { (heading("Pods", None)) (pod_table(&detail.pods)) }
            @if !detail.dependants.is_empty() || !detail.dependencies.is_empty() {
                (heading("Dependencies", None))
                div.card data-key="graph" { (charts::dependencies(&detail)) }
            }
            (heading("Tasks", Some(&format!("/tasks?service={id}"))))
            (task_table(&tasks.items))
            (heading("Releases", None))
            (release_table(&detail.releases))
        })
    };
    page(&site, "/services", &id, content).await
}

fn main_facts(ServiceDetail { service, schedule, routes, endpoints, .. }: &ServiceDetail) -> Markup {
    let lines = |lines: Vec<String>| (!lines.is_empty()).then(|| html! { @for line in lines { div { (line) } } });
    facts([
        ("Tenant", service.tenant_id.as_ref().map(|tenant| link("tenants", tenant))),
        ("Kind", service.kind.as_ref().map(cell)),
        ("Ready", readiness(service).map(cell)),
        ("Release", service.release.map(cell)),
        ("Image", service.image.as_ref().map(cell)),
        ("Schedule", schedule.as_ref().map(|schedule| cell(schedule.in_words()))),
        ("Next run", schedule.as_ref().and_then(|schedule| schedule.next_run_in_words()).map(cell)),
        ("Blocked", schedule.as_ref().and_then(|schedule| schedule.obstacle.as_ref()).map(cell)),
        ("Routes", lines(routes.iter().map(|route| format!("{} → {}", route.from, route.port)).collect())),
        ("Endpoints", lines(endpoints.iter().map(ToString::to_string).collect())),
    ])
}

fn side_table(sides: &[Side]) -> Markup {
    let row = |side: &Side| Row {
        key: side.name.into(),
        cells: [
            cell(side.name),
            badge(side.status),
            cell(side.release),
            image(Some(side.image)),
            cell(format!("{}%", side.weight)),
            cell(format!("{}%", side.share)),
            cell(&side.ready),
        ],
    };
    let columns = [
        Lead("Side"),
        Lead("Status"),
        Detail("Release"),
        Detail("Image"),
        Detail("Weight"),
        Detail("Share"),
        Detail("Ready"),
    ];
    table(columns, sides.iter().map(row), "")
}

fn pod_table(pods: &[PodSummary]) -> Markup {
    let row = |pod: &PodSummary| Row {
        key: pod.name.clone(),
        cells: [
            html! { code { (pod.name) } },
            badge(&pod.state),
            cell(pod.restarts),
            optional(pod.node.as_ref()),
            optional(pod.ip.as_ref()),
            ago(pod.created_at),
        ],
    };
    let columns =
        [Lead("Pod"), Lead("State"), Detail("Restarts"), Detail("Node"), Detail("Address"), Number("Created")];
    table(columns, pods.iter().map(row), "No pods.")
}

fn release_table(releases: &[ReleaseSummary]) -> Markup {
    let row = |release: &ReleaseSummary| Row {
        key: release.number.to_string(),
        cells: [
            cell(release.number),
            html! { a href=(href("tasks", &release.task_id)) { (release.origin()) } },
            html! {
                @if release.good { (badge("good")) }
                @else if let Some(state) = &release.canary_state { (state) }
                @else if release.image.is_some() { "not seen ready" }
            },
            image(release.image.as_deref()),
            optional(release.version.as_ref().map(|version| text::clip_middle(version, 32))),
            cell(release.replicas),
            ago(release.created_at),
        ],
    };
    let columns = [
        Lead("Release"),
        Lead("Made by"),
        Lead("Pods"),
        Detail("Image"),
        Detail("Version"),
        Detail("Replicas"),
        Number("Made"),
    ];
    table(columns, releases.iter().map(row), "No releases.")
}

//! The list of services, and one service.

use axum::{
    extract::{Path, Query, RawQuery, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    apps::app_link,
    charts, list_page,
    lists::{Pager, choice, cluster_choice, filters, loosen, text_field},
    logs, page,
    parts::{
        ago, badge, cell, cluster_link, facts, heading, href, image, link, mirror_warning, optional, readiness,
        run_table, service_table, task_table,
    },
    remedies,
    table::{
        Column::{Detail, Lead, Number, Wide},
        Row, table,
    },
};
use crate::{
    db::reports::{ServiceFilter, TaskFilter},
    http::{
        Shared,
        failure::Failure,
        params::{ServiceParams, status_names, storable},
    },
    model::{
        report::{PodSummary, ReleaseSummary, ServiceDetail, Side},
        text,
    },
    reports::service::{find_services, service_detail},
};

pub async fn list(State(site): Shared, Query(params): Query<ServiceParams>, RawQuery(query): RawQuery) -> Response {
    let only_drifted = params.drifted == Some(true);
    let form = filters(html! {
        (text_field("search", "Search", &params.search, None))
        (text_field("tenant", "Tenant", &params.tenant, None))
        (cluster_choice(&site.db, &params.cluster).await)
        (choice("status", "Status", &params.status, status_names()))
        label.tick { input type="checkbox" name="drifted" value="true" checked[only_drifted]; "With drift" }
    });
    let list = async {
        let mut filter = ServiceFilter { is_by_urgency: true, ..params.filter()? };
        let db = &site.db_of(&params.cluster).await?;
        loosen(db, &mut filter.tenants, true).await?;
        let read = |offset| {
            let filter = ServiceFilter { offset, ..filter.clone() };
            async move { find_services(db, &filter).await }
        };
        let (services, pages) = Pager::new(query, filter.limit).read(read).await?;
        Ok(html! { (mirror_warning(db).await?) (service_table(&services)) (pages) })
    };
    let title = if only_drifted { "Services with drift" } else { "Services" };
    list_page(&site, "/services", title, form, list).await
}

pub async fn detail(State(site): Shared, Path(id): Path<String>) -> Response {
    let id = storable(&id);
    let content = async {
        let detail =
            service_detail(&site.db, &site.settings.pool, &id).await?.ok_or_else(|| Failure::not_found("service"))?;
        let tasks =
            site.db.tasks(&TaskFilter { services: Some(vec![id.clone()]), limit: 8, ..TaskFilter::default() }).await?;
        let service = &detail.service;
        Ok(html! {
            h1 { (id) " " (badge(&service.status)) }
            div data-key="notices" {
                (mirror_warning(&site.db.confined_to(service.cluster_id.as_deref())).await?)
                (remedies::notices(&site, &detail, tasks.first()).await)
            }
            (main_facts(&detail))
            @if service.canary.is_some() { (heading("Canary", None)) (side_table(&service.sides())) }
            @if !detail.settings.is_empty() {
                (heading("Settings", None))
                (facts(detail.settings.iter().map(|setting| (&*setting.name, Some(cell(&setting.value))))))
            }
            @if !detail.runs.is_empty() || service.kind.as_deref() == Some("job") {
                (heading("Runs", Some(&format!("{}/runs", href("services", &id)))))
                (run_table(&detail.runs))
            }
            @if service.kind.as_deref() != Some("third_party") {
                (heading("Pods", None))
                (pod_table(&detail.pods))
                (heading("Logs", None))
                (logs::live(&id, None))
            }
            @if !detail.dependants.is_empty() || !detail.dependencies.is_empty() {
                (heading("Dependencies", None))
                div.card data-key="graph" { (charts::dependencies(&detail)) }
            }
            (heading("Tasks", Some(&format!("/tasks?service={id}"))))
            (task_table(&tasks))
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
        ("Cluster", service.cluster_id.as_deref().map(cluster_link)),
        ("App", service.tenant_id.as_ref().zip(service.app.as_ref()).map(|(tenant, app)| app_link(tenant, app))),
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
            optional(pod.trouble.as_ref()),
            cell(pod.restarts),
            optional(pod.node.as_ref()),
            optional(pod.ip.as_ref()),
            ago(pod.created_at),
        ],
    };
    let columns = [
        Lead("Pod"),
        Lead("State"),
        Wide("Trouble"),
        Detail("Restarts"),
        Detail("Node"),
        Detail("Address"),
        Number("Created"),
    ];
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
            optional(release.changes.as_ref().map(|changes| text::clip(changes, 600))),
            html! {
                (image(release.image.as_deref()))
                @if let Some(version) = &release.version { div { "version " (text::clip_middle(version, 20)) } }
            },
            html! { @if let Some(build) = release.build() { code title=[&release.digest] { (build) } } },
            ago(release.created_at),
        ],
    };
    let columns = [
        Lead("Release"),
        Lead("Made by"),
        Lead("Pods"),
        Wide("Changes"),
        Detail("Image"),
        Detail("Build"),
        Number("Made"),
    ];
    table(columns, releases.iter().map(row), "No releases.")
}

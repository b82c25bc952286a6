//! The list of tenants, and one tenant.

use axum::{
    extract::{Path, Query, RawQuery, State},
    response::Response,
};
use maud::html;

use super::{
    apps::app_link,
    list_page,
    lists::{Pager, cluster_choice, filters, text_field},
    page,
    parts::{
        badge, cell, cluster_link, facts, heading, in_cluster, link, mirror_warning, service_table, task_table,
        with_code,
    },
    table::{
        Column::{Detail, Lead},
        Row, table,
    },
};
use crate::{
    db::reports::{ServiceFilter, TaskFilter, TenantFilter},
    http::{
        Shared,
        failure::Failure,
        params::{PAGE, TenantParams, storable},
    },
    model::{
        report::{TenantSummary, are_in_several_clusters},
        text,
    },
    reports::{policy, service::find_services},
};

pub async fn list(State(site): Shared, Query(params): Query<TenantParams>, RawQuery(query): RawQuery) -> Response {
    let filter = TenantFilter { is_by_urgency: true, ..params.filter() };
    let list = async {
        let db = &site.db_of(&params.cluster).await?;
        let read = |offset| {
            let filter = TenantFilter { offset, ..filter.clone() };
            async move { db.tenants(&filter).await }
        };
        let (tenants, pages) = Pager::new(query, filter.limit).read(read).await?;
        let columns =
            [Lead("Tenant"), Detail("Namespace"), Detail("Services"), Detail("Unwell"), Detail("Unfinished tasks")];
        let names_clusters = are_in_several_clusters(tenants.iter().map(|tenant| &tenant.cluster_id));
        let rows = tenants.iter().map(|tenant| row(tenant, names_clusters));
        Ok(html! { (mirror_warning(db).await?) (table(columns, rows, "No tenants.")) (pages) })
    };
    let form = filters(html! {
        (text_field("search", "Tenant", &filter.search, None))
        (cluster_choice(&site.db, &params.cluster).await)
    });
    list_page(&site, "/tenants", "Tenants", form, list).await
}

fn row(tenant: &TenantSummary, names_cluster: bool) -> Row<5> {
    let unwell = tenant.unwell_services;
    Row {
        key: tenant.id.clone(),
        cells: [
            html! { (link("tenants", &tenant.id)) @if tenant.is_suspended { " " (badge("suspended")) } },
            html! { (tenant.namespace) @if names_cluster { (in_cluster(&tenant.cluster_id)) } },
            cell(tenant.services),
            html! { @if unwell > 0 { span.badge.bad { (unwell) } } @else { "0" } },
            cell(tenant.unfinished_tasks),
        ],
    }
}

pub async fn detail(State(site): Shared, Path(id): Path<String>) -> Response {
    let id = storable(&id);
    let content = async {
        let found =
            site.db.tenants(&TenantFilter { id: Some(id.clone()), limit: 1, ..TenantFilter::default() }).await?;
        let tenant = found.items.first().ok_or_else(|| Failure::not_found("tenant"))?;
        let tenants = || Some(vec![id.clone()]);
        let filter = ServiceFilter { tenants: tenants(), is_by_urgency: true, limit: PAGE, ..ServiceFilter::default() };
        let services = find_services(&site.db, &filter).await?;
        let tasks = site.db.tasks(&TaskFilter { tenants: tenants(), limit: 10, ..TaskFilter::default() }).await?;
        let (unapplied, settings): (Vec<_>, Vec<_>) =
            policy::in_force(&site.db, &id).await?.into_iter().partition(|it| it.name == policy::NOT_APPLIED);
        let apps = site.db.apps_of(&id).await?;
        let own_facts = [
            ("Cluster", tenant.cluster_id.as_deref().map(cluster_link)),
            ("Namespace", Some(cell(&tenant.namespace))),
            ("Services", Some(cell(tenant.services))),
            ("Apps", (!apps.is_empty()).then(|| html! { @for app in &apps { (app_link(&id, app)) " " } })),
            ("Unfinished tasks", Some(cell(tenant.unfinished_tasks))),
            ("Most slots", tenant.max_tasks.map(cell)),
        ];
        Ok(html! {
            h1 { (id) @if tenant.is_suspended { " " (badge("suspended")) } }
            div data-key="notices" {
                (mirror_warning(&site.db.confined_to(tenant.cluster_id.as_deref())).await?)
                @if tenant.unwell_services > 0 {
                    p.notice.bad {
                        "Unwell: " (tenant.unwell_services) " of " (text::count(services.total, "service")) ". "
                        a href={ "/services?status=unwell&tenant=" (id) } { "All of them" }
                    }
                }
                @for setting in unapplied {
                    p.notice.warn { "Defined, and not in force: " (with_code(&setting.value)) }
                }
            }
            (facts(own_facts.into_iter().chain(settings.iter().map(|it| (&*it.name, Some(cell(&it.value)))))))
            (heading("Services", Some(&format!("/services?tenant={id}"))))
            (service_table(&services.items))
            (heading("Tasks", Some(&format!("/tasks?tenant={id}"))))
            (task_table(&tasks))
        })
    };
    page(&site, "/tenants", &id, content).await
}

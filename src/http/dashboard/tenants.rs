//! The list of tenants, and one tenant.

use axum::{
    extract::{Path, Query, RawQuery, State},
    response::Response,
};
use maud::html;

use super::{
    list_page,
    lists::{Pager, filters, text_field},
    page,
    parts::{cell, facts, heading, link, mirror_warning, service_table, task_table},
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
    model::{report::TenantSummary, setting::Setting},
};

pub async fn list(State(site): Shared, Query(params): Query<TenantParams>, RawQuery(query): RawQuery) -> Response {
    let filter = params.filter();
    let list = async {
        let read = |offset| {
            let db = &site.db;
            let filter = TenantFilter { offset, ..filter.clone() };
            async move { db.tenants(&filter).await }
        };
        let (tenants, pages) = Pager::new(query, filter.limit).read(read).await?;
        let columns =
            [Lead("Tenant"), Detail("Namespace"), Detail("Services"), Detail("Abnormal"), Detail("Unfinished tasks")];
        Ok(html! { (mirror_warning(&site).await?) (table(columns, tenants.iter().map(row), "No tenants.")) (pages) })
    };
    list_page(&site, "/tenants", "Tenants", filters(text_field("search", "Tenant", &filter.search, None)), list).await
}

fn row(tenant: &TenantSummary) -> Row<5> {
    let abnormal = tenant.abnormal_services;
    Row {
        key: tenant.id.clone(),
        cells: [
            link("tenants", &tenant.id),
            cell(&tenant.namespace),
            cell(tenant.services),
            html! { @if abnormal > 0 { span.badge.bad { (abnormal) } } @else { "0" } },
            cell(tenant.unfinished_tasks),
        ],
    }
}

pub async fn detail(State(site): Shared, Path(id): Path<String>) -> Response {
    let id = storable(&id);
    let content = async {
        let tenant_id = || Some(id.clone());
        let found = site.db.tenants(&TenantFilter { id: tenant_id(), limit: 1, ..TenantFilter::default() }).await?;
        let tenant = found.items.first().ok_or_else(|| Failure::not_found("tenant"))?;
        let services =
            site.db.services(&ServiceFilter { tenant: tenant_id(), limit: PAGE, ..ServiceFilter::default() }).await?;
        let tasks = site.db.tasks(&TaskFilter { tenant: tenant_id(), limit: 10, ..TaskFilter::default() }).await?;
        let policy = site.db.policy(&id).await?.and_then(Result::ok);
        let settings = Vec::from_iter(policy.iter().flat_map(Setting::of_policy));
        let own_facts = [
            ("Namespace", Some(cell(&tenant.namespace))),
            ("Services", Some(cell(tenant.services))),
            ("Unfinished tasks", Some(cell(tenant.unfinished_tasks))),
            ("Most slots", tenant.max_tasks.map(cell)),
        ];
        Ok(html! {
            h1 { (id) }
            (mirror_warning(&site).await?)
            (facts(own_facts.into_iter().chain(settings.iter().map(|it| (&*it.name, Some(cell(&it.value)))))))
            (heading("Services", Some(&format!("/services?tenant={id}"))))
            (service_table(&services.items))
            (heading("Tasks", Some(&format!("/tasks?tenant={id}"))))
            (task_table(&tasks.items))
        })
    };
    page(&site, "/tenants", &id, content).await
}

//! One app: what its members run, and its releases.

use axum::{
    extract::{Path, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    page,
    parts::{ago, badge, cell, facts, heading, href, link, mirror_warning, optional, service_table},
    table::{
        Column::{Detail, Lead, Number, Wide},
        Row, table,
    },
};
use crate::{
    db::reports::ServiceFilter,
    http::{Shared, failure::Failure, params::storable},
    model::{
        app::{builds, report::AppRelease},
        definition::App,
        text,
    },
    reports::service::find_services,
};

pub fn app_link(tenant: &str, app: &str) -> Markup {
    html! { a href={ (href("tenants", tenant)) (href("apps", app)) } { (app) } }
}

pub async fn detail(State(site): Shared, Path((tenant, app)): Path<(String, String)>) -> Response {
    let (tenant, app) = (storable(&tenant), storable(&app));
    let content = async {
        let state = site.db.app_state(&tenant, &app).await?.ok_or_else(|| Failure::not_found("app"))?;
        let filter = ServiceFilter {
            tenants: Some(vec![tenant.clone()]),
            app: Some(app.clone()),
            is_by_urgency: true,
            limit: App::MOST_MEMBERS as u32,
            ..ServiceFilter::default()
        };
        let members = find_services(&site.db, &filter).await?.items;
        let releases = site.db.app_releases(&tenant, &app).await?;
        Ok(html! {
            h1 { "App " (app) }
            div data-key="notices" {
                (mirror_warning(&site.db.in_cluster_of(&tenant).await?).await?)
                @if let Some((task, phase)) = &state.under_way {
                    p.notice.busy {
                        a href=(href("tasks", task)) { "A release" } " is under way: "
                        (phase.as_deref().unwrap_or("waiting for its turn"))
                    }
                } @else if builds::differ(&state.members) {
                    p.notice.warn {
                        "Its members run different builds. A " code { "group_upgrade" }
                        " of the app releases them as one."
                    }
                }
            }
            (facts([
                ("Tenant", Some(link("tenants", &tenant))),
                ("Release", state.release.map(cell)),
                ("Builds", Some(cell(builds::in_words(&state.members)))),
                ("Changed since", (!state.changed.is_empty()).then(|| cell(text::list(&state.changed)))),
            ]))
            (heading("Members", None))
            (service_table(&members))
            (heading("Releases", None))
            (release_table(&releases))
        })
    };
    page(&site, "/tenants", &app, content).await
}

fn release_table(releases: &[AppRelease]) -> Markup {
    let row = |release: &AppRelease| Row {
        key: release.number.to_string(),
        cells: [
            cell(release.number),
            html! { a href=(href("tasks", &release.task_id)) { (release.origin()) } },
            badge(match (release.good, release.ended_at) {
                (true, _) => "good",
                (false, Some(_)) => "given up",
                (false, None) => "under way",
            }),
            optional(release.changes().map(|changes| text::clip(&changes, 600))),
            html! { code { (release.images()) } },
            ago(release.created_at),
        ],
    };
    let columns = [Lead("Release"), Lead("Made by"), Lead("State"), Wide("Changes"), Detail("Images"), Number("Made")];
    table(columns, releases.iter().map(row), "No releases.")
}

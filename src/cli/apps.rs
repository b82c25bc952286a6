//! `towline status` and `towline history` for an app.

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::json;

use super::{
    Session, Verdict,
    args::AppId,
    output::{facts, or_dash, table},
    status::service_row,
};
use crate::{
    db::reports::{AppState, ServiceFilter},
    model::{
        app::{builds, report::AppRelease},
        report::ServiceSummary,
        text,
    },
    reports::service::pending,
};

#[derive(Serialize)]
struct Member<'a> {
    #[serde(flatten)]
    service: &'a ServiceSummary,
    runs: String,
    /// The parts in which SQL differs from what is released.
    pending: Vec<String>,
}

fn unknown(AppId { tenant, app }: &AppId) -> String {
    format!("tenant {tenant} has no app {app}")
}

impl Session {
    pub(super) async fn app_status(&self, id: &AppId) -> Verdict {
        let db = self.settings.db_for_reading().await?;
        let state = db.app_state(&id.tenant, &id.app).await?.with_context(|| unknown(id))?;
        let (tenants, app) = (Some(vec![id.tenant.to_string()]), Some(id.app.to_string()));
        let filter = ServiceFilter { tenants, app, limit: u32::MAX, ..ServiceFilter::default() };
        let services = db.services(&filter).await?.items;
        let stale = self.check_mirror(&db.in_cluster_of(&id.tenant).await?).await?;

        let mut members = Vec::new();
        for builds in &state.members {
            let Some(service) = services.iter().find(|it| it.service_id == builds.service_id) else { continue };
            let pending = pending(&db, &self.settings.pool, &service.service_id).await?;
            members.push(Member { service, runs: builds.in_words(), pending });
        }
        let all = json!({
            "tenant_id": id.tenant, "app": id.app, "release": state.release, "members": members,
            "members_differ": builds::differ(&state.members), "changed_since_release": state.changed,
            "task_id": state.under_way.as_ref().map(|(task, _)| task), "stale": stale,
        });
        self.out.show(&all, || format!("{}\n{}", describe(id, &state), member_table(&members)));
        Ok(true)
    }

    pub(super) async fn app_history(&self, id: &AppId, with_changes: bool) -> Verdict {
        let db = self.settings.db_for_reading().await?;
        let releases = db.app_releases(&id.tenant, &id.app).await?;
        ensure!(!releases.is_empty() || db.has_app(&id.tenant, &id.app).await?, unknown(id));
        self.out.show(&releases, || if with_changes { change_table(&releases) } else { release_table(&releases) });
        Ok(true)
    }
}

fn describe(id: &AppId, AppState { members, release, changed, under_way }: &AppState) -> String {
    let doing = |(task, phase): &(String, Option<String>)| {
        format!("{} (task {task})", phase.as_deref().unwrap_or("waiting for its turn"))
    };
    let changed = release
        .filter(|_| !changed.is_empty())
        .map(|number| format!("the pods of {} are not those of release {number}", text::list(changed)));
    facts([
        ("app", Some(id.app.to_string())),
        ("tenant", Some(id.tenant.to_string())),
        ("release", release.map(|number| number.to_string())),
        ("builds", Some(builds::in_words(members))),
        ("changed", changed),
        ("doing", under_way.as_ref().map(doing)),
    ])
}

fn member_table(members: &[Member]) -> String {
    let row = |Member { service, runs, pending }: &Member| {
        let [id, _tenant, status, ready, release, _image, note] = service_row(service, pending);
        [id, status, ready, release, runs.clone(), note]
    };
    table(["SERVICE", "STATUS", "READY", "RELEASE", "RUNS", "NOTE"], members.iter().map(row))
}

fn release_table(releases: &[AppRelease]) -> String {
    let row = |release: &AppRelease| {
        let members = release.members.iter().map(|member| format!("{} {}", member.service_id, member.release));
        let good = match (release.good, release.ended_at) {
            (true, _) => "yes",
            (false, Some(_)) => "no",
            (false, None) => "not yet",
        };
        [
            release.number.to_string(),
            release.created_at.to_string(),
            release.origin(),
            release.images(),
            text::list(members),
            good.into(),
            release.task_id.clone(),
        ]
    };
    table(["RELEASE", "MADE", "BY", "IMAGES", "MEMBERS' RELEASES", "GOOD", "TASK"], releases.iter().map(row))
}

fn change_table(releases: &[AppRelease]) -> String {
    let row = |release: &AppRelease| {
        [release.number.to_string(), release.created_at.to_string(), release.origin(), or_dash(release.changes())]
    };
    table(["RELEASE", "MADE", "BY", "CHANGES"], releases.iter().map(row))
}

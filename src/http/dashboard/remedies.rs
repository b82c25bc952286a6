//! The top of a service's page: what is wrong, since which change, and what to do.

use std::time::Duration;

use maud::{Markup, html};

use super::{
    logs,
    parts::{ago, cell, facts, href, task_link},
    table::{
        Column::{Lead, Wide},
        Row, table,
    },
};
use crate::{
    db::snapshot::Reading,
    executor::preview::{mask_live_objects, preview_converge},
    http::Site,
    model::{
        report::{ChangedValue, ReleaseSummary, ServiceDetail},
        text,
    },
};

/// Finding the values takes some twenty requests to the cluster.
const LIFE_OF_VALUES: Duration = Duration::from_secs(10);
/// The page must come well before its script gives up on it.
const PATIENCE: Duration = Duration::from_secs(3);
const MOST_VALUES: usize = 30;

pub async fn notices(site: &Site, detail: &ServiceDetail) -> Markup {
    let service = &detail.service;
    html! {
        @if let Some(task) = &service.task {
            p.notice.busy data-key="task" { (task_link(task)) " is " (task.state) ". " (task.headline()) }
        }
        @if service.is_in_trouble() { (trouble(detail)) }
        @if service.status == "suspended" {
            p.notice.idle data-key="suspended" {
                "It is suspended. " (command(format!("resume {}", service.tenant_id.as_deref().unwrap_or_default())))
                " opens all of its tenant's services that were open."
            }
        }
        @if let Some(words) = &service.drift { (drift(site, &service.service_id, words).await) }
        @if !detail.pending.is_empty() { (pending(detail)) }
    }
}

fn command(arguments: String) -> Markup {
    html! { code { "towline " (arguments) } }
}

fn trouble(detail: &ServiceDetail) -> Markup {
    let service = &detail.service;
    let crashed = detail.pods.iter().find_map(|pod| Some((pod, pod.crash.as_ref()?)));
    let cause = html! {
        (service.trouble.as_deref().or(service.drift.as_deref()).unwrap_or("its pods are not all there and ready"))
        @if let Some((pod, crash)) = crashed {
            @if let Some(at) = crash.ended_at { ", " (ago(at)) }
            ", in " (pod.name) ", which has had " (text::count(pod.restarts, "restart"))
        }
    };
    let since = last_change(&detail.releases).map(|release| {
        html! {
            "release " (release.number) ", made " (ago(release.created_at)) " by "
            a href=(href("tasks", &release.task_id)) { (release.origin()) }
            @if let Some(changes) = &release.changes { ", which changed its " (changes) }
        }
    });
    html! {
        section #trouble .notice.bad data-key="trouble" {
            (facts([
                ("Trouble", Some(cause)),
                ("Last lines", crashed.map(|(pod, crash)| logs::last_lines(&service.service_id, pod, crash))),
                ("Last change", since),
                ("Remedy", Some(remedy(detail))),
            ]))
        }
    }
}

/// Scaling and rules seldom make pods fail, so an earlier change is the likelier cause.
fn last_change(releases: &[ReleaseSummary]) -> Option<&ReleaseSummary> {
    let leaves_pods_alone = ["horizontal_scaling", "refreshhpa", "apply_rule"];
    releases.iter().find(|release| !leaves_pods_alone.contains(&&*release.cause)).or(releases.first())
}

fn remedy(detail: &ServiceDetail) -> Markup {
    let (service, id) = (&detail.service, &detail.service.service_id);
    let changed =
        last_change(&detail.releases).filter(|release| release.restores.is_none() && release.changes.is_some());
    let can_go_back =
        changed.is_some_and(|changed| detail.releases.iter().any(|it| it.good && it.number < changed.number));
    let rollback = match service.tenant_id.as_ref().zip(service.app.as_ref()) {
        Some((tenant, app)) => format!("rollback --tenant {tenant} --app {app}"),
        None => format!("rollback {id}"),
    };
    html! {
        @if service.canary.as_ref().is_some_and(|canary| canary.status == "abnormal") {
            (command(format!("abort {id}"))) " takes the canary out of traffic. Or correct the definition, and "
        } @else if service.drift.is_some() {
            "First undo the drift, as below. If that is not enough, correct the definition, and "
        } @else if can_go_back {
            "If that change is the cause, " (command(rollback)) " brings back the pods before it. "
            "Or correct the definition, and "
        } @else {
            "Remove the cause. If it is in the definition, correct that, and "
        }
        (command(format!("upgrade {id}"))) " releases it."
    }
}

async fn drift(site: &Site, id: &str, words: &str) -> Markup {
    let find = async {
        let found = tokio::time::timeout(PATIENCE, Box::pin(drifted_values(site, id))).await;
        found.unwrap_or_else(|_| Err(anyhow::anyhow!("the cluster is slow"))).map_err(|error| text::causes(&*error))
    };
    let values = site.recent.drifts.get((id.to_owned(), words.to_owned()), LIFE_OF_VALUES, find).await;
    let undo = html! {
        (command(format!("converge {id}"))) " puts it back as it was released, and " code { "--dry-run" }
        " first shows all that this would change."
    };
    let keep =
        html! { "Write the values into its definition, and " (command(format!("upgrade {id}"))) " releases them." };
    html! {
        section #drift .notice.warn data-key="drift" {
            (facts([
                ("Drift", Some(cell(words))),
                ("Values", match &values {
                    Ok(values) => value_table(values, "On the cluster"),
                    Err(reason) => Some(html! { "They can't be read now: " (reason) }),
                }),
                ("To undo it", Some(undo)),
                ("To keep it", Some(keep)),
            ]))
        }
    }
}

async fn drifted_values(site: &Site, id: &str) -> anyhow::Result<Vec<ChangedValue>> {
    let snapshot = site.db.snapshot(id, Reading::Release).await?;
    let Some(release) = snapshot.state().release() else { return Ok(Vec::new()) };
    release.require_open(site.db.keys()).map_err(|refusal| anyhow::anyhow!(refusal.message))?;
    let mut preview = preview_converge(&site.cluster, &site.settings, &snapshot).await?;
    mask_live_objects(&mut preview, release);
    Ok(preview.changes.iter().flat_map(|change| change.values()).take(MOST_VALUES).collect())
}

fn pending(detail: &ServiceDetail) -> Markup {
    let id = &detail.service.service_id;
    let release = html! {
        (command(format!("upgrade {id}"))) " releases it, and " (command(format!("diff {id}")))
        " first shows all that this would change."
    };
    html! {
        section #pending .notice.warn data-key="pending" {
            (facts([
                ("SQL differs from what runs", Some(cell(detail.pending_changes.join(", ")))),
                ("Values", value_table(&detail.pending_values, "In SQL")),
                ("To keep it", Some(release)),
                ("To undo it", Some(html! {
                    "Define the released values again, as by " (command("define -f FILE".into())) ". No pod is replaced."
                })),
            ]))
        }
    }
}

fn value_table(values: &[ChangedValue], other: &'static str) -> Option<Markup> {
    let shown = |value: &Option<String>| html! { @if let Some(value) = value { (value) } @else { i { "none" } } };
    let row = |value: &ChangedValue| Row {
        key: value.field.clone(),
        cells: [cell(&value.field), shown(&value.released), shown(&value.other)],
    };
    let columns = [Lead("Field"), Wide("Released"), Wide(other)];
    (!values.is_empty())
        .then(|| html! { div.values { (table(columns, values.iter().take(MOST_VALUES).map(row), "")) } })
}

//! What is wrong now: each open problem once, causes before their consequences, and each with a link.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::{
    failures,
    parts::{href, link, mirror_warning, service_table},
};
use crate::{
    db::{Db, reports::ServiceFilter},
    health::stalls::Stall,
    http::{Site, failure::Failure},
    model::{
        recovery::Recovery,
        report::{ClusterSummary, TaskSummary, Time, Worker, lack_of_workers},
        text,
    },
    reports::{certificates, service::find_services},
};

/// How many of each kind of problem are shown.
const SHOWN: usize = 10;
/// For this long a lost worker needs attention. After that, only the page of workers shows it.
const NEWS_SECONDS: f64 = 3600.0;

/// Empty while all is well. `clusters` are those of several that `db` covers.
pub async fn problems(
    site: &Site,
    db: &Db,
    clusters: &[ClusterSummary],
    workers: &[Worker],
) -> Result<Markup, Failure> {
    let of_clusters = Vec::from_iter(clusters.iter().filter_map(|cluster| cluster.warning(workers)));
    let of_clusters = of_clusters.iter().map(|words| with_link(words, "/workers", "Workers")).collect();
    let warnings = [of_clusters, of_workers(site, db, workers).await?, stalls(workers), of_services(site, db).await?];
    let failures = db.unmended_failures().await?;
    let causes = failures::fold(&failures);
    let shown = &causes[..causes.len().min(SHOWN)];

    let filter = ServiceFilter { only_unwell: true, limit: 2 * SHOWN as u32, ..ServiceFilter::default() };
    let mut unwell = find_services(db, &filter).await?;
    // A start that has failed leaves its pods in trouble, and that is one problem.
    let is_explained = |task: &TaskSummary, id: &str| {
        task.service_id.as_deref() == Some(id) && task.release.is_some() && task.rolled_back_to.is_none()
    };
    let listed = unwell.items.len();
    unwell.items.retain(|it| it.drift.is_some() || !shown.iter().any(|cause| is_explained(cause.task, &it.service_id)));
    let further = unwell.total as usize - (listed - unwell.items.len());
    unwell.items.truncate(SHOWN);

    Ok(html! {
        (mirror_warning(db).await?)
        @for warning in warnings.concat() { p.notice.warn { (warning) } }
        @if !causes.is_empty() {
            p.lead data-key="failures" {
                (text::count(causes.len(), "failure")) " that no later task has made good. "
                a href="/tasks?state=went_wrong" { "All that went wrong" }
            }
            (failures::table(shown))
        }
        @if further > 0 {
            p.lead data-key="unwell" {
                (text::count(further, if further < unwell.total as usize { "more service" } else { "service" }))
                " with pods that are not well, or with drift. "
                a href="/services?status=unwell" { "All that are unwell" }
            }
            (service_table(&unwell.items))
        }
    })
}

fn with_link(words: &str, path: &str, name: &str) -> Markup {
    html! { (words) ". " a href=(path) { (name) } }
}

async fn of_workers(site: &Site, db: &Db, workers: &[Worker]) -> Result<Vec<Markup>, Failure> {
    // The warning on a cluster says the same of that one.
    let mut warnings = Vec::from_iter(lack_of_workers(workers).filter(|_| db.cluster().is_none()));
    // A worker that can't write to the database is on no list, and only it knows why.
    if workers.is_empty() && !site.missing().is_empty() {
        warnings = vec![format!("no worker is at work; the one that shows this lacks {}", site.missing().join("; "))];
    }
    let lost = db.lost_workers().await?;
    let lately =
        text::list(lost.iter().filter(|it| it.seen_at.seconds_until(Time::now()) < NEWS_SECONDS).map(|it| &it.id));
    if !lately.is_empty() {
        warnings.push(format!("these workers were lost in the last hour, without shutting down: {lately}"));
    }
    Ok(warnings.iter().map(|words| with_link(words, "/workers", "Workers")).collect())
}

/// Every worker finds the same stall, and one lock holds up many tasks.
fn stalls(workers: &[Worker]) -> Vec<Markup> {
    let mut tasks = BTreeMap::<&String, BTreeSet<&String>>::new();
    for (cause, ids) in workers.iter().flat_map(|worker| &worker.stalled_tasks) {
        tasks.entry(cause).or_default().extend(ids);
    }
    let of_tasks = tasks.iter().map(|(cause, ids)| {
        html! {
            "stalled: " @if ids.len() == 1 { "a task " } @else { "each of " (ids.len()) " tasks " } (cause) ":"
            @for id in ids.iter().take(SHOWN) { " " (link("tasks", id)) }
        }
    });

    let is_said = |line: &str| {
        let holder = Stall::Lock.cause_in(line).and_then(|cause| Some(cause.split_once(" holds a lock")?.0));
        Stall::is_about_tasks(line)
            || Stall::Cluster.cause_in(line).is_some()
            || holder.is_some_and(|holder| tasks.keys().any(|cause| cause.contains(holder)))
    };
    let lines = BTreeSet::from_iter(workers.iter().flat_map(|worker| &worker.stalls).filter(|line| !is_said(line)));
    let of_others = lines.into_iter().map(|line| {
        let words = format!("stalled {line}");
        match Stall::Schedule.cause_in(line).and_then(|cause| cause.split_once(": ")) {
            Some((service, _)) => with_link(&words, &href("services", service), service),
            None => with_link(&words, "/workers", "Workers"),
        }
    });
    of_tasks.chain(of_others).take(SHOWN).collect()
}

async fn of_services(site: &Site, db: &Db) -> Result<Vec<Markup>, Failure> {
    let doubts = Vec::from_iter(db.recoveries().await?.iter().flat_map(Recovery::warnings));
    let mut warnings = Vec::from_iter(doubts.iter().map(|words| with_link(words, "/services", "Services")));

    let find = async { Ok(certificates::warnings(&site.db).await?) };
    let expiring = site.recent.certificates.get((), certificates::INTERVAL, find).await;
    for warning in expiring.inspect_err(|_| site.recent.certificates.forget(&()))?.iter().take(SHOWN) {
        let service = warning.services.first().map(String::as_str).unwrap_or_default();
        warnings.push(with_link(&warning.sentence, &href("services", service), service));
    }
    Ok(warnings)
}

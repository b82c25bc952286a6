//! Pieces that several pages show.

use maud::{Markup, html};

use super::table::{
    Column::{Detail, Lead, Number, Wide},
    Row, table,
};
use crate::{
    db::{self, Db},
    model::{
        outcome::State,
        report::{RunSummary, ServiceSummary, TaskSummary, Time, are_in_several_clusters},
        text,
    },
};

/// The colour of a state or status. The word is always shown too.
pub fn tone(word: &str) -> &'static str {
    match word {
        "succeeded" | "running" | "Ready" | "ready" | "good" => "good",
        "starting" | "upgrade" | "stopping" | "canary" | "under way" => "busy",
        "Pending" | "ContainerCreating" | "PodInitializing" | "Terminating" => "busy",
        "some_abnormal" | "drift" | "superseded" | "cancelled" | "NotReady" | "stale" => "warn",
        "queued" | "skipped" | "closed" | "suspended" | "undeploy" | "Completed" => "idle",
        _ => "bad",
    }
}

pub fn badge(word: &str) -> Markup {
    html! { span.badge.(tone(word)) { (word) } }
}

/// A running task is under way, whereas a running service is well.
pub fn state_badge(state: State) -> Markup {
    let word: &str = state.into();
    html! { span.badge.(if state == State::Running { "busy" } else { tone(word) }) { (word) } }
}

pub fn href(section: &str, id: &str) -> String {
    let id: String = url::form_urlencoded::byte_serialize(id.as_bytes()).collect();
    format!("/{section}/{}", id.replace('+', "%20"))
}

pub fn link(section: &str, id: &str) -> Markup {
    html! { a href=(href(section, id)) title=(id) { (text::clip_middle(id, 40)) } }
}

pub fn cluster_link(id: &str) -> Markup {
    let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("cluster", id).finish();
    html! { a href={ "/?" (query) } title=(id) { (text::clip_middle(id, 40)) } }
}

/// To follow a name, in a list that spans clusters.
pub fn in_cluster(id: &Option<String>) -> Markup {
    html! { @if let Some(id) = id { " in " (cluster_link(id)) } }
}

pub fn task_link(task: &TaskSummary) -> Markup {
    html! { a href=(href("tasks", &task.id)) { (task.r#type) } }
}

pub fn ago(time: Time) -> Markup {
    let seconds = time.seconds_until(Time::now());
    let age = if seconds < 100.0 { format!("{seconds:.0} s") } else { text::duration(seconds) };
    html! { time datetime=(time.0) title=(time) { (age) " ago" } }
}

/// Short enough for a table, with its tag and the start of its digest.
pub fn image(reference: Option<&str>) -> Markup {
    let Some(reference) = reference else { return Markup::default() };
    let short = match reference.split_once('@') {
        Some((name, digest)) => format!("{}@{}", text::clip_middle(name, 36), text::clip(digest, 15)),
        None => text::clip_middle(reference, 42),
    };
    html! { code title=(reference) { (short) } }
}

pub fn cell(value: impl maud::Render) -> Markup {
    html! { (value) }
}

pub fn optional(value: Option<impl maud::Render>) -> Markup {
    value.map(cell).unwrap_or_default()
}

/// For a page that shows statuses.
pub async fn mirror_warning(db: &Db) -> db::Result<Markup> {
    let warning = db.mirror_health().await?.warning();
    Ok(html! { @if let Some(warning) = warning { p.notice.warn data-key="mirror" { (warning) } } })
}

pub fn task_table(tasks: &[TaskSummary]) -> Markup {
    task_rows(tasks.iter().map(|task| task_row(task, Markup::default())))
}

/// `more` follows its message.
pub fn task_row(task: &TaskSummary, more: Markup) -> Row<6> {
    Row {
        key: task.id.clone(),
        cells: [
            task_link(task),
            match (&task.service_id, &task.tenant_id) {
                (Some(service), _) => link("services", service),
                (None, tenant) => optional(tenant.as_ref().map(|tenant| link("tenants", tenant))),
            },
            state_badge(task.state),
            html! { (text::clip(task.headline(), 300)) (more) },
            cell(task.took()),
            ago(task.created_at),
        ],
    }
}

pub fn task_rows(rows: impl Iterator<Item = Row<6>>) -> Markup {
    let columns = [Lead("Task"), Lead("Of"), Lead("State"), Wide("Message"), Number("Took"), Number("Received")];
    table(columns, rows, "No tasks.")
}

/// `None` for a job, which has no replicas.
pub fn readiness(service: &ServiceSummary) -> Option<String> {
    (service.kind.as_deref() != Some("job")).then(|| format!("{}/{}", service.ready_replicas, service.replicas))
}

pub fn service_table(services: &[ServiceSummary]) -> Markup {
    let names_clusters = are_in_several_clusters(services.iter().map(|service| &service.cluster_id));
    let row = |service: &ServiceSummary| Row {
        key: service.service_id.clone(),
        cells: [
            link("services", &service.service_id),
            html! {
                (optional(service.tenant_id.as_ref().map(|tenant| link("tenants", tenant))))
                @if names_clusters { (in_cluster(&service.cluster_id)) }
            },
            html! {
                (badge(&service.status))
                @if let Some(canary) = &service.canary { " " span title=(canary.in_words()) { (badge("canary")) } }
                @if service.drift.is_some() { " " (badge("drift")) }
            },
            optional(readiness(service)),
            optional(service.release),
            image(service.image.as_deref()),
            match (&service.task, service.trouble.as_ref().or(service.drift.as_ref())) {
                (Some(task), _) => {
                    html! { (task_link(task)) " is " (task.state) ". " (text::clip(task.headline(), 160)) }
                }
                (None, Some(words)) => cell(text::clip(words, 160)),
                (None, None) => optional(service.canary.as_ref().map(|canary| canary.in_words())),
            },
        ],
    };
    let columns = [
        Lead("Service"),
        Detail("Tenant"),
        Lead("Status"),
        Detail("Ready"),
        Detail("Release"),
        Detail("Image"),
        Wide("Note"),
    ];
    table(columns, services.iter().map(row), "No services.")
}

/// The first one's output is unfolded.
pub fn run_table(runs: &[RunSummary]) -> Markup {
    let row = |(at, run): (usize, &RunSummary)| Row {
        key: run.id.clone(),
        cells: [
            match &run.task_id {
                Some(task) => html! { a href=(href("tasks", task)) { (run.cause) } },
                None => html! { (run.cause) },
            },
            state_badge(run.state),
            html! {
                (text::clip(run.headline(), 220))
                @if !run.output.is_empty() { details open[at == 0] { summary { "Output" } pre { (run.output) } } }
            },
            cell(run.took()),
            ago(run.started_at),
        ],
    };
    let columns = [Lead("Cause"), Lead("State"), Wide("Message"), Number("Took"), Number("Started")];
    table(columns, runs.iter().enumerate().map(row), "No runs.")
}

/// A heading, with a link to the whole list that the page shows a part of.
pub fn heading(title: &str, all: Option<&str>) -> Markup {
    html! { h2 data-key=(title) { (title) @if let Some(all) = all { a.legend href=(all) { "All of them" } } } }
}

pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! {
        dl.facts { @for (name, value) in facts {
            @if let Some(value) = value { div data-key=(name) { dt { (name) } dd { (value) } } }
        } }
    }
}

/// For Towline's own words, in which backticks enclose what is to be typed.
pub fn with_code(words: &str) -> Markup {
    html! { @for (at, part) in words.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } }
}

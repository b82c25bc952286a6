//! Pieces that several pages show.

use maud::{Markup, html};

use crate::model::{
    report::{RunSummary, TaskSummary, Time},
    text,
};

/// The colour of a state or status. The word is always shown too.
pub fn tone(word: &str) -> &'static str {
    match word {
        "succeeded" | "running" | "Ready" | "ready" | "good" => "good",
        "starting" | "upgrade" | "stopping" | "Pending" | "ContainerCreating" | "PodInitializing" | "Terminating" => {
            "busy"
        }
        "some_abnormal" | "drift" | "superseded" | "cancelled" | "NotReady" => "warn",
        "queued" | "skipped" | "closed" | "undeploy" => "idle",
        _ => "bad",
    }
}

pub fn badge(word: &str) -> Markup {
    html! { span.badge.(tone(word)) { (word) } }
}

/// A running task is under way, whereas a running service is well.
pub fn state_badge(state: crate::model::outcome::State) -> Markup {
    let word: &str = state.into();
    html! { span.badge.(if word == "running" { "busy" } else { tone(word) }) { (word) } }
}

pub fn href(section: &str, id: &str) -> String {
    let id: String = url::form_urlencoded::byte_serialize(id.as_bytes()).collect();
    format!("/{section}/{}", id.replace('+', "%20"))
}

pub fn service_link(id: &str) -> Markup {
    html! { a href=(href("services", id)) { (id) } }
}

pub fn task_link(task: &TaskSummary) -> Markup {
    html! { a href=(href("tasks", &task.id)) { (task.r#type) } }
}

pub fn ago(time: Time) -> Markup {
    let seconds = time.seconds_until(Time::now());
    html! { time datetime=(time.0) title=(time) { @if seconds < 100.0 { (seconds.round()) " s" } @else { (text::duration(seconds)) } " ago" } }
}

pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Markup>, empty: &str) -> Markup {
    let rows = Vec::from_iter(rows);
    html! {
        @if rows.is_empty() { p.empty { (empty) } } @else {
            div.scroll { table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for row in rows { tr { (row) } } }
            } }
        }
    }
}

pub fn task_table(tasks: &[TaskSummary]) -> Markup {
    let row = |task: &TaskSummary| {
        html! {
            td { (task_link(task)) }
            td { @if let Some(service) = &task.service_id { (service_link(service)) } @else { (task.subject()) } }
            td { (state_badge(task.state)) }
            td.wide { (text::clip(task.headline(), 220)) }
            td.number { (task.took()) }
            td.number { (ago(task.created_at)) }
        }
    };
    table(&["Task", "Of", "State", "Message", "Took", "Received"], tasks.iter().map(row), "No tasks.")
}

/// The first one's output is unfolded.
pub fn run_table(runs: &[RunSummary]) -> Markup {
    let row = |(at, run): (usize, &RunSummary)| {
        html! {
            td { @if let Some(task) = &run.task_id { a href=(href("tasks", task)) { (run.cause) } } @else { (run.cause) } }
            td { (state_badge(run.state)) }
            td.wide {
                (text::clip(run.headline(), 220))
                @if !run.output.is_empty() { details open[at == 0] { summary { "Output" } pre { (run.output) } } }
            }
            td.number { (run.took()) }
            td.number { (ago(run.started_at)) }
        }
    };
    table(&["Cause", "State", "Message", "Took", "Started"], runs.iter().enumerate().map(row), "No runs.")
}

/// A filter form: a text field, and one choice among words.
pub fn filters(text: (&str, &str, &Option<String>), choice: (&str, &str, &Option<String>), words: &[&str]) -> Markup {
    html! {
        form role="search" {
            label { (text.1) input type="search" name=(text.0) value=[text.2]; }
            label { (choice.1) select name=(choice.0) {
                option value="" { "any" }
                @for word in words { option selected[choice.2.as_deref() == Some(word)] { (word) } }
            } }
            button { "Filter" }
        }
    }
}

/// Links to the first page, and to the one that follows `last`.
pub fn pager(filters: &[(&str, &Option<String>)], on_first: bool, last: Option<&str>) -> Markup {
    let link = |after: Option<&str>| {
        let kept = filters.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?)));
        format!(
            "?{}",
            url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(kept.chain(after.map(|id| ("after", id))))
                .finish()
        )
    };
    html! {
        nav.pager aria-label="Pages" {
            @if !on_first { a href=(link(None)) { "« First" } }
            @if last.is_some() { a href=(link(last)) rel="next" { "Next ›" } }
        }
    }
}

pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } } }
}

pub fn plain(value: Option<impl maud::Render>) -> Option<Markup> {
    value.map(|value| html! { (value) })
}

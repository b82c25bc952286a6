//! Printing. All text passes through [`text::inert`], so that no user or pod can steer the terminal.

use std::{fmt::Display, io::Write};

use console::measure_text_width;
use serde::Serialize;

use crate::model::{report::are_in_several_clusters, text};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn show(self, value: &impl Serialize, as_text: impl FnOnce() -> String) {
        if self.json {
            print(serde_json::to_string_pretty(value).unwrap_or_default());
        } else {
            say(as_text());
        }
    }
}

/// For text that is ours or is JSON. A closed pipe, as with `| head`, is no error.
pub fn print(line: impl Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

pub fn say(line: impl Display) {
    print(text::inert(line.to_string().trim_end()));
}

pub fn warn(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{}", text::inert(&line.to_string()));
}

/// Columns that line up, one row a line. If all headings are empty, they get no line.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let has_headings = headings.iter().any(|heading| !heading.is_empty());
    let headings = has_headings.then(|| headings.map(str::to_owned));
    in_columns(headings.into_iter().chain(rows).map(Vec::from))
}

/// The same for rows that each have a cluster. If that is not one and the same, it gets the first column.
pub fn table_by_cluster<'a, const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = (&'a Option<String>, [String; N])>,
) -> String {
    let rows = Vec::from_iter(rows);
    if !are_in_several_clusters(rows.iter().map(|(cluster, _)| *cluster)) {
        return table(headings, rows.into_iter().map(|(_, cells)| cells));
    }
    let headings = ("CLUSTER".to_owned(), headings.map(str::to_owned));
    let rows = rows.into_iter().map(|(cluster, cells)| (or_dash(cluster.as_ref()), cells));
    in_columns([headings].into_iter().chain(rows).map(|(cluster, cells)| [cluster].into_iter().chain(cells).collect()))
}

fn in_columns(rows: impl Iterator<Item = Vec<String>>) -> String {
    let on_one_line = |cell: &String| text::inert(cell).replace('\n', " ");
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.iter().map(on_one_line))));
    let width_of = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width_of));

    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            let padding = " ".repeat(width - measure_text_width(cell));
            line += &format!("{cell}{padding}  ");
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

/// Named values, without those that are absent or empty.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let mut rows = Vec::new();
    for (name, value) in facts {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            rows.push([name.to_owned(), value]);
        }
    }
    table(["", ""], rows)
}

/// Sets off the lines of a log, which follow the first line of a message.
pub fn indent_log(message: &str) -> String {
    message.replace('\n', "\n    | ")
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

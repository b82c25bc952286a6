//! The dashboard's two drawings, as inline SVG.

use maud::{Markup, html};

use super::parts::{href, tone};
use crate::model::{
    report::{Minute, Neighbour, ServiceDetail},
    text,
};

/// Its horizontal positions are in percent, so that it fits any width and its labels keep their size.
pub fn throughput(minutes: &[Minute]) -> Markup {
    const TOP: f64 = 10.0;
    const HEIGHT: f64 = 130.0;
    let peak = minutes.iter().map(|minute| minute.done + minute.other).max().unwrap_or(0).max(4);
    // The axis ends at a round number whose half is round too.
    let magnitude = 10_i64.pow(peak.ilog10());
    let ceiling = [2, 4, 6, 8, 10].into_iter().map(|factor| factor * magnitude).find(|&it| it >= peak).unwrap_or(peak);
    let y = |tasks: i64| TOP + HEIGHT * (1.0 - tasks as f64 / ceiling as f64);
    let across = |bars: f64| format!("{:.2}%", 100.0 * bars / minutes.len() as f64);
    let total: i64 = minutes.iter().map(|minute| minute.done + minute.other).sum();
    html! {
        svg.chart height="164" role="img" aria-label={(text::count(total, "task")) " ended in the last hour"} {
            @for tasks in [0, ceiling / 2, ceiling] {
                line.grid x1="0" x2="100%" y1=(y(tasks)) y2=(y(tasks)) {}
                text x="-8" y=(y(tasks) + 4.0) text-anchor="end" { (tasks) }
            }
            @for (at, minute) in minutes.iter().enumerate() {
                @let x = across(at as f64 + 0.1);
                @let ended = minute.done + minute.other;
                @let clock = minute.time.0.strftime("%H:%M").to_string();
                g {
                    title { (clock) " UTC: " (minute.done) " done, " (minute.other) " not" }
                    rect.good x=(x) width=(across(0.8)) y=(y(minute.done)) height=(y(0) - y(minute.done)) {}
                    rect.bad x=(x) width=(across(0.8)) y=(y(ended)) height=(y(minute.done) - y(ended)) {}
                    @if at % 10 == 9 { text x=(across(at as f64 + 1.0)) y="158" text-anchor="end" { (clock) } }
                }
            }
        }
    }
}

/// Dependants on the left, dependencies on the right, and arrows towards what is needed.
pub fn dependencies(detail: &ServiceDetail) -> Markup {
    const MOST: usize = 20;
    const ROW: usize = 56;
    const GAP: usize = 44;
    /// The width of a letter in the names' font, which is monospaced.
    const LETTER: usize = 8;
    let own = [Neighbour { service_id: detail.service.service_id.clone(), status: detail.service.status.clone() }];
    let columns = [&detail.dependants[..], &own, &detail.dependencies].map(|column| &column[..column.len().min(MOST)]);
    let longest = columns.iter().copied().flatten().map(|node| node.service_id.len()).max().unwrap_or(0);
    let width = 46 + LETTER * longest.max(11);
    let rows = columns.iter().map(|column| column.len()).max().unwrap_or(1);
    let first_column = if detail.dependants.is_empty() { 1 } else { 0 };
    let last_column = if detail.dependencies.is_empty() { 1 } else { 2 };
    let x = |column: usize| 2 + (column - first_column) * (width + GAP);
    let y = |column: usize, row: usize| (rows - columns[column].len()) * ROW / 2 + row * ROW + ROW / 2;
    let arrow = |column: usize, from: usize, to: usize| {
        let start = x(column) + width;
        let bend = start + GAP / 2;
        let end = x(column + 1);
        let curve = format!("M{start} {from} C{bend} {from} {bend} {to} {end} {to}");
        html! { path.edge d=(format!("{curve} m-7 -4 l7 4 l-7 4")) {} }
    };
    let hidden = detail.dependants.len().saturating_sub(MOST) + detail.dependencies.len().saturating_sub(MOST);
    html! {
        div.scroll { svg.graph width=(x(last_column) + width + 2) height=(rows * ROW) aria-label="Dependency graph" {
            @for row in 0..columns[0].len() { (arrow(0, y(0, row), y(1, 0))) }
            @for row in 0..columns[2].len() { (arrow(1, y(1, 0), y(2, row))) }
            @for (column, nodes) in columns.iter().enumerate() { @for (row, node) in nodes.iter().enumerate() {
                @let (x, y) = (x(column), y(column, row));
                a.own[column == 1] href=(href("services", &node.service_id)) {
                    rect.node x=(x) y=(y - 22) width=(width) height="44" rx="8" {}
                    circle.(tone(&node.status)) cx=(x + 18) cy=(y) r="5" {}
                    text.name x=(x + 34) y=(y - 3) { (node.service_id) }
                    text x=(x + 34) y=(y + 13) { (node.status) }
                }
            } }
        } }
        @if hidden > 0 { p.empty { "And " (hidden) " more, which the API lists." } }
    }
}

//! Small helpers for messages.

use std::{error::Error, fmt::Display};

/// At most `limit` characters, with an ellipsis where something was cut.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The same, but the cut is in the middle, because long names differ at their ends.
pub fn clip_middle(text: &str, limit: usize) -> String {
    let excess = text.chars().count().saturating_sub(limit);
    if excess == 0 {
        return text.to_owned();
    }
    let head = String::from_iter(text.chars().take(limit / 3));
    let tail = String::from_iter(text.chars().skip(limit / 3 + excess));
    format!("{head}…{tail}")
}

/// Whether it is one of Unicode's invisible marks that reorder the text around them.
pub fn sets_direction(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that can't move a terminal's cursor, reorder a line or upset PostgreSQL. Newlines stay.
pub fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => safe.push(c),
            '\t' => safe.push(' '),
            _ if sets_direction(c) => safe.extend(c.escape_unicode()),
            _ if c.is_control() => safe.extend(c.escape_default()),
            _ => safe.push(c),
        }
    }
    safe
}

/// The same for what a program prints, whose tabs may separate columns, and so stay.
pub fn inert_output(text: &str) -> String {
    Vec::from_iter(text.split('\t').map(inert)).join("\t")
}

/// "a, b, c", or for a long list its start and a count of the rest.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(20).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "1 pod", "2 pods".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// "40 ms", "2.5 s", "3 min", "5 h".
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..100.0 => format!("{seconds:.1} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} d", seconds / 86400.0),
    }
}

/// Introduces a container's log at the end of a message's first line.
pub const LOG_FOLLOWS: &str = ". Its last lines:";

/// The first line of a message.
pub fn headline(message: &str) -> &str {
    message.lines().next().unwrap_or_default().trim_end_matches(LOG_FOLLOWS)
}

/// An error and its causes on one line, without the repeats that wrappers add.
pub fn causes(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// The candidate that a mistyped word most likely meant.
pub fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let scored = candidates.iter().map(|&candidate| (strsim::jaro_winkler(&word.to_lowercase(), candidate), candidate));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_defused_and_scripts_are_kept() {
        assert_eq!(inert("\u{1b}[2J\0\r商店\n\u{202e}"), "\\u{1b}[2J\\u{0}\\r商店\n\\u{202e}");
    }

    #[test]
    fn clipping_respects_characters() {
        assert_eq!(clip("ääää", 2), "ää…");
        assert_eq!(clip("ää", 2), "ää");
        assert_eq!(clip_middle("äbcdefghï", 6), "äb…fghï");
    }
}

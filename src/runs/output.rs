//! Picks what is new from the end of a log, and keeps the last lines. No I/O.

use jiff::Timestamp;
use serde::Deserialize;

use crate::model::{masking, run::GAP, secret::Secret, text};

/// These limits hold both for what is passed on at a time, and for what is kept.
pub const MOST_LINES: usize = 200;
const MOST_BYTES: usize = 16 * 1024;
const LINE_CHARACTERS: usize = 1000;

#[derive(Debug, Default, Deserialize)]
pub struct Output {
    /// The time of the newest line that has been taken.
    pub shown_until: Option<Timestamp>,
    /// The last lines, fit to show.
    pub tail: String,
}

impl Output {
    /// Takes lines that each begin with their time, and returns those that are new, fit to show. `may_lack_earlier`
    /// says that the log has more lines before them.
    pub fn take(&mut self, lines: &[String], may_lack_earlier: bool, secrets: &[Secret]) -> String {
        let dated = lines.iter().filter_map(|line| dated_line(line));
        let new = Vec::from_iter(dated.filter(|(time, _)| Some(*time) > self.shown_until));
        let Some(newest) = new.iter().map(|(time, _)| *time).max() else { return String::new() };
        self.shown_until = Some(newest);

        // Masking comes first, because half a secret would be missed.
        let raw = Vec::from_iter(new.iter().map(|(_, text)| *text)).join("\n");
        let is_all_new = new.len() == lines.len();
        let whole = if is_all_new { masking::mask_from_midway(&raw, secrets) } else { masking::mask(&raw, secrets) };
        let fit = whole.split('\n').map(|line| text::clip(&text::inert_output(line), LINE_CHARACTERS) + "\n");
        let all = String::from_iter(fit);
        let follows_gap = may_lack_earlier && is_all_new;
        let news = end_of(&if follows_gap { format!("{GAP}\n{all}") } else { all });
        self.add(&news);
        news
    }

    /// For lines of Towline's own, which end in a newline.
    pub fn add(&mut self, lines: &str) {
        self.tail = end_of(&format!("{}{lines}", self.tail));
    }
}

/// Splits a line of a container's log into the time that the kubelet has put before it, and its text.
pub fn dated_line(line: &str) -> Option<(Timestamp, &str)> {
    let (time, text) = line.split_once(' ')?;
    Some((time.parse().ok()?, text))
}

/// As much as the limits allow, behind a mark if that isn't all.
fn end_of(text: &str) -> String {
    let end = last_lines(text);
    if end.len() == text.len() || end.starts_with(GAP) { end.to_owned() } else { format!("{GAP}\n{end}") }
}

fn last_lines(text: &str) -> &str {
    let mut length = 0;
    for line in text.split_inclusive('\n').rev().take(MOST_LINES) {
        if length + line.len() > MOST_BYTES {
            break;
        }
        length += line.len();
    }
    &text[text.len() - length..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dated(first: usize, lines: &[&str]) -> Vec<String> {
        (first..).zip(lines).map(|(at, line)| format!("2026-01-01T00:00:00.{at:09}Z {line}")).collect()
    }

    #[test]
    fn each_line_comes_once_masked_and_harmless_and_a_gap_is_marked() {
        let mut output = Output::default();
        let secrets = ["hunter2".into()];
        assert_eq!(output.take(&dated(1, &["tick", "", "pw hunter2"]), false, &secrets), "tick\n\npw [secret]\n");
        assert_eq!(output.take(&dated(3, &["pw hunter2", "tick", "\u{1b}c"]), true, &secrets), "tick\n\\u{1b}c\n");
        assert_eq!(output.take(&dated(5, &["\u{1b}c"]), false, &secrets), "");
        assert_eq!(output.take(&dated(9, &["ter2 late"]), true, &secrets), format!("{GAP}\n[secret] late\n"));
        assert_eq!(output.tail.lines().count(), 7);
    }

    #[test]
    fn a_flood_leaves_only_its_end() {
        let mut output = Output::default();
        let long = "ä".repeat(5000);
        let news = output.take(&dated(1, &[[&*long; 199].as_slice(), &["end"]].concat()), false, &[]);
        assert!(news.starts_with(GAP) && news.ends_with("…\nend\n"));
        assert!(news.len() < MOST_BYTES + 100);
        assert_eq!(output.tail, news);
    }
}

//! Shows what a task would change, for `diff` and `converge --dry-run`.

use serde_json::Value;

use crate::executor::preview::{Difference, Preview};

pub(super) fn shows_nothing(preview: &Preview) -> bool {
    preview.changes.is_empty() && preview.refusals.is_empty()
}

pub(super) fn in_full(preview: &Preview) -> String {
    if shows_nothing(preview) {
        return "nothing would change".into();
    }
    let refusals = preview.refusals.iter().map(|refusal| format!("would be refused: {refusal}\n"));
    preview.changes.iter().map(unified).chain(refusals).collect()
}

/// One line for each change and each refusal.
pub(super) fn in_brief(service: &str, preview: &Preview) -> String {
    let changes = preview.changes.iter().map(|change| format!("{service}: {} {}\n", change.verb(), change.key));
    let refusals = preview.refusals.iter().map(|refusal| format!("{service}: would be refused: {refusal}\n"));
    changes.chain(refusals).collect()
}

pub(super) fn yaml(object: &Value) -> String {
    serde_saphyr::to_string(object).unwrap_or_else(|_| format!("{object:#}\n"))
}

fn unified(difference: &Difference) -> String {
    let Difference { key, before, after, note } = difference;
    let verb = difference.verb();
    let [before, after] = [before, after].map(|object| object.as_ref().map(yaml).unwrap_or_default());
    let note = note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    format!("# {verb} {key}{note}\n{}\n", similar::TextDiff::from_lines(&before, &after).unified_diff())
}

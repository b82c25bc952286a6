//! Shows what a task would change, for `diff` and `converge --dry-run`.

use serde_json::Value;

use crate::{
    executor::preview::{Difference, Preview},
    model::{masking, release::Release, secret::Secret},
};

/// The fields of an object that hold users' text, at any depth below them.
const USERS_FIELDS: [&str; 5] = ["value", "args", "command", "data", "binaryData"];

/// A value that is being made secret still stands in the live object as plain text.
pub(super) fn mask_live_objects(preview: &mut Preview, release: &Release) {
    let secrets = release.secrets();
    for before in preview.changes.iter_mut().filter_map(|change| change.before.as_mut()) {
        mask(before, &secrets, false);
    }
}

/// Masks a release's secrets in the fields that hold users' text.
fn mask(json: &mut Value, secrets: &[Secret], is_users_text: bool) {
    match json {
        Value::String(text) if is_users_text => *text = masking::mask(text, secrets),
        Value::Array(items) => {
            for item in items {
                mask(item, secrets, is_users_text);
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                mask(value, secrets, is_users_text || USERS_FIELDS.contains(&name.as_str()));
            }
        }
        _ => {}
    }
}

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

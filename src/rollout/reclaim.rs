//! Undoes edits by hand.
//!
//! A forced apply resets the fields that it sends, but leaves those that another manager added.
//! It removes them only once they are recorded as its own.

use serde_json::{Map, Value, json};

use crate::{
    model::{json::merged, labels},
    store::managers::{self, CONTENT, RESTART_FIELD},
};

/// A patch that moves other managers' share of an object's content to ours, if they have any.
/// Labels, annotations, finalizers and status stay theirs.
pub fn patch(live: &Value) -> Option<Value> {
    let metadata = &live["metadata"];
    let mut entries = metadata["managedFields"].as_array()?.clone();
    let ours = entries.iter().position(managers::is_ours)?;
    let mut taken = json!({});
    for entry in
        entries.iter_mut().filter(|entry| entry["manager"] != labels::MANAGER && entry["subresource"].is_null())
    {
        let Some(fields) = entry.get_mut("fieldsV1").and_then(Value::as_object_mut) else { continue };
        taken = merged(taken, take_content(fields));
    }
    if taken == json!({}) {
        return None;
    }
    // No object has this label. If the apply is refused, the claim to it goes on showing that there was an edit.
    let trace = json!({"f:metadata": {"f:labels": {"f:towline/reclaimed": {}}}});
    entries[ours]["fieldsV1"] = merged(entries[ours]["fieldsV1"].take(), merged(taken, trace));
    entries.retain(|entry| entry["fieldsV1"] != json!({}));
    let uid = &metadata["uid"];
    let version = &metadata["resourceVersion"];
    Some(json!({"metadata": {"uid": uid, "resourceVersion": version, "managedFields": entries}}))
}

/// The mark of `kubectl rollout restart` stays its manager's, because to remove it would replace the pods again.
fn take_content(fields: &mut Map<String, Value>) -> Value {
    let has_restarted = managers::take_field(fields, &RESTART_FIELD);
    let content = CONTENT.into_iter().filter_map(|name| fields.remove_entry(name)).collect();
    if has_restarted {
        let [first, rest @ ..] = RESTART_FIELD;
        fields.insert(first.into(), rest.into_iter().rev().fold(json!({}), |inner, name| json!({name: inner})));
    }
    content
}

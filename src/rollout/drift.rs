//! Undoes edits by hand.
//!
//! A forced apply resets the fields that it sends, but leaves those that another manager added.
//! It removes them only once they are recorded as its own.

use serde_json::{Value, json};

use crate::model::{json::merged, labels};

const CONTENT: [&str; 5] = ["f:spec", "f:data", "f:binaryData", "f:endpoints", "f:ports"];

/// A patch that moves other managers' share of an object's content to ours, if they have any.
/// Labels, annotations, finalizers and status stay theirs.
pub fn reclaiming_patch(live: &Value) -> Option<Value> {
    let metadata = &live["metadata"];
    let mut entries = metadata["managedFields"].as_array()?.clone();
    let ours = entries.iter().position(|entry| entry["manager"] == labels::MANAGER && entry["operation"] == "Apply")?;
    let mut taken = json!({});
    for entry in
        entries.iter_mut().filter(|entry| entry["manager"] != labels::MANAGER && entry["subresource"].is_null())
    {
        let Some(fields) = entry.get_mut("fieldsV1").and_then(Value::as_object_mut) else { continue };
        taken = merged(taken, CONTENT.into_iter().filter_map(|name| fields.remove_entry(name)).collect());
    }
    if taken == json!({}) {
        return None;
    }
    entries[ours]["fieldsV1"] = merged(entries[ours]["fieldsV1"].take(), taken);
    entries.retain(|entry| entry["fieldsV1"] != json!({}));
    Some(
        json!({"metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"], "managedFields": entries}}),
    )
}

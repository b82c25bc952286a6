//! Undoes edits by hand.
//!
//! A forced apply resets the fields that it sends, but leaves those that another manager added.
//! It removes them only once they are recorded as its own.

use serde_json::{Map, Value, json};

use crate::{
    model::{json::merged, labels, release::Release},
    store::{
        managers::{self, CONTENT},
        restarts,
    },
};

/// A patch that moves other managers' share of an object's content to ours, if they have any.
/// Labels, annotations, finalizers and status stay theirs.
pub fn patch(live: &Value, release: &Release) -> Option<Value> {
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
    let must_restart = taken["f:spec"]["f:template"].is_object() && reads_others_secrets(release);
    // No object has this label. If the apply is refused, the claim to it goes on showing that there was an edit.
    let trace = json!({"f:metadata": {"f:labels": {"f:towline/reclaimed": {}}}});
    entries[ours]["fieldsV1"] = merged(entries[ours]["fieldsV1"].take(), merged(taken, trace));
    entries.retain(|entry| entry["fieldsV1"] != json!({}));
    let uid = &metadata["uid"];
    let version = &metadata["resourceVersion"];
    let mut patch = json!({"metadata": {"uid": uid, "resourceVersion": version, "managedFields": entries}});
    // The edit may have been a restart by a reloader that we don't know, so no pod from before it may stay.
    if must_restart {
        patch["spec"]["template"]["metadata"]["annotations"][labels::RESTORED_AT] = version.clone();
    }
    Some(patch)
}

/// Towline's own Secrets never change, so a pod that has only those can't be out of date.
fn reads_others_secrets(release: &Release) -> bool {
    let pods = release.pod.iter().chain(release.canary.as_ref().map(|canary| &canary.pod));
    pods.map(|pod| &pod.spec).any(|spec| !spec.borrowed_values().is_empty() || spec.house_rules.patch.is_some())
}

/// The marks of restarts stay their manager's.
fn take_content(fields: &mut Map<String, Value>) -> Value {
    let marks = restarts::take_from_fields(fields);
    let content = CONTENT.into_iter().filter_map(|name| fields.remove_entry(name)).collect();
    if let Value::Object(marks) = marks {
        fields.extend(marks);
    }
    content
}

//! Undoes edits by hand.
//!
//! A forced apply resets the fields that it sends, but leaves those that another manager added.
//! It removes them only once they are recorded as its own.

use serde_json::{Map, Value, json};

use crate::{
    model::{
        json::{items, merged},
        labels,
        release::Release,
    },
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

/// Takes from the answer to a dry run what others have added, as the apply does that follows [`patch`].
pub fn drop_additions(applied: &mut Value) {
    let (mut ours, mut theirs) = (Value::Null, json!({}));
    for entry in items(&applied["metadata"]["managedFields"]).filter(|entry| entry["subresource"].is_null()) {
        if managers::is_ours(entry) {
            ours = entry["fieldsV1"].clone();
        } else if let Some(mut fields) =
            entry["fieldsV1"].as_object().cloned().filter(|_| entry["manager"] != labels::MANAGER)
        {
            theirs = merged(theirs, take_content(&mut fields));
        }
    }
    drop_fields(applied, &theirs, &ours);
}

/// In a list of fields, `f:` begins a field's name, and `k:` the keys of a list's item.
fn drop_fields(value: &mut Value, theirs: &Value, ours: &Value) {
    for (step, inner) in theirs.as_object().into_iter().flatten() {
        // A step with nothing but others below it only leads to their fields.
        let is_theirs = ours[step].is_null() && (inner.get(".").is_some() || *inner == json!({}));
        match (&mut *value, step.split_once(':')) {
            (Value::Object(fields), Some(("f", name))) if is_theirs => _ = fields.remove(name),
            (Value::Object(fields), Some(("f", name))) => {
                fields.get_mut(name).into_iter().for_each(|field| drop_fields(field, inner, &ours[step]));
            }
            (Value::Array(list), Some(("k", keys))) => {
                let Ok(keys) = serde_json::from_str::<Map<String, Value>>(keys) else { continue };
                let is_meant = |item: &Value| keys.iter().all(|(key, wanted)| item[key] == *wanted);
                list.retain(|item| !(is_theirs && is_meant(item)));
                list.iter_mut().filter(|item| is_meant(item)).for_each(|item| drop_fields(item, inner, &ours[step]));
            }
            _ => {}
        }
    }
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

//! Tells an edit by hand from all else that changes an object.
//!
//! The API server records in `managedFields` who has set each field. Whoever changes a field takes it from its
//! manager, and a field that is removed leaves its manager's list. What an admission webhook or the server's own
//! defaulting does is recorded for nobody, so it is no edit.

use std::{borrow::Cow, collections::BTreeSet};

use serde_json::{Map, Value};

use super::restarts;
use crate::model::{digest, kind::Kind, labels, name::MAIN_CONTAINER, release::Imprint, text};

/// The parts of an object that are Towline's alone. Others may add labels, annotations and finalizers.
pub const CONTENT: [&str; 5] = ["f:spec", "f:data", "f:binaryData", "f:endpoints", "f:ports"];
const COUNT_FIELD: [&str; 2] = ["f:spec", "f:replicas"];
/// The key under which `managedFields` lists the main container.
const MAIN_CONTAINER_KEY: &str = r#"k:{"name":"main"}"#;
/// The HorizontalPodAutoscaler's controller writes under its program's name, and on GKE under the last of these.
const AUTOSCALERS: [&str; 4] = ["kube-controller-manager", "k3s", "keda", "vpa-recommender"];

/// What others have set of an object's content. Most objects have none of this.
#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub managers: BTreeSet<String>,
    /// Only names from Kubernetes' own types, so never a value or a user's key.
    pub fields: BTreeSet<String>,
    /// The main container's image, if that is among them.
    pub image: Option<String>,
}

/// Whether an entry of `managedFields` lists what Towline has applied.
pub fn is_ours(entry: &Value) -> bool {
    entry["manager"] == labels::MANAGER && entry["operation"] == "Apply"
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

/// Whether a workload's count was last set by an autoscaler, Towline's or anyone's.
pub(super) fn is_autoscaled(workload: &Value) -> bool {
    let is_autoscaler = |name: &str| AUTOSCALERS.contains(&name) || name.contains("scaler");
    let mut of_count = entries(workload).filter(|entry| entry["fieldsV1"]["f:spec"]["f:replicas"].is_object());
    of_count.any(|entry| entry["manager"].as_str().is_some_and(is_autoscaler))
}

pub(super) fn edits(object: &Value) -> Option<Edits> {
    let mut edits = Edits::default();
    for entry in entries(object).filter(|entry| entry["manager"] != labels::MANAGER && entry["subresource"].is_null()) {
        let mut fields = entry["fieldsV1"].as_object().cloned().unwrap_or_default();
        fields.retain(|name, _| CONTENT.contains(&name.as_str()));
        take_field(&mut fields, &COUNT_FIELD);
        restarts::take_from_fields(&mut fields);
        if fields.is_empty() {
            continue;
        }
        edits.managers.extend(entry["manager"].as_str().map(printable));
        name_fields(&fields, &mut edits.fields);
        let containers = &entry["fieldsV1"]["f:spec"]["f:template"]["f:spec"]["f:containers"];
        if containers[MAIN_CONTAINER_KEY]["f:image"].is_object() {
            edits.image = main_image(object).map(printable);
        }
    }
    // Without an entry of Towline's, someone else has made the object.
    (!edits.managers.is_empty() || !entries(object).any(is_ours)).then_some(edits)
}

fn printable(outside_text: &str) -> String {
    text::inert(&text::clip(outside_text, 200)).replace('\n', " ")
}

fn main_image(workload: &Value) -> Option<&str> {
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array()?;
    containers.iter().find(|container| container["name"] == MAIN_CONTAINER)?["image"].as_str()
}

/// Goes down through what only leads to a pod's containers, and names what it finds there.
fn name_fields(fields: &Map<String, Value>, names: &mut BTreeSet<String>) {
    for (key, inner) in fields {
        let leads_on =
            matches!(&**key, "f:spec" | "f:template" | "f:metadata" | "f:containers") || key == MAIN_CONTAINER_KEY;
        match (inner.as_object(), key.strip_prefix("f:")) {
            (Some(inner), _) if leads_on => name_fields(inner, names),
            (_, Some(name)) => _ = names.insert(printable(name)),
            _ if key.starts_with("k:") => _ = names.insert("containers".into()),
            _ => {}
        }
    }
}

/// Databases hold these digests, so they must never change.
pub(super) fn imprint(kind: Kind, object: &Value, is_edited: bool) -> Imprint {
    let ours = entries(object).find(|entry| is_ours(entry)).unwrap_or(&Value::Null);
    let mut fields = ours["fieldsV1"].as_object().cloned().unwrap_or_default();
    // Scaling takes the count, and the prober takes the endpoints, whose addresses stand in for them.
    take_field(&mut fields, &COUNT_FIELD);
    fields.remove("f:endpoints");
    let addresses = object["endpoints"].as_array().into_iter().flatten().map(|endpoint| &endpoint["addresses"]);
    let all_fields = number(&(&fields, Vec::from_iter(addresses)));

    let content = match kind {
        // Their data is not watched, so it counts as the same for as long as Towline alone has set all of it.
        Kind::ConfigMap | Kind::Secret => {
            number(&(all_fields, &ours["time"], is_edited.then(|| &object["metadata"]["resourceVersion"])))
        }
        Kind::EndpointSlice => {
            number(&(all_fields, &object["ports"], &object["metadata"]["annotations"][labels::PROBE]))
        }
        _ => number(&(spec_without_restart_and_count(object), own_metadata(object, &fields))),
    };
    Imprint { content, fields: all_fields, applied: number(&ours["time"]) }
}

fn spec_without_restart_and_count(object: &Value) -> Vec<(&String, Cow<'_, Value>)> {
    let spec = object["spec"].as_object().into_iter().flatten().filter(|(name, _)| *name != "replicas");
    let mut spec = Vec::from_iter(spec.map(|(name, value)| (name, Cow::Borrowed(value))));
    for (_, template) in spec.iter_mut().filter(|(name, _)| *name == "template") {
        if let Some(unmarked) = restarts::unmarked(template) {
            *template = Cow::Owned(unmarked);
        }
    }
    spec
}

/// The labels and annotations that are still Towline's, with their values.
fn own_metadata<'a>(object: &'a Value, fields: &'a Map<String, Value>) -> Vec<(&'a str, &'a Value)> {
    let mut own = Vec::new();
    for (part, field) in [("labels", "f:labels"), ("annotations", "f:annotations")] {
        let keys = fields.get("f:metadata").and_then(|metadata| metadata[field].as_object());
        for key in keys.into_iter().flat_map(Map::keys).filter_map(|key| key.strip_prefix("f:")) {
            own.push((key, &object["metadata"][part][key]));
        }
    }
    own
}

fn number(value: &impl serde::Serialize) -> i64 {
    digest::number(serde_json::to_vec(value).unwrap_or_default())
}

/// Removes a field, and those above it that held nothing else. Returns whether it was there.
fn take_field(fields: &mut Map<String, Value>, path: &[&str]) -> bool {
    let [first, rest @ ..] = path else { return false };
    if rest.is_empty() {
        return fields.remove(*first).is_some();
    }
    let Some(Value::Object(inner)) = fields.get_mut(*first) else { return false };
    let was_there = take_field(inner, rest);
    if was_there && inner.keys().all(|key| key == ".") {
        fields.remove(*first);
    }
    was_there
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        model::{json::merged, release::Write},
        store::{
            Object,
            likeness::{Likeness, likeness},
        },
    };

    const RESTART_FIELD: [&str; 5] =
        ["f:spec", "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt"];
    const RESTART_IN_SPEC: [&str; 4] = ["template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];

    fn own_entry(container: Value, time: &str) -> Value {
        let template = json!({"f:spec": {"f:containers": {MAIN_CONTAINER_KEY: container}}});
        json!({"manager": "towline", "operation": "Apply", "time": time,
               "fieldsV1": {"f:metadata": {"f:labels": {"f:a": {}}}, "f:spec": {"f:template": template}}})
    }

    fn ours() -> Value {
        own_entry(json!({"f:image": {}, "f:args": {}}), "1")
    }

    fn entry(manager: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": "Update", "fieldsV1": fields})
    }

    fn nested(path: &[&str], innermost: Value) -> Value {
        path.iter().rev().fold(innermost, |inner, step| json!({*step: inner}))
    }

    fn with_image(image: &str) -> Value {
        nested(&["spec", "template", "spec", "containers"], json!([{"name": "main", "image": image}]))
    }

    fn deployment(change: Value, entries: &[Value]) -> Object {
        let metadata = json!({"metadata": {"labels": {"a": "b"}, "managedFields": entries}});
        Object::project(Kind::Deployment, &merged(merged(with_image("a"), metadata), change))
    }

    fn write(answer: &Object) -> Write {
        let Object { key, uid, version, generation, fingerprint, imprint, .. } = answer.clone();
        Write { key, uid, version, generation, sent: String::new(), fingerprint, imprint: Some(imprint) }
    }

    #[test]
    fn only_an_edit_of_what_towline_wrote_is_one() {
        use Likeness::*;
        let label = json!({"metadata": {"labels": {"backup": "1"}}});
        let labeller = entry("backup", json!({"f:metadata": {"f:labels": {"f:backup": {}}}}));
        let restart = json!({"spec": nested(&RESTART_IN_SPEC, json!("now"))});
        let restarter = entry("kubectl-rollout", nested(&RESTART_FIELD, json!({})));
        let image_field = ["f:spec", "f:template", "f:spec", "f:containers", MAIN_CONTAINER_KEY, "f:image"];
        let image_taken =
            [own_entry(json!({"f:args": {}}), "1"), entry("kubectl-set", nested(&image_field, json!({})))];
        let reduced = |time| own_entry(json!({"f:image": {}}), time);
        // The second verdict is for a write without an imprint, as schema 7 recorded them.
        let cases = [
            ("nothing", json!({}), vec![ours()], Same, Same),
            ("a count", json!({"spec": {"replicas": 9}}), vec![ours()], Same, Same),
            ("a label", label.clone(), vec![ours(), labeller], Same, Unexplained),
            ("a restart", restart, vec![ours(), restarter], Same, Unexplained),
            ("a webhook", with_image("mirror/a"), vec![ours()], Unexplained, Unexplained),
            ("an image", with_image("b"), image_taken.to_vec(), Edited, Edited),
            ("an image that was set back", label, image_taken.to_vec(), Same, Edited),
            ("a field that was removed", with_image("b"), vec![reduced("1")], Edited, Unexplained),
            ("a write that is not on record", with_image("b"), vec![reduced("2")], Unexplained, Unexplained),
            ("a stranger's copy", with_image("b"), vec![], Edited, Edited),
        ];
        let imprinted = write(&deployment(json!({}), &[ours()]));
        let older = Write { imprint: None, ..imprinted.clone() };
        for (name, change, entries, with_imprint, without) in cases {
            let live = deployment(change, &entries);
            assert_eq!([&imprinted, &older].map(|it| likeness(&live, Some(it))), [with_imprint, without], "{name}");
        }
        let edits = deployment(with_image("b\u{1b}"), &image_taken).edits.unwrap();
        assert_eq!((edits.image.as_deref(), text::list(&edits.fields)), (Some("b\\u{1b}"), "image".into()));
    }

    #[test]
    fn a_secrets_data_is_judged_by_who_has_set_it() {
        let secret = |version: &str, keys: Value, other: Value| {
            let ours = json!({"manager": "towline", "operation": "Apply", "fieldsV1": {"f:data": keys}});
            let metadata = json!({"resourceVersion": version, "managedFields": [ours, entry("other", other)]});
            Object::project(Kind::Secret, &json!({"metadata": metadata}))
        };
        let keys = json!({"f:a": {}, "f:b": {}});
        let write = write(&secret("1", keys.clone(), json!({})));
        let annotated = secret("2", keys.clone(), json!({"f:metadata": {"f:annotations": {"f:x": {}}}}));
        let added = secret("2", keys, json!({"f:data": {"f:hunter2": {}}}));
        let removed = secret("2", json!({"f:a": {}}), json!({}));
        let verdicts = [&annotated, &added, &removed].map(|live| likeness(live, Some(&write)));
        assert_eq!(verdicts, [Likeness::Same, Likeness::Edited, Likeness::Edited]);
        assert_eq!(text::list(added.edits.unwrap().fields), "data");
    }

    #[test]
    fn an_autoscaler_is_known_by_its_name() {
        let scaled_by = |name| json!({"metadata": {"managedFields": [entry(name, nested(&COUNT_FIELD, json!({})))]}});
        let verdicts = ["kube-controller-manager", "my-autoscaler", "kubectl"].map(|it| is_autoscaled(&scaled_by(it)));
        assert_eq!(verdicts, [true, true, false]);
    }

    #[test]
    fn imprints_never_change() {
        let imprint = deployment(json!({}), &[ours()]).imprint;
        assert_eq!(
            imprint,
            Imprint { content: 460903492003328813, fields: -3927230939013348217, applied: 4113284821839577521 }
        );
    }
}

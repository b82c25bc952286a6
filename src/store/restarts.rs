//! The marks that others put on a pod template only to have its pods replaced, mostly for a Secret that was rotated.
//!
//! A mark is no edit, and no task takes it off. Without it the template would be the one before, so Kubernetes would
//! keep the very pods that were to go.

use serde_json::{Map, Value, json};

use crate::model::{json::merged, labels};

/// Some reloaders add the Secret's name to these.
const ANNOTATION_PREFIXES: [&str; 8] = [
    labels::RESTORED_AT,
    "kubectl.kubernetes.io/restartedAt",
    "operator.1password.io/last-restarted",
    "reloader.stakater.com/last-reloaded-from",
    "secrets.doppler.com/secretsupdate",
    "secrets.infisical.com/managed-secret",
    "vso.secrets.hashicorp.com/restartedAt",
    "wave.pusher.com/config-hash",
];
/// Stakater's Reloader by default sets a variable such as `STAKATER_DB_SECRET`, in the container that uses the Secret.
const VARIABLE_PREFIX: &str = "STAKATER_";
const VARIABLE_SUFFIXES: [&str; 3] = ["_SECRET", "_CONFIGMAP", "_SECRETPROVIDERCLASS"];

/// In a path through a manager's fields, this stands for each container.
const EACH: &str = "*";
const ANNOTATION_FIELDS: [&str; 4] = ["f:spec", "f:template", "f:metadata", "f:annotations"];
const VARIABLE_FIELDS: [&str; 6] = ["f:spec", "f:template", "f:spec", "f:containers", EACH, "f:env"];

fn is_annotation(key: &str) -> bool {
    ANNOTATION_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

fn is_variable(name: &str) -> bool {
    name.starts_with(VARIABLE_PREFIX) && VARIABLE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Takes the marks out of the fields of one entry of `managedFields`, and returns them in the same form.
pub fn take_from_fields(fields: &mut Map<String, Value>) -> Value {
    let annotations = take(fields, &ANNOTATION_FIELDS, |key| key.strip_prefix("f:").is_some_and(is_annotation));
    let variables = take(fields, &VARIABLE_FIELDS, |key| {
        key.strip_prefix(r#"k:{"name":""#).and_then(|rest| rest.strip_suffix(r#""}"#)).is_some_and(is_variable)
    });
    merged(annotations.into(), variables.into())
}

/// The fields above a mark go too, if they held nothing else.
fn take(fields: &mut Map<String, Value>, path: &[&str], is_mark: fn(&str) -> bool) -> Map<String, Value> {
    let mut taken = Map::new();
    fields.retain(|key, inner| match (path, inner) {
        ([], inner) if is_mark(key) => {
            taken.insert(key.clone(), inner.take());
            false
        }
        ([step, rest @ ..], Value::Object(inner)) if step == key || *step == EACH => {
            let marks = take(inner, rest, is_mark);
            if marks.is_empty() {
                return true;
            }
            taken.insert(key.clone(), marks.into());
            inner.keys().any(|key| key != ".")
        }
        _ => true,
    });
    taken
}

/// A pod template as it was before it was marked. `None` if that is how it is.
pub(super) fn unmarked(template: &Value) -> Option<Value> {
    let is_marking = |variable: &Value| variable["name"].as_str().is_some_and(is_variable);
    let containers = template["spec"]["containers"].as_array().into_iter().flatten();
    let has_variable = containers.filter_map(|container| container["env"].as_array()).flatten().any(is_marking);
    let annotations = template["metadata"]["annotations"].as_object();
    if !has_variable && !annotations.is_some_and(|all| all.keys().any(|key| is_annotation(key))) {
        return None;
    }

    let mut template = template.clone();
    if let Some(Value::Object(metadata)) = template.get_mut("metadata") {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| !is_annotation(key));
        }
        metadata.retain(|name, value| name != "annotations" || *value != json!({}));
    }
    let containers = template.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
        if let Some(Value::Array(variables)) = container.get_mut("env") {
            variables.retain(|variable| !is_marking(variable));
        }
        container.retain(|name, value| name != "env" || *value != json!([]));
    }
    template.as_object_mut()?.retain(|name, value| name != "metadata" || *value != json!({}));
    Some(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_template(metadata: Value, variables: Value) -> Value {
        let containers = json!({r#"k:{"name":"plugin-a"}"#: {"f:env": variables}});
        json!({"f:spec": {"f:template": {"f:metadata": metadata, "f:spec": {"f:containers": containers}}}})
    }

    #[test]
    fn only_the_marks_are_taken_from_a_managers_fields() {
        let (mark, other) = (r#"k:{"name":"STAKATER_DB_SECRET"}"#, r#"k:{"name":"STAKATER_MODE"}"#);
        let annotation = "f:secrets.doppler.com/secretsupdate.db";
        let all =
            in_template(json!({"f:annotations": {".": {}, annotation: {}}}), json!({mark: {"f:value": {}}, other: {}}));
        let mut fields = all.as_object().unwrap().clone();
        let marks = take_from_fields(&mut fields);
        assert_eq!(marks, in_template(json!({"f:annotations": {annotation: {}}}), json!({mark: {"f:value": {}}})));
        let mut left = in_template(Value::Null, json!({other: {}}));
        left["f:spec"]["f:template"].as_object_mut().unwrap().remove("f:metadata");
        assert_eq!(Value::from(fields), left);
    }

    #[test]
    fn a_template_without_its_marks_is_the_one_before() {
        let before = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "main"}]}});
        let marks = json!({
            "metadata": {"annotations": {"wave.pusher.com/config-hash": "1"}},
            "spec": {"containers": [{"name": "main", "env": [{"name": "STAKATER_DB_CONFIGMAP", "value": "1"}]}]},
        });
        assert_eq!(unmarked(&before), None);
        assert_eq!(unmarked(&merged(before.clone(), marks)), Some(before));
    }
}

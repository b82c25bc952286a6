//! The operator's part of every pod template.

use k8s_openapi::{DeepMerge, api::core::v1::PodTemplateSpec};
use serde::Deserialize;
use serde_json::Value;

use super::fields::to_json;
use crate::model::labels;

/// Reads a part of a pod template from YAML or JSON. `None` for a file that has nothing in it.
pub fn read(text: &str) -> Result<Option<Value>, String> {
    let given: Option<Value> = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
    let Some(given) = given.filter(|given| !given.is_null()) else { return Ok(None) };
    let patch: PodTemplateSpec = serde_path_to_error::deserialize(&given).map_err(|error| error.to_string())?;
    if let Some(path) = first_dropped(&given, &to_json(&patch)) {
        return Err(format!(
            "{path} is no field of a pod template that Towline knows; its keys are `metadata` and `spec`"
        ));
    }
    let mut keys = patch.metadata.iter().flat_map(|metadata| &metadata.labels).flatten().map(|(key, _)| key);
    match keys.find(|key| labels::is_reserved(key)) {
        Some(key) => Err(format!("the label {key} is Towline's or Kubernetes' own")),
        None => Ok(Some(given)),
    }
}

/// The types pass over a key that they don't know, and a misspelt runtime class must not go unseen.
fn first_dropped(given: &Value, kept: &Value) -> Option<String> {
    let below = |step: String, given: &Value, kept: &Value| match kept {
        Value::Null if !given.is_null() => Some(step),
        _ => first_dropped(given, kept).map(|rest| format!("{step}.{rest}")),
    };
    match given {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| below(key.clone(), value, &kept[key])),
        Value::Array(items) => items.iter().enumerate().find_map(|(at, item)| below(at.to_string(), item, &kept[at])),
        _ => None,
    }
}

/// It merges as `kubectl patch` does, so a container is found by its name. Tolerations are added to the service's.
pub(super) fn apply(patch: &Value, template: &mut PodTemplateSpec) {
    // It was checked when it was read.
    let Ok(mut patch) = PodTemplateSpec::deserialize(patch) else { return };
    let tolerations = patch.spec.as_mut().and_then(|spec| spec.tolerations.take());
    template.merge_from(patch);
    if let (Some(spec), Some(tolerations)) = (&mut template.spec, tolerations) {
        spec.tolerations.get_or_insert_default().extend(tolerations);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_and_an_empty_file_is_none() {
        let refusal = |text| read(text).unwrap_err();
        assert!(refusal("runtimeClassName: a").starts_with("runtimeClassName is no field"));
        assert!(refusal("spec: {containers: [{name: main, imgae: a}]}").starts_with("spec.containers.0.imgae is"));
        assert!(refusal("spec: {priority: high}").starts_with("spec.priority"));
        assert!(refusal("metadata: {labels: {towline/pool: a}}").contains("towline/pool"));
        assert_eq!(read("# nothing yet\n"), Ok(None));
    }
}

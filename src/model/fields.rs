//! The fields in which two of Kubernetes' objects differ.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{masking, report::ChangedValue, text};

/// These lead to most fields, and so say nothing about any.
const ON_THE_WAY: [&str; 2] = ["spec", "template"];

/// `subject` begins each field's name.
pub fn differing(subject: &str, released: &Value, other: &Value) -> Vec<ChangedValue> {
    let [mut before, mut after] = [BTreeMap::new(), BTreeMap::new()];
    flatten(released, &mut Vec::new(), &mut before);
    flatten(other, &mut Vec::new(), &mut after);
    let fields = BTreeSet::from_iter(before.keys().chain(after.keys()).filter(|it| before.get(*it) != after.get(*it)));
    let change = |field: &String| ChangedValue {
        field: format!("{subject}: {field}"),
        released: before.get(field).map(|value| text::clip(value, 200)),
        other: after.get(field).map(|value| text::clip(&without_credentials(field, value), 200)),
    };
    fields.into_iter().map(change).collect()
}

/// Nobody has said of a variable that was set by hand whether it is a secret.
fn without_credentials(field: &str, value: &str) -> String {
    match field.strip_suffix(".value").and_then(|field| field.rsplit_once("env.")) {
        Some((_, name)) => masking::mask(value, &[format!("{name}={value}").into()]),
        None => value.to_owned(),
    }
}

fn flatten(value: &Value, path: &mut Vec<String>, leaves: &mut BTreeMap<String, String>) {
    let parts = match value {
        Value::Object(fields) => Vec::from_iter(fields.iter().map(|(name, part)| (name.clone(), part))),
        // An item goes by its name where it has one, so that one more item doesn't move all that follow.
        Value::Array(items) if items.iter().all(Value::is_object) => {
            let label = |(at, item): (usize, &Value)| item["name"].as_str().map_or(at.to_string(), str::to_owned);
            items.iter().enumerate().map(label).zip(items).collect()
        }
        leaf => {
            let steps = Vec::from_iter(path.iter().map(String::as_str).filter(|step| !ON_THE_WAY.contains(step)));
            leaves.insert(steps.join("."), leaf.as_str().map_or_else(|| leaf.to_string(), str::to_owned));
            return;
        }
    };
    for (step, part) in parts {
        if step != "name" || part.as_str() != path.last().map(String::as_str) {
            path.push(step);
            flatten(part, path, leaves);
            path.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_item_that_is_added_leaves_the_others_equal() {
        let object = |replicas, env| json!({"spec": {"replicas": replicas, "args": ["a"], "env": env}});
        let (a, b) = (json!({"name": "A", "value": "a"}), json!({"name": "B", "value": "b"}));
        let found = differing("web", &object(1, json!([b])), &object(2, json!([a, b])));
        let expected = json!([{"field": "web: env.A.value", "released": null, "other": "a"},
                              {"field": "web: replicas", "released": "1", "other": "2"}]);
        assert_eq!(json!(found), expected);
    }

    #[test]
    fn a_credential_that_was_set_by_hand_is_masked() {
        let env =
            json!([{"name": "API_PASSWORD", "value": "swordfish"}, {"name": "URL", "value": "pg://a:hunter2@db"}]);
        let found = differing("web", &json!({}), &json!({"env": env}));
        assert_eq!(Vec::from_iter(found.into_iter().flat_map(|it| it.other)), ["[secret]", "pg://a:[secret]@db"]);
    }
}

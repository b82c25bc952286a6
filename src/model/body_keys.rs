//! The keys of a task's message that are no field of its body: `dry_run`, and those that the task ignores.

use std::collections::BTreeSet;

use serde_json::Value;

use super::task::{Task, TaskType};

/// A stored body has this key only if the task is a dry run.
pub const DRY_RUN: &str = "dry_run";
/// Stands before the keys of a group's members.
const MEMBER: &str = "services[].";
const IN_ANY_BODY: [&str; 3] = ["event_id", "eventID", DRY_RUN];
const AROUND_BODY: [&str; 6] = ["id", "task_id", "type", "task_type", "user", DRY_RUN];

fn members(body: &Value) -> impl Iterator<Item = &Value> {
    body["services"].as_array().into_iter().flatten()
}

/// One member that asks for it makes the whole group a dry run, because the others may depend on that member.
pub fn is_dry_run(body: &Value) -> Result<bool, String> {
    let mut is_dry_run = false;
    for object in [body].into_iter().chain(members(body)) {
        match &object[DRY_RUN] {
            Value::Bool(value) => is_dry_run |= value,
            value if asks_for_nothing(value) => {}
            _ => return Err(format!("{DRY_RUN}: expected true or false")),
        }
    }
    Ok(is_dry_run)
}

/// Publishers send such values for the fields that they didn't set.
fn asks_for_nothing(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(true) | Value::Number(_) => false,
    }
}

fn keys_with_values(object: &Value) -> impl Iterator<Item = &str> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(_, value)| !asks_for_nothing(value)).map(|(key, _)| key.as_str())
}

/// The keys of a body that ask for something, and those of its members.
pub fn given(body: &Value) -> BTreeSet<String> {
    let own = keys_with_values(body).filter(|key| !IN_ANY_BODY.contains(key));
    let of_members = BTreeSet::from_iter(members(body).flat_map(keys_with_values).filter(|key| *key != DRY_RUN));
    own.map(String::from).chain(of_members.into_iter().map(|key| format!("{MEMBER}{key}"))).collect()
}

/// Those of the [`given`] keys that have no effect on the task.
pub fn ignored(mut given_keys: BTreeSet<String>, task: &Task) -> BTreeSet<String> {
    let read = given(&task.body());
    let unused = read_without_effect(task.kind());
    given_keys.retain(|key| !read.contains(key) || unused.contains(&key.trim_start_matches(MEMBER)));
    given_keys
}

/// Several task types share one type of body, and don't all use the whole of it.
fn read_without_effect(kind: TaskType) -> &'static [&'static str] {
    match kind {
        TaskType::RollingUpgrade | TaskType::GroupUpgrade => &["current"],
        TaskType::Stop | TaskType::GroupStop | TaskType::GroupConverge => {
            &["current", "configs", "if_version", "deploy_version"]
        }
        _ => &[],
    }
}

pub fn ignored_around_body(message: &Value) -> impl Iterator<Item = String> {
    keys_with_values(message).filter(|key| !AROUND_BODY.contains(key)).map(String::from)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::message::Message;

    fn read(kind: &str, body: serde_json::Value) -> Message {
        Message::from_json(json!({"type": kind, "body": body}), None)
    }

    fn ignored(message: Message) -> Vec<String> {
        message.envelope.ignored_keys.into_iter().collect()
    }

    #[test]
    fn a_key_that_asks_for_something_and_has_no_effect_is_named() {
        let body = json!({"service_id": "web", "event_id": "e", "if_versoin": "2", "current": true, "limit": null,
                          "strategy": [], "configs": {"hostname": "a"}});
        assert_eq!(ignored(read("rolling_upgrade", body.clone())), ["current", "if_versoin"]);
        assert_eq!(ignored(read("restart", body.clone())), ["if_versoin"]);
        assert_eq!(ignored(read("stop", body)), ["configs", "current", "if_versoin"]);

        let group = json!({"services": [{"service_id": "a", "replicas": 2}, {"service_id": "b", "if_version": "1"}]});
        assert_eq!(ignored(read("group_start", group)), ["services[].replicas"]);
        let misplaced = json!({"type": "start", "if_version": "2", "body": {"service_id": "web"}});
        assert_eq!(ignored(Message::from_json(misplaced, None)), ["if_version"]);
    }

    #[test]
    fn a_dry_run_is_recognised_wherever_it_is_asked_for_and_never_taken_for_the_real_task() {
        let dry = read("service_gc", json!({"service_id": "web", "dry_run": true}));
        let real = read("service_gc", json!({"service_id": "web", "dry_run": false}));
        assert!(dry.envelope.is_dry_run && !real.envelope.is_dry_run && dry.notes().is_empty());
        assert_ne!(dry.digest(), real.digest());
        assert_eq!(real.digest(), read("service_gc", json!({"service_id": "web"})).digest());

        assert!(read("group_stop", json!({"services": [{"service_id": "a", "dry_run": true}]})).envelope.is_dry_run);
        let beside_body = json!({"type": "stop", "dry_run": true, "body": {"service_id": "web"}});
        assert!(Message::from_json(beside_body, None).envelope.is_dry_run);
        for unclear in [json!("true"), json!(1), json!("All")] {
            let task = read("stop", json!({"service_id": "web", "dry_run": unclear})).task;
            assert_eq!(task, Err("dry_run: expected true or false".into()));
        }
        assert!(read("cancel", json!({"task_id": "a", "dry_run": true})).task.is_err());
    }
}

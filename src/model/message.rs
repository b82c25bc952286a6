//! Turns the bytes of a message into a task, or says why they can't be one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, value::RawValue};

use super::{
    body_keys, digest,
    name::Id,
    task::{Task, TaskType},
    text,
};

pub const MAX_BYTES: usize = 1024 * 1024;
/// The length of an AMQP `message_id`.
const MAX_ID_BYTES: usize = 255;
const MAX_ECHO_BYTES: usize = 1024;

/// What is known of a message besides its task. A bad message has as much as could be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Envelope {
    pub id: Option<String>,
    pub kind: Option<TaskType>,
    pub service_id: Option<Id>,
    pub event_id: Option<String>,
    pub user: Option<String>,
    /// The task is to write nothing, and to say what it would change.
    pub is_dry_run: bool,
    /// The keys that mean nothing to the task.
    pub ignored_keys: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub envelope: Envelope,
    pub task: Result<Task, String>,
}

impl Message {
    pub fn decode(bytes: &[u8], message_id: Option<&str>) -> Self {
        let message_id = message_id.filter(|id| !id.is_empty());
        let message = match parse(bytes) {
            Ok(json) => Self::from_json(json, message_id),
            Err(reason) => {
                let id = message_id.and_then(|id| check_id(id).ok());
                Self { envelope: Envelope { id, ..Envelope::default() }, task: Err(reason) }
            }
        };
        message.limited(bytes.len())
    }

    pub fn from_json(json: Value, message_id: Option<&str>) -> Self {
        let mut envelope = Envelope::default();
        let task = read(json, message_id, &mut envelope).map_err(|reason| text::inert(&text::clip(&reason, 500)));
        Self { envelope, task }
    }

    /// Refuses a message that had too many bytes.
    pub fn limited(mut self, bytes: usize) -> Self {
        if bytes > MAX_BYTES {
            self.task = Err(format!("the message has {bytes} bytes, and the limit is 1 MiB"));
        }
        self
    }

    /// Equal for two messages that ask for the same thing, however they spell it. A password is
    /// left out, because the digest outlives it and would let guesses be tested.
    pub fn digest(&self) -> String {
        let task = self.task.as_ref().map(|task| (task.kind().to_string(), task.body_and_password().0));
        let content = (task, &self.envelope.event_id);
        // The digests of other tasks are stored, and must stay as they are.
        if self.envelope.is_dry_run {
            return digest::of_json(&(content, body_keys::DRY_RUN), 32);
        }
        digest::of_json(&content, 32)
    }

    /// What a task has in its notes from the start.
    pub fn notes(&self) -> Vec<String> {
        let keys = &self.envelope.ignored_keys;
        if keys.is_empty() {
            return Vec::new();
        }
        let shown = keys.iter().map(|key| text::inert(&text::clip(key, 80)));
        vec![format!("ignored, because this task has no use for them: {}", text::list(shown))]
    }
}

fn parse(bytes: &[u8]) -> Result<Value, String> {
    // A message a little too large is still read, for its id. A huge one isn't worth the memory.
    if bytes.len() > 4 * MAX_BYTES {
        // The reason is left empty, because `limited` replaces it.
        return Err(String::new());
    }
    let text = std::str::from_utf8(bytes).map_err(|error| format!("the message is not UTF-8: {error}"))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let json = if bytes.len() > MAX_BYTES { skim(text, 2) } else { serde_json::from_str(text) };
    json.map_err(|error| format!("the message is not JSON: {error}"))
}

/// Only the strings of a message, and with two levels also those of its body. A whole tree can
/// take a hundred times the memory of its text.
fn skim(text: &str, levels: usize) -> serde_json::Result<Value> {
    let mut kept = Map::new();
    for (key, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
        if value.get().starts_with('"') {
            kept.insert(key, serde_json::from_str(value.get())?);
        } else if levels > 1 && matches!(&*key, "body" | "task_body") && value.get().starts_with('{') {
            kept.insert(key, skim(value.get(), levels - 1)?);
        }
    }
    Ok(Value::Object(kept))
}

fn read(json: Value, message_id: Option<&str>, envelope: &mut Envelope) -> Result<Task, String> {
    let has_nul = has_nul(&json);
    let Value::Object(mut fields) = json else {
        envelope.id = message_id.map(check_id).transpose()?;
        return Err("the message is not a JSON object".into());
    };
    let id = text_field(&fields, ["id", "task_id"])?;
    envelope.id = id.or(message_id).map(check_id).transpose()?;

    let kind = text_field(&fields, ["type", "task_type"]).and_then(task_type);
    envelope.kind = kind.as_ref().ok().copied();
    let body = ["body", "task_body"].into_iter().filter_map(|key| fields.remove(key)).find(|body| !body.is_null());
    if let Some(Value::Object(body)) = &body {
        envelope.service_id = body.get("service_id").and_then(Value::as_str).and_then(|id| id.parse().ok());
        let event_id = text_field(body, ["event_id", "eventID"]).map_err(|error| format!("body.{error}"))?;
        envelope.event_id = event_id.map(str::to_owned);
    }
    envelope.user = text_field(&fields, ["user"])?.map(str::to_owned);
    if has_nul {
        return Err("a string holds a NUL character".into());
    }
    let kind = kind?;
    let body = body.ok_or("missing field `body`")?;
    let around_body = Value::Object(fields);
    envelope.is_dry_run = body_keys::is_dry_run(&body)? | body_keys::is_dry_run(&around_body)?;
    if envelope.is_dry_run && kind == TaskType::Cancel {
        return Err("dry_run: a cancel has no dry run".into());
    }
    let given = body_keys::given(&body);
    let task = Task::from_body(kind, body)?;
    envelope.ignored_keys = body_keys::ignored(given, &task);
    envelope.ignored_keys.extend(body_keys::ignored_around_body(&around_body));
    Ok(task)
}

/// The first of a field's spellings that has a value.
fn text_field<'a, const N: usize>(
    fields: &'a Map<String, Value>,
    spellings: [&str; N],
) -> Result<Option<&'a str>, String> {
    for key in spellings {
        match fields.get(key) {
            None | Some(Value::Null) => {}
            Some(Value::String(text)) if text.is_empty() => {}
            Some(Value::String(text)) if text.contains('\0') => return Err(format!("{key}: it holds a NUL character")),
            Some(Value::String(text)) if text.len() > MAX_ECHO_BYTES => {
                return Err(format!("{key}: it is longer than {MAX_ECHO_BYTES} bytes"));
            }
            Some(Value::String(text)) => return Ok(Some(text)),
            Some(_) => return Err(format!("{key}: expected a string")),
        }
    }
    Ok(None)
}

fn check_id(id: &str) -> Result<String, String> {
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(format!("id: use at most {MAX_ID_BYTES} bytes, and no control characters"));
    }
    Ok(id.to_owned())
}

fn task_type(name: Option<&str>) -> Result<TaskType, String> {
    let name = name.ok_or("missing field `type`")?;
    name.parse().map_err(|_| {
        let hint = text::nearest(name, TaskType::NAMES).map(|known| format!("; did you mean {known:?}?"));
        format!("unknown type {:?}{}", text::clip(name, 80), hint.unwrap_or_default())
    })
}

fn has_nul(json: &Value) -> bool {
    match json {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(has_nul),
        Value::Object(fields) => fields.iter().any(|(key, value)| key.contains('\0') || has_nul(value)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn decode(text: &str) -> Message {
        Message::decode(text.as_bytes(), None)
    }

    #[test]
    fn spellings_of_one_task_are_equal() {
        let plain = decode(r#"{"id":"1","type":"start","body":{"service_id":"web","event_id":"e"}}"#);
        let other = decode(
            "\u{feff}{\"task_id\":\"1\",\"task_type\":\"start\",\"arch\":3,\"task_body\":
             {\"eventID\":\"e\",\"tenant_id\":\"\",\"configs\":null,\"service_id\":\"web\",\"strategy\":[1]}}",
        );
        assert!(plain.task.is_ok());
        assert_eq!(other.notes(), ["ignored, because this task has no use for them: arch, strategy"]);
        assert_eq!((&plain.envelope.id, &plain.task), (&other.envelope.id, &other.task));
        assert_eq!(plain.digest(), other.digest());
    }

    #[test]
    fn the_id_falls_back_to_the_message_id() {
        let id = |json: Value| Message::decode(json.to_string().as_bytes(), Some("m")).envelope.id;
        assert_eq!(id(json!({"id": "own"})).as_deref(), Some("own"));
        assert_eq!(id(json!({"task_id": ""})).as_deref(), Some("m"));
        assert_eq!(Message::decode(b"\xff", Some("m")).envelope.id.as_deref(), Some("m"));
    }

    #[test]
    fn each_fault_is_named() {
        let faults = [
            ("[]", "not a JSON object"),
            (&"[".repeat(10_000), "recursion limit"),
            (r#"{"type":"strat","body":{}}"#, r#"did you mean "start"?"#),
            (r#"{"type":"start"}"#, "missing field `body`"),
            (r#"{"type":"start","body":["web"]}"#, "body: expected an object"),
            (r#"{"type":"start","body":{}}"#, "missing field `service_id`"),
            (r#"{"type":"start","body":{"service_id":7}}"#, "body.service_id: invalid type"),
            (r#"{"type":"start","body":{"service_id":"a","x":"\u0000"}}"#, "NUL"),
            (r#"{"id":7,"type":"start"}"#, "id: expected a string"),
            (r#"{"type":"apply_rule","body":{}}"#, "`service_id` or `certificate_id`"),
            (r#"{"type":"group_stop","body":{"services":null}}"#, "`services` or `tenant_id`"),
        ];
        for (text, reason) in faults {
            let error = decode(text).task.unwrap_err();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn a_message_that_is_too_large_keeps_its_envelope() {
        let body = json!({"service_id": "web", "event_id": "e", "padding": vec![json!({"a": 0}); MAX_BYTES / 4]});
        let Message { envelope, task } = decode(&json!({"id": "1", "type": "start", "body": body}).to_string());
        assert!(task.unwrap_err().ends_with("the limit is 1 MiB"));
        let known = [envelope.id.as_deref(), envelope.service_id.as_deref(), envelope.event_id.as_deref()];
        assert_eq!((known, envelope.kind), ([Some("1"), Some("web"), Some("e")], Some(TaskType::Start)));
    }

    #[test]
    fn a_mistyped_password_is_not_quoted() {
        let message = decode(r#"{"type":"apply_registry_auth_secret","body":{"tenant_id":"t","password":987654}}"#);
        assert_eq!(message.task.unwrap_err(), "body.password: expected a string");
    }

    #[test]
    fn rainbond_bodies_are_accepted() {
        let bodies = [
            (
                "restart",
                json!({"tenant_id":"7c1e","service_id":"a94f","deploy_version":"2019","event_id":"e","configs":null}),
            ),
            ("horizontal_scaling", json!({"service_id":"a94f","replicas":3,"username":"mia"})),
            (
                "vertical_scaling",
                json!({"service_id":"a94f","container_cpu":500,"container_memory":null,"container_gpu":null}),
            ),
            (
                "apply_rule",
                json!({"action":"port-open","is_inner":true,"port":3306,"limit":{"domain":"a"},"service_id":"b7d2"}),
            ),
            (
                "service_gc",
                json!({"event_ids":["e001"],"service_alias":"gr5a94f1","service_id":"a94f","tenant_id":"7c1e"}),
            ),
            ("apply_registry_auth_secret", json!({"action":"delete","secret_id":"f2aa","tenant_id":"7c1e"})),
            (
                "group_start",
                json!({"services":[{"service_id":"a94f","configs":null}],"dependences":[],"strategy":null}),
            ),
        ];
        for (kind, body) in bodies {
            let task = Message::from_json(json!({"type": kind, "body": body}), None).task.unwrap();
            assert_eq!(task.kind().to_string(), kind);
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let key = prop::sample::select(vec![
            "service_id",
            "tenant_id",
            "services",
            "configs",
            "replicas",
            "event_id",
            "release",
            "\0",
        ]);
        let leaf =
            prop_oneof![Just(Value::Null), any::<i32>().prop_map(Value::from), "[a-c\0]{0,2}".prop_map(Value::from)];
        leaf.prop_recursive(3, 16, 3, move |inner| {
            prop_oneof![
                1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                4 => prop::collection::vec((key.clone(), inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(3000))]
        #[test]
        fn whatever_comes_out_can_be_stored_and_read_again(
            kind in prop::sample::select(TaskType::NAMES),
            body in any_json(),
        ) {
            let message = decode(&json!({"type": kind, "body": body}).to_string());
            prop_assert!(!message.envelope.event_id.unwrap_or_default().contains('\0'));
            match message.task {
                Ok(task) => {
                    prop_assert!(!has_nul(&task.body()));
                    prop_assert_eq!(Task::from_body(task.kind(), task.body()), Ok(task));
                }
                Err(reason) => prop_assert!(!reason.is_empty() && !reason.contains('\0')),
            }
        }

        #[test]
        fn random_bytes_are_refused_with_a_reason(bytes in prop::collection::vec(any::<u8>(), 0..64)) {
            prop_assert!(!Message::decode(&bytes, None).task.unwrap_err().is_empty());
        }
    }
}

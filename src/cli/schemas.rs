//! Machine-readable descriptions of the interfaces, generated from the types.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::{
    http::openapi,
    model::{
        event::{RunEvent, StatusEvent, TaskEvent},
        file::Contents,
        json::merged,
        task::Task,
    },
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Schema {
    Task,
    Event,
    StatusEvent,
    RunEvent,
    Definition,
    Asyncapi,
    Openapi,
}

impl Schema {
    pub fn document(self) -> Value {
        match self {
            Self::Task => task(),
            Self::Event => of::<TaskEvent>(SchemaSettings::draft07().for_serialize()),
            Self::StatusEvent => of::<StatusEvent>(SchemaSettings::draft07().for_serialize()),
            Self::RunEvent => of::<RunEvent>(SchemaSettings::draft07().for_serialize()),
            Self::Definition => of::<Contents>(SchemaSettings::draft07()),
            Self::Asyncapi => asyncapi(),
            Self::Openapi => openapi::document(),
        }
    }
}

fn of<T: JsonSchema>(settings: SchemaSettings) -> Value {
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn task() -> Value {
    let text = |description: &str| json!({"type": ["string", "null"], "description": description});
    let envelope = json!({
        "title": "Towline task",
        "description": "task_id, task_type and task_body are accepted too, as other spellings of id, type and body.",
        "type": "object",
        "properties": {
            "id": text("By default the AMQP message_id. The same id again is the same task."),
            "user": text("Only recorded."),
            "body": {"type": "object", "properties": {"event_id": text("Only echoed, in the task's events.")}},
        },
    });
    merged(of::<Task>(SchemaSettings::draft07()), envelope)
}

fn asyncapi() -> Value {
    let pool = json!({"pool": {"description": "TOWLINE_POOL", "default": "towline"}});
    let queue =
        |name: &str| json!({"amqp": {"is": "queue", "queue": {"name": format!("{{pool}}.{name}"), "durable": true}}});
    let exchange =
        json!({"amqp": {"is": "routingKey", "exchange": {"name": "{pool}.events", "type": "topic", "durable": true}}});
    let header = |name: &str, description: &str| {
        let property = json!({"type": "string", "description": description});
        json!({"type": "object", "properties": {name: property}})
    };
    let trace = header("traceparent", "W3C trace context, carried from a task to its events.");
    let message = |file: &str| json!({"payload": {"$ref": format!("./{file}.json")}, "headers": trace});
    let operation = |action: &str, channel: &str, summary: &str| {
        let channel = json!({"$ref": format!("#/channels/{channel}")});
        json!({"action": action, "channel": channel, "summary": summary})
    };
    let reply_address = json!({
        "location": "$message.header#/reply_to",
        "description": "The AMQP property. The outcome goes there too, with the task's correlation_id.",
    });
    let take_task = merged(
        operation("receive", "tasks", "Publish through the default exchange, persistent, with confirms and mandatory."),
        json!({"reply": {"address": reply_address}}),
    );
    json!({
        "asyncapi": "3.0.0",
        "info": {
            "title": "Towline",
            "version": "1",
            "description": "A pool of workers that carries out service tasks on Kubernetes.",
        },
        "defaultContentType": "application/json",
        "channels": {
            "tasks": {
                "address": "{pool}.tasks",
                "parameters": pool,
                "bindings": queue("tasks"),
                "messages": {"task": message("task")},
            },
            "taskEvents": {
                "address": "{state}.{type}.{service}",
                "parameters": {"state": {}, "type": {}, "service": {"description": "`-` for a task without one."}},
                "bindings": exchange,
                "messages": {"event": message("event")},
            },
            "statusEvents": {
                "address": "status.{status}.{service}",
                "parameters": {"status": {}, "service": {}},
                "bindings": exchange,
                "messages": {"event": {"payload": {"$ref": "./status-event.json"}}},
            },
            "runEvents": {
                "address": "scheduled_run.{state}.{service}",
                "parameters": {"state": {}, "service": {}},
                "bindings": exchange,
                "messages": {"event": {"payload": {"$ref": "./run-event.json"}}},
            },
            "dead": {
                "address": "{pool}.dead",
                "parameters": pool,
                "bindings": queue("dead"),
                "messages": {
                    "letter": {"headers": header(crate::broker::dead::REASON, "Why the message could not be a task.")},
                },
            },
        },
        "operations": {
            "takeTask": take_task,
            "reportTask":
                operation("send", "taskEvents", "Progress and outcomes. An outcome is delivered at least once."),
            "reportStatus":
                operation("send", "statusEvents", "A service's status or drift has changed, with or without a task."),
            "reportRun": operation("send", "runEvents", "A scheduled run has ended."),
            "bury": operation("send", "dead", "A message that can't be a task, whole."),
        },
    })
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    /// With `INSTA_UPDATE=always`, as for snapshots, it renews them.
    #[test]
    fn the_committed_copies_are_current() {
        for schema in Schema::value_variants() {
            let name = schema.to_possible_value().unwrap().get_name().to_owned();
            let path = format!("{}/docs/schemas/{name}.json", env!("CARGO_MANIFEST_DIR"));
            let text = format!("{:#}\n", schema.document());
            if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
                std::fs::write(&path, &text).unwrap();
            }
            assert!(std::fs::read_to_string(&path).unwrap() == text, "{path} is out of date");
        }
    }
}

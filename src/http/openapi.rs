//! The API's OpenAPI description, generated from the types that it returns.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings, schema_for};
use serde_json::{Value, json};

use super::params::{ClusterParams, LetterParams, LogParams, RunParams, ServiceParams, TaskParams, TenantParams};
use crate::{
    logs::Entry,
    model::json::items,
    model::report::{
        ClusterSummary, DeadLetter, Overview, RunSummary, ServiceDetail, ServiceSummary, TaskDetail, TaskSummary,
        TenantSummary, Worker,
    },
};

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().for_serialize().with(|it| it.definitions_path = "/components/schemas".into());
    let types = &mut settings.into_generator();
    let id = || json!([in_path("id")]);
    let mut logs = get::<Entry>(types, "What a service's pods print, masked, as JSON Lines", of_one::<LogParams>());
    let content = &mut logs["get"]["responses"]["200"]["content"];
    *content = json!({"application/jsonl": content["application/json"]});
    let paths = json!({
        "/overview":
            get::<Overview>(types, "The backlog, services by status, and an hour's rates", query::<ClusterParams>()),
        "/services": get::<Vec<ServiceSummary>>(types, "A page of services, by id", query::<ServiceParams>()),
        "/services/{id}": get::<ServiceDetail>(types, "A service's pods, routes, releases and dependencies", id()),
        "/services/{id}/logs": logs,
        "/services/{id}/runs":
            get::<Vec<RunSummary>>(types, "A page of a service's runs, newest first", of_one::<RunParams>()),
        "/tasks": get::<Vec<TaskSummary>>(types, "A page of tasks, newest first", query::<TaskParams>()),
        "/tasks/{id}": get::<TaskDetail>(types, "A task's timeline, its members, and what it waits for", id()),
        "/tenants": get::<Vec<TenantSummary>>(types, "A page of tenants, by id", query::<TenantParams>()),
        "/clusters": get::<Vec<ClusterSummary>>(types, "The pool's clusters", json!([])),
        "/workers": get::<Vec<Worker>>(types, "The live workers", query::<ClusterParams>()),
        "/dead-letters":
            get::<Vec<DeadLetter>>(types, "Up to 1000 dead letters, newest first", query::<LetterParams>()),
    });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Towline",
            "version": "1",
            "description": "Read-only. It needs the token if the worker has one.",
        },
        "servers": [{"url": "/api/v1"}],
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {
            "schemas": types.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn get<T: JsonSchema>(types: &mut SchemaGenerator, summary: &str, parameters: Value) -> Value {
    let responses = json!({
        "200": {"description": "OK", "content": {"application/json": {"schema": types.subschema_for::<T>()}}},
        "default": {"description": "A JSON object, whose `error` says what is wrong."},
    });
    json!({"get": {"summary": summary, "parameters": parameters, "responses": responses}})
}

fn in_path(name: &str) -> Value {
    json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})
}

/// The parameters of a path that has an id.
fn of_one<T: JsonSchema>() -> Value {
    [in_path("id")].into_iter().chain(items(&query::<T>()).cloned()).collect()
}

fn query<T: JsonSchema>() -> Value {
    let schema = schema_for!(T).to_value();
    let fields = schema["properties"].as_object().into_iter().flatten();
    let parameter = |(name, field): (&String, &Value)| {
        json!({
            "name": name,
            "in": "query",
            "description": field["description"].as_str().unwrap_or_default(),
            // Each is optional, so its list of types has its own first, and then null.
            "schema": {"type": field["type"][0]},
        })
    };
    fields.map(parameter).collect()
}

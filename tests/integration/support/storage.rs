//! A server that follows bcs-storage's protocol, traps included.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Path, Query, State},
    http::Method,
    routing::any,
};
use jiff::{SignedDuration, Timestamp};

use super::*;

#[derive(Default)]
pub struct Contents {
    /// By flavour, kind, namespace and name: the data, and when it was last put.
    pub records: BTreeMap<[String; 4], (Value, Timestamp)>,
    pub puts: usize,
    pub batch_deletes: usize,
    /// Every request fails, with status 200.
    pub failing: bool,
    pub failures: usize,
    /// How far this server's clock is ahead.
    pub skew: SignedDuration,
}

#[derive(Clone)]
pub struct Storage {
    pub port: u16,
    pub contents: Arc<Mutex<Contents>>,
}

impl Storage {
    pub async fn new() -> Self {
        let contents = Arc::<Mutex<Contents>>::default();
        let router =
            Router::new().route("/bcsstorage/v1/{flavour}/dynamic/{*route}", any(handle)).with_state(contents.clone());
        Self { port: serve("127.0.0.1", router).await, contents }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn with<T>(&self, look: impl FnOnce(&mut Contents) -> T) -> T {
        look(&mut self.contents.lock().unwrap())
    }

    /// The data of one flavour's records, by `kind/namespace/name`.
    pub fn data(&self, flavour: &str) -> BTreeMap<String, Value> {
        self.with(|it| {
            it.records
                .iter()
                .filter(|(key, _)| key[0] == flavour)
                .map(|(key, (data, _))| (key[1..].join("/"), data.clone()))
                .collect()
        })
    }
}

type Route = Path<(String, String)>;

async fn handle(
    State(contents): State<Arc<Mutex<Contents>>>,
    method: Method,
    Path((flavour, route)): Route,
    Query(query): Query<BTreeMap<String, String>>,
    body: String,
) -> impl axum::response::IntoResponse {
    let contents = &mut *contents.lock().unwrap();
    let now = Timestamp::now() + contents.skew;
    let (kind, namespace, name) = match route.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
        ["namespace_resources", "clusters", _, "namespaces", namespace, kind, ref name @ ..] => {
            (kind, namespace, name.first().copied())
        }
        ["cluster_resources" | "all_resources", "clusters", _, kind, ref name @ ..] => {
            (kind, "", name.first().copied())
        }
        _ => panic!("no such route: {route}"),
    };
    let key = name.map(|name| [&flavour, kind, namespace, name].map(str::to_owned));
    let record = |([_, kind, namespace, name], (data, time)): (&[String; 4], &(Value, Timestamp))| {
        json!({
            "resourceType": kind,
            "namespace": namespace,
            "resourceName": name,
            "data": data,
            "updateTime": time,
        })
    };
    contents.failures += usize::from(contents.failing);
    let (code, data) = match (method, key) {
        _ if contents.failing => (1_405_082, json!({})),
        (Method::PUT, Some(key)) => {
            contents.puts += 1;
            contents.records.insert(key, (serde_json::from_str::<Value>(&body).unwrap()["data"].take(), now));
            (0, json!({}))
        }
        // As old servers answer for a record that is missing.
        (Method::DELETE, Some(key)) => (contents.records.remove(&key).map_or(1_405_084, |_| 0), json!({})),
        (Method::DELETE, None) => {
            contents.batch_deletes += 1;
            contents.records.retain(|key, _| key[1] != kind);
            (0, json!({}))
        }
        (_, Some(key)) => {
            contents.records.get_key_value(&key).map_or((1_405_087, json!({})), |found| (0, record(found)))
        }
        (_, None) => {
            let number = |name: &str, default| query.get(name).map_or(default, |it| it.parse().unwrap());
            (
                0,
                contents
                    .records
                    .iter()
                    .filter(|(key, _)| key[1] == kind)
                    .skip(number("offset", 0))
                    .take(number("limit", 3000))
                    .map(record)
                    .collect(),
            )
        }
    };
    let date = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&now).unwrap();
    ([("date", date)], json!({"result": code == 0, "code": code, "message": "", "data": data}).to_string())
}

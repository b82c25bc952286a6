//! The sink bcs-storage, over HTTP.
//!
//! Records are only ever deleted one by one. The server's batch delete takes its cut-off from the
//! client's clock, and wipes everything when it can't read its bound.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use http::{Method, header};
use jiff::Timestamp;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{
    cache::{Record, RecordKey, Stored},
    sink::Sink,
    zookeeper,
};
use crate::{
    model::{secret::Secret, text},
    net::renewable::Renewable,
};

const DEADLINE: Duration = Duration::from_secs(5);
const PAGE: usize = 500;
const DELETE_FAILED: i64 = 1_405_084;
const DOES_NOT_EXIST: i64 = 1_405_087;

pub struct Storage {
    client: RwLock<reqwest::Client>,
    certificates: Renewable<Certificates>,
    servers: Vec<Url>,
    turn: AtomicUsize,
    cluster_id: String,
}

/// Both are PEM.
#[derive(Clone, PartialEq)]
pub struct Certificates {
    pub ca: Option<String>,
    /// A client certificate and its key.
    pub identity: Option<Secret>,
}

/// Every answer has status 200, failures too.
#[derive(Deserialize)]
struct Answer {
    result: bool,
    #[serde(default)]
    code: i64,
    #[serde(default)]
    message: String,
    #[serde(default)]
    data: Value,
    #[serde(skip)]
    server_time: Option<Timestamp>,
}

impl Answer {
    fn checked(self) -> Result<Self, String> {
        if self.result {
            Ok(self)
        } else {
            Err(format!("the server said {} ({})", text::inert(&text::clip(&self.message, 200)), self.code))
        }
    }
}

impl Storage {
    pub fn new(servers: Vec<Url>, cluster_id: &str, certificates: Renewable<Certificates>) -> anyhow::Result<Self> {
        let client = client(&servers, &certificates.current())?.into();
        Ok(Self { client, certificates, servers, turn: 0.into(), cluster_id: cluster_id.to_owned() })
    }

    /// Tries each server in turn, beginning with the one that answered last.
    async fn call(
        &self,
        method: Method,
        kind: &str,
        route: &[&str],
        query: Option<&str>,
        body: Option<String>,
    ) -> Result<Answer, String> {
        let first = self.turn.load(Relaxed);
        let mut failure = String::new();
        for at in (first..first + self.servers.len()).map(|at| at % self.servers.len()) {
            let mut url = url(&self.servers[at], kind, route)?;
            url.set_query(query);
            let mut request =
                self.client.read().request(method.clone(), url).header(header::ACCEPT, "application/json");
            if let Some(body) = &body {
                request = request.header(header::CONTENT_TYPE, "application/json").body(body.clone());
            }
            match answer(request).await {
                Ok(answer) => {
                    // After an answer that reports a failure, the next call begins with another server.
                    self.turn.store(if answer.result { at } else { at + 1 }, Relaxed);
                    return Ok(answer);
                }
                Err(error) => failure = text::causes(&error.without_url()),
            }
        }
        // The next call has the new ones, if they were rotated.
        if let Some(certificates) = self.certificates.renew() {
            match client(&self.servers, &certificates) {
                Ok(client) => *self.client.write() = client,
                Err(error) => tracing::warn!("the new TOWLINE_STORAGE_* files can't be used: {}", text::causes(&error)),
            }
        }
        Err(format!("no server of TOWLINE_STORAGE_URL answers: {failure}"))
    }

    async fn write_one(
        &self,
        RecordKey { kind, name: (namespace, name) }: &RecordKey,
        record: Option<&Record>,
    ) -> Result<(), String> {
        let route = match &**namespace {
            "" => vec!["cluster_resources", "clusters", &self.cluster_id, kind, name],
            namespace => vec!["namespace_resources", "clusters", &self.cluster_id, "namespaces", namespace, kind, name],
        };
        let answer = match record {
            Some(record) => {
                self.call(Method::PUT, kind, &route, None, Some(format!(r#"{{"data":{}}}"#, record.json))).await?
            }
            None => self.call(Method::DELETE, kind, &route, None, None).await?,
        };
        // Old servers give this code for a record that is already gone.
        if answer.code == DELETE_FAILED
            && self.call(Method::GET, kind, &route, None, None).await?.code == DOES_NOT_EXIST
        {
            return Ok(());
        }
        answer.checked().map(drop)
    }
}

fn client(servers: &[Url], Certificates { ca, identity }: &Certificates) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none());
    if ca.is_some() || servers.iter().all(|server| server.scheme() == "http") {
        let bundle = ca.as_deref().unwrap_or_default();
        builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(bundle.as_bytes())?);
    }
    if let Some(identity) = identity {
        builder = builder.identity(reqwest::Identity::from_pem(identity.expose().as_bytes())?);
    }
    builder.build()
}

async fn answer(request: reqwest::RequestBuilder) -> reqwest::Result<Answer> {
    let response = request.send().await?.error_for_status()?;
    let date = response.headers().get(header::DATE).and_then(|date| date.to_str().ok());
    let server_time = date.and_then(|date| jiff::fmt::rfc2822::parse(date).ok()).map(|date| date.timestamp());
    Ok(Answer { server_time, ..response.json().await? })
}

/// `None` for a record that no path could address.
fn read_listed(record: &Value, server_time: Option<Timestamp>) -> Option<Stored> {
    let namespace = record["namespace"].as_str().unwrap_or_default();
    let name = record["resourceName"].as_str()?;
    let is_addressable = is_safe(name) && (namespace.is_empty() || is_safe(namespace));
    if !is_addressable {
        return None;
    }
    let updated = record["updateTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let age = match (server_time, updated) {
        (Some(now), Some(updated)) => Duration::try_from(now.duration_since(updated)).unwrap_or_default(),
        _ => Duration::ZERO,
    };
    Some(Stored { name: (namespace.into(), name.into()), digest: Record::of(&record["data"]).digest, age })
}

/// The server splits the decoded path, so escaping can't protect a slash, and an empty last
/// segment would reach its batch route.
fn is_safe(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..") && !segment.contains(|c: char| c == '/' || c.is_control())
}

fn url(server: &Url, kind: &str, route: &[&str]) -> Result<Url, String> {
    if let Some(segment) = route.iter().find(|segment| !is_safe(segment)) {
        return Err(format!("{segment:?} can't be part of a storage path"));
    }
    let flavour = if kind == zookeeper::KIND { "mesos" } else { "k8s" };
    let mut url = server.clone();
    let mut path = url.path_segments_mut().map_err(|()| "the server's URL can't have a path")?;
    path.pop_if_empty().extend(["bcsstorage", "v1", flavour, "dynamic"]).extend(route);
    drop(path);
    Ok(url)
}

impl Sink for Storage {
    const NAME: &'static str = "bcs-storage";
    const BATCH: usize = 1;
    const PAUSE: Duration = Duration::ZERO;

    async fn write(&self, records: &[(&RecordKey, Option<Record>)]) -> Result<(), String> {
        for (key, record) in records {
            self.write_one(key, record.as_ref()).await?;
        }
        Ok(())
    }

    /// Ages are by the server's own clock.
    async fn list(&self, kind: &str) -> Result<Vec<Stored>, String> {
        let mut stored = Vec::new();
        for offset in (0..).step_by(PAGE) {
            let query = format!("field=namespace,resourceName,updateTime,data&limit={PAGE}&offset={offset}");
            let route = ["cluster_resources", "clusters", &self.cluster_id, kind];
            let answer = self.call(Method::GET, kind, &route, Some(&query), None).await?.checked()?;
            let page = answer.data.as_array().ok_or("the server's list is no list")?;
            stored.extend(page.iter().filter_map(|record| read_listed(record, answer.server_time)));
            if page.len() < PAGE {
                break;
            }
        }
        Ok(stored)
    }

    async fn kinds(&self) -> Vec<String> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_not_change_the_route() {
        let url = |name| url(&"http://storage/gate/".parse().unwrap(), "deployment", &["a", name]).map(String::from);
        assert_eq!(url("b?c#d%2F e").unwrap(), "http://storage/gate/bcsstorage/v1/mesos/dynamic/a/b%3Fc%23d%252F%20e");
        for refused in ["", ".", "..", "a/b", ".\t."] {
            assert!(url(refused).is_err(), "{refused:?}");
        }
    }
}

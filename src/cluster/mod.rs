//! Calls to the Kubernetes API. Every call has a deadline, and none is retried here.

mod connection;
mod error;
mod identity;
mod karpenter;
mod logs;
mod monitor;
mod proxy;
mod rights;
mod watch;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::{Method, Request, header};
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::{
    core::{
        GroupVersionKind,
        params::{DeleteParams, Preconditions},
    },
    error::DiscoveryError,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json, value::RawValue};

use self::connection::Connection;
pub use self::{
    error::Error,
    identity::Identity,
    logs::LogStart,
    monitor::Monitor,
    watch::{Change, Query},
};
use crate::{
    model::kind::{ApiType, Key},
    telemetry::metrics::METRICS,
};

/// The server gives up on a write before we do, so that a hung webhook is an error of that request,
/// and not an outage. It is longer than a webhook's default timeout. Field validation would parse
/// each object twice, and an apply refuses an unknown field without it. kube's request builder has
/// no timeout for a write, so these requests are built here.
const WRITE_OPTIONS: &str = "timeout=12s&fieldManager=towline&fieldValidation=Ignore";
/// The API server's fixed limit. It may hang up on a larger request, which would look like an outage.
const MAX_BODY_BYTES: usize = 3 * 1024 * 1024;
const CALL_DEADLINE: Duration = Duration::from_secs(15);
const PING_DEADLINE: Duration = Duration::from_secs(5);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Cluster {
    connection: Arc<Connection>,
    /// The namespace of this process, if it runs in a pod.
    pub home: Option<String>,
    karpenter: Arc<Mutex<Option<karpenter::Finding>>>,
}

impl Cluster {
    /// Reads the configuration. It doesn't contact the cluster.
    pub async fn new(kubeconfig: Option<&str>) -> anyhow::Result<Self> {
        let home = kube::Config::incluster().ok().map(|pod| pod.default_namespace);
        Ok(Self { connection: Arc::new(Connection::new(kubeconfig).await?), home, karpenter: Arc::default() })
    }

    /// Whether the API server can serve, which includes its reaching etcd. Credentials that it refuses are read again.
    pub async fn ping(&self) -> Result<()> {
        // A server that is to shut down fails that one check, to warn its load balancer, and serves on for a while.
        let answer = self.text(request(Method::GET, "/readyz?exclude=shutdown", None)?, PING_DEADLINE).await;
        if answer.as_ref().is_err_and(Error::is_unauthorized) {
            self.connection.renew_credentials();
        }
        answer.map(drop)
    }

    /// The 34 of Kubernetes 1.34.
    pub async fn minor_version(&self) -> Result<u32> {
        let version: Info = self.call(request(Method::GET, "/version", None)?).await?;
        // Managed clusters add a plus sign.
        Ok(serde_json::from_str(version.minor.trim_end_matches('+'))?)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.call(request(Method::GET, path, None)?).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Where the API serves a kind. `None` if it doesn't, as when a CRD is not installed.
    pub async fn discover(&self, kind: &GroupVersionKind) -> Result<Option<ApiType>> {
        let discover = async {
            match kube::discovery::pinned_kind(&self.connection.client(), kind).await {
                Ok((resource, _)) => Ok(Some(ApiType(resource))),
                Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => Ok(None),
                Err(error) => Err(error),
            }
        };
        match counted("GET".into(), CALL_DEADLINE, discover).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result,
        }
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        let path = format!("{collection}?{WRITE_OPTIONS}");
        self.call(request(Method::POST, &path, Some(("application/json", object)))?).await
    }

    /// Server-side apply. It takes fields from other managers, so the object must carry preconditions.
    pub async fn apply(&self, key: &Key, object: &Value, dry_run: bool) -> Result<Value> {
        self.apply_at(&key.path(), object, dry_run).await
    }

    /// The same for an object that is no service's.
    pub async fn apply_at(&self, path: &str, object: &Value, dry_run: bool) -> Result<Value> {
        let path = format!("{path}?{WRITE_OPTIONS}&force=true{}", if dry_run { "&dryRun=All" } else { "" });
        self.call(request(Method::PATCH, &path, Some(("application/apply-patch+yaml", object)))?).await
    }

    /// A merge patch. A `uid` or `resourceVersion` in it is a precondition.
    pub async fn patch(&self, key: &Key, patch: &Value) -> Result<Value> {
        let path = format!("{}?{WRITE_OPTIONS}", key.path());
        self.call(request(Method::PATCH, &path, Some(("application/merge-patch+json", patch)))?).await
    }

    /// The same for an object's status.
    pub async fn patch_status(&self, key: &Key, patch: &Value) -> Result<Value> {
        let path = format!("{}/status?{WRITE_OPTIONS}", key.path());
        self.call(request(Method::PATCH, &path, Some(("application/merge-patch+json", patch)))?).await
    }

    /// A strategic merge patch, which can take one item out of a list whatever the others are.
    pub async fn patch_strategically(&self, key: &Key, patch: &Value) -> Result<Value> {
        let path = format!("{}?{WRITE_OPTIONS}", key.path());
        self.call(request(Method::PATCH, &path, Some(("application/strategic-merge-patch+json", patch)))?).await
    }

    /// Deletes the object with that uid, if it is still there. With `foreground`, it stays visible
    /// until all that it owns is gone.
    pub async fn delete(&self, path: &str, uid: &str, foreground: bool) -> Result<()> {
        let policy = if foreground { DeleteParams::foreground() } else { DeleteParams::background() };
        let options = json!(policy.preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None }));
        match self.text(request(Method::DELETE, path, Some(("application/json", &options)))?, CALL_DEADLINE).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
            result => result.map(drop),
        }
    }

    async fn call<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> Result<T> {
        Ok(serde_json::from_str(&self.text(request, CALL_DEADLINE).await?)?)
    }

    async fn text(&self, request: Request<Vec<u8>>, deadline: Duration) -> Result<String> {
        let verb = if request.uri().path() == "/readyz" { "PING".into() } else { request.method().to_string() };
        counted(verb, deadline, self.connection.client().request_text(request)).await
    }
}

async fn counted<T>(verb: String, deadline: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let result = match tokio::time::timeout(deadline, call).await {
        Ok(result) => result.map_err(Error::from),
        Err(_) => Err(Error::Unreachable(format!("no answer in {} s", deadline.as_secs()))),
    };
    METRICS.api_request(verb, result.as_ref().map_or_else(Error::label, |_| "ok".into()));
    result
}

fn request(method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Request<Vec<u8>>> {
    let builder = Request::builder().method(method).uri(path);
    let request = match body {
        Some((content_type, json)) => {
            let bytes = serde_json::to_vec(json)?;
            if bytes.len() > MAX_BODY_BYTES {
                let message = format!("it is too large: it has {} bytes, and the API server takes 3 MiB", bytes.len());
                return Err(Error::Status { code: 413, message });
            }
            builder.header(header::CONTENT_TYPE, content_type).body(bytes)
        }
        None => builder.body(Vec::new()),
    };
    request.map_err(|error| Error::Unreachable(error.to_string()))
}

/// Skips the field managers' bookkeeping, which is half of an object.
fn without_managed_fields(json: &str) -> Result<Map<String, Value>> {
    type Unparsed<'a> = BTreeMap<String, &'a RawValue>;
    let parse = |fields: Unparsed| -> Result<Map<_, _>> {
        fields.into_iter().map(|(key, raw)| Ok((key, serde_json::from_str(raw.get())?))).collect()
    };
    let mut fields: Unparsed = serde_json::from_str(json)?;
    let mut metadata: Unparsed = serde_json::from_str(fields.remove("metadata").map_or("{}", RawValue::get))?;
    metadata.remove("managedFields");
    let mut object = parse(fields)?;
    object.insert("metadata".into(), parse(metadata)?.into());
    Ok(object)
}

//! Lists and watches.
//!
//! kube's own watcher hides what the store has to know: the version that a list or bookmark has
//! reached, and whether the connection is up.

use std::{pin::Pin, time::Duration};

use futures::{AsyncBufRead, AsyncBufReadExt};
use http::Request;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::params::{ListParams, WatchParams};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{CALL_DEADLINE, Cluster, Error, Result, counted, without_managed_fields};
use crate::model::{
    kind::{ApiType, Kind},
    labels, ownership,
};

/// Small, because a page is in memory whole.
const PAGE_SIZE: u32 = 200;
/// The server ends a watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 30;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

/// Some objects of one kind. Of Secrets and ConfigMaps, only the metadata is fetched.
#[derive(Clone, Debug)]
pub struct Query {
    pub api: ApiType,
    pub namespace: Option<String>,
    pub selector: String,
    /// Only the objects of this name.
    pub name: Option<String>,
    /// Without those that have a pool's labels and are another controller's.
    pub spares_others: bool,
}

impl Query {
    pub fn new(kind: Kind, namespace: Option<&str>, selector: &str) -> Self {
        Self { spares_others: true, ..Self::of(kind.api(), namespace, kind.selector(selector)) }
    }

    /// For a kind that makes up no service.
    pub fn of(api: ApiType, namespace: Option<&str>, selector: String) -> Self {
        Self { api, namespace: namespace.map(str::to_owned), selector, name: None, spares_others: false }
    }

    fn includes(&self, object: &Value) -> bool {
        !(self.spares_others && ownership::is_another_controllers(&self.api.kind, object))
    }

    fn field_selector(&self) -> Option<String> {
        self.name.as_ref().map(|name| format!("metadata.name={name}"))
    }

    fn collection(&self) -> kube::core::Request {
        kube::core::Request::new(self.api.path(self.namespace.as_deref()))
    }

    fn list_request(&self, params: &ListParams) -> Result<Request<Vec<u8>>> {
        if self.api.holds_config() {
            Ok(self.collection().list_metadata(params)?)
        } else {
            Ok(self.collection().list(params)?)
        }
    }

    fn watch_request(&self, version: &str) -> Result<Request<Vec<u8>>> {
        let mut params = WatchParams::default().labels(&self.selector).timeout(WATCH_SECONDS);
        params.field_selector = self.field_selector();
        if self.api.holds_config() {
            Ok(self.collection().watch_metadata(&params, version)?)
        } else {
            Ok(self.collection().watch(&params, version)?)
        }
    }

    /// The same shape from a list as from a watch.
    /// Pods are most of all events, and nobody asks who manages their fields.
    fn read(&self, raw: &RawValue) -> Result<Value> {
        let mut object =
            if self.api.kind == "Pod" { without_managed_fields(raw.get())? } else { serde_json::from_str(raw.get())? };
        object.insert("apiVersion".into(), self.api.api_version.clone().into());
        object.insert("kind".into(), self.api.kind.clone().into());
        Ok(Value::Object(object))
    }
}

#[derive(Debug)]
pub enum Change {
    Applied(Value),
    Deleted(Value),
    /// Nothing has changed up to this object's version.
    Bookmark(Value),
}

impl Change {
    pub fn object(&self) -> &Value {
        let (Self::Applied(object) | Self::Deleted(object) | Self::Bookmark(object)) = self;
        object
    }
}

pub struct Watch<'a> {
    query: &'a Query,
    lines: Pin<Box<dyn AsyncBufRead + Send>>,
}

impl Watch<'_> {
    /// Hands over each change until the server ends the watch, and keeps `version` as that to go on from.
    pub async fn follow(mut self, version: &mut String, mut each: impl FnMut(Change)) -> Result<()> {
        while let Some(change) = self.next().await? {
            change.object()["metadata"]["resourceVersion"].as_str().unwrap_or_default().clone_into(version);
            each(change);
        }
        Ok(())
    }

    /// `None` when the server has ended the watch in good order.
    async fn next(&mut self) -> Result<Option<Change>> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let mut line = String::new();
        let read = tokio::time::timeout(SILENCE, self.lines.read_line(&mut line)).await;
        let read = read.map_err(|_| Error::Unreachable("a watch went silent".into()))?;
        if read.map_err(|error| Error::Unreachable(error.to_string()))? == 0 {
            return Ok(None);
        }
        let event: Event = serde_json::from_str(&line)?;
        Ok(Some(match event.r#type {
            "ERROR" => return Err(kube::Error::Api(serde_json::from_str(event.object.get())?).into()),
            "DELETED" => Change::Deleted(self.query.read(event.object)?),
            "BOOKMARK" => Change::Bookmark(self.query.read(event.object)?),
            _ => match self.query.read(event.object)? {
                object if self.query.includes(&object) => Change::Applied(object),
                // Another controller may have just adopted it.
                object => Change::Deleted(object),
            },
        }))
    }
}

pub struct TenantsObject {
    pub tenant: String,
    pub namespace: String,
    /// The one that it names, if any.
    pub task: Option<String>,
}

impl Cluster {
    /// Hands over each object as it is now, and returns the version to watch from.
    pub async fn list(&self, query: &Query, mut each: impl FnMut(Value)) -> Result<String> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut params = ListParams::default().labels(&query.selector).limit(PAGE_SIZE);
        params.field_selector = query.field_selector();
        loop {
            let text = self.text(query.list_request(&params)?, 4 * CALL_DEADLINE).await?;
            let page: Page = serde_json::from_str(&text)?;
            for item in page.items.into_iter().flatten() {
                let object = query.read(item)?;
                if query.includes(&object) {
                    each(object);
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// A list, because that is the right that workers have on namespaces.
    pub async fn namespace(&self, name: &str) -> Result<Option<Namespace>> {
        let query = Query { name: Some(name.into()), ..Query::of(ApiType::of::<Namespace>(), None, String::new()) };
        let mut found = None;
        self.list(&query, |json| found = Some(json)).await?;
        Ok(found.map(serde_json::from_value).transpose()?)
    }

    /// The pool's objects of that kind and name which are a tenant's, and no service's.
    pub async fn tenants_objects(&self, pool: &str, kind: Kind, name: &str) -> Result<Vec<TenantsObject>> {
        let query = Query::new(kind, None, &format!("{},!{}", labels::of_pool(pool), labels::SERVICE));
        let mut found = Vec::new();
        let note = |object: Value| {
            let metadata = &object["metadata"];
            let text = |value: &Value| value.as_str().map(str::to_owned);
            if let Some((tenant, namespace)) =
                text(&metadata["labels"][labels::TENANT]).zip(text(&metadata["namespace"]))
                && metadata["name"] == name
            {
                found.push(TenantsObject { tenant, namespace, task: text(&metadata["annotations"][labels::TASK]) });
            }
        };
        self.list(&query, note).await?;
        Ok(found)
    }

    pub async fn watch<'a>(&self, query: &'a Query, version: &str) -> Result<Watch<'a>> {
        let request = query.watch_request(version)?;
        let lines = counted("WATCH".into(), CALL_DEADLINE, self.connection.client().request_stream(request)).await?;
        Ok(Watch { query, lines: Box::pin(lines) })
    }
}

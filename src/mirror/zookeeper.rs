//! The source ZooKeeper, where BCS on Mesos keeps `<root>/deployment/<namespace>/<name>`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use serde_json::Value;
use zookeeper_client::{Client, Error};

use super::cache::{Cache, Name, Record, RecordKey, Unknown};
use crate::{
    health::{Health, Requirement},
    model::{secret::Secret, text},
    net::renewable::Renewable,
};

pub const KIND: &str = "deployment";
const DEADLINE: Duration = Duration::from_secs(5);
const PARALLEL_READS: usize = 32;
/// Well within what a PostgreSQL index entry holds.
const LONGEST_PATH: usize = 1024;

#[derive(Clone)]
pub struct Tree {
    /// `host:port[,host:port]`
    pub servers: String,
    pub root: String,
    pub interval: Duration,
    /// `user:password`, for nodes with a digest ACL.
    pub digest: Renewable<Option<Secret>>,
}

/// The transaction that last changed each node which has been read.
type Versions = HashMap<Name, i64>;

async fn bounded<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(DEADLINE, call).await.unwrap_or(Err(Error::Timeout))
}

/// Whether an error is about the session, and so says nothing about the node.
fn is_outage(error: &Error) -> bool {
    !matches!(error, Error::NoNode | Error::NoAuth | Error::BadArguments(_))
}

impl Tree {
    pub async fn poll(&self, cache: &Cache, health: &Health) {
        let mut session = None;
        let mut versions = Versions::new();
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let pass = async {
                let client = match session.take() {
                    Some(client) => client,
                    None => bounded(self.connect()).await?,
                };
                let unknown = self.read_all(&client, cache, &mut versions).await?;
                session = Some(client);
                Ok(unknown)
            };
            let result = pass.await;
            cache.set_alive(KIND, result.is_ok());
            let report = match result {
                Ok(unknown) => {
                    let report = require_all_read(&unknown);
                    cache.end_listing(KIND, unknown);
                    report
                }
                Err(error) => Err(self.explain(error)),
            };
            // A session keeps the password that it began with.
            if report.is_err() && self.digest.renew().is_some() {
                session = None;
            }
            health.report(Requirement::Mirror("ZooKeeper".into()), report);
        }
    }

    fn explain(&self, error: Error) -> String {
        match error {
            Error::NoNode => format!("TOWLINE_ZOOKEEPER names the root {}, which doesn't exist", self.root),
            Error::NoAuth => {
                "ZooKeeper doesn't let this worker read the tree: check TOWLINE_ZOOKEEPER_AUTH_FILE".into()
            }
            error => format!("can't read the tree at TOWLINE_ZOOKEEPER: {error}"),
        }
    }

    async fn connect(&self) -> Result<Client, Error> {
        let mut connector = Client::connector();
        if let Some(digest) = self.digest.current() {
            connector = connector.with_auth("digest", digest.expose().as_bytes());
        }
        connector.connect(&self.servers).await
    }

    async fn read_all(&self, client: &Client, cache: &Cache, versions: &mut Versions) -> Result<Unknown, Error> {
        let top = format!("{}/{KIND}", self.root.trim_end_matches('/'));
        let namespaces = match bounded(client.list_children(&top)).await {
            // An empty tree means that all is deleted; a missing root, more likely a wrong setting.
            Err(Error::NoNode) => bounded(client.list_children(&self.root)).await.map(|_| Vec::new())?,
            listed => listed?,
        };
        cache.begin_listing(KIND);
        let mut unknown = Unknown::default();
        let mut names = Vec::<Name>::new();
        for namespace in namespaces.into_iter().map(Arc::<str>::from) {
            match bounded(client.list_children(&format!("{top}/{namespace}"))).await {
                Ok(children) => names.extend(children.into_iter().map(|name| (namespace.clone(), name.into()))),
                Err(Error::NoNode) => {}
                Err(error) if is_outage(&error) => return Err(error),
                Err(_) => _ = unknown.namespaces.insert(namespace),
            }
        }

        let known = std::mem::take(versions);
        let read = async |name: Name| {
            let cached = known.get(&name).copied().zip(cache.get(&RecordKey { kind: KIND.into(), name: name.clone() }));
            (read_node(client, &format!("{top}/{}/{}", name.0, name.1), cached).await, name)
        };
        let mut nodes = futures::stream::iter(names).map(read).buffer_unordered(PARALLEL_READS);
        while let Some((node, name)) = nodes.next().await {
            match node {
                Ok(Some((version, record))) => {
                    versions.insert(name.clone(), version);
                    cache.put(KIND, name, record);
                }
                Err(Error::NoNode) => {}
                Err(error) if is_outage(&error) => return Err(error),
                Ok(None) | Err(_) => _ = unknown.names.insert(name),
            }
        }
        Ok(unknown)
    }
}

fn require_all_read(unknown: &Unknown) -> Result<(), String> {
    let namespaces = unknown.namespaces.iter().map(ToString::to_string);
    let nodes = unknown.names.iter().map(|(namespace, name)| format!("{namespace}/{name}"));
    let unreadable = text::inert(&text::list(namespaces.chain(nodes)));
    if unreadable.is_empty() {
        return Ok(());
    }
    Err(format!("these can't be read, and are kept as they were: {unreadable}"))
}

/// `None` for a node that holds no JSON object. An unchanged node isn't fetched again.
async fn read_node(client: &Client, path: &str, cached: Option<(i64, Record)>) -> Result<Option<(i64, Record)>, Error> {
    if path.len() > LONGEST_PATH {
        return Ok(None);
    }
    if let Some((version, _)) = &cached
        && bounded(client.check_stat(path)).await?.ok_or(Error::NoNode)?.mzxid == *version
    {
        return Ok(cached);
    }
    let (bytes, stat) = bounded(client.get_data(path)).await?;
    let Some(document) = serde_json::from_slice::<Value>(&bytes).ok().filter(Value::is_object) else { return Ok(None) };
    let mut record = Record::of(&document);
    // The text is stored as it was written, so that no number loses digits.
    if let Some(text) = String::from_utf8(bytes).ok().filter(|text| is_storable(text)) {
        record.json = text.into();
    }
    Ok(Some((stat.mzxid, record)))
}

/// PostgreSQL refuses a NUL, and a number with thousands of digits or such an exponent.
fn is_storable(json: &str) -> bool {
    let mut numbers = json.split(|c: char| !c.is_ascii_digit() && !"eE+-.".contains(c));
    let is_modest = |number: &str| {
        number.len() < 1000 && number.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.len() < 5)
    };
    !json.contains("\\u0000") && numbers.all(is_modest)
}

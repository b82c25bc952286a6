//! The addresses of all the cluster's pods, Services and nodes, for judging third-party endpoints.
//!
//! That takes a watch of every pod, so a worker keeps them only while it has such endpoints to judge.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::api::core::v1::{Namespace, Node};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::watch::Watches;
use crate::{
    cluster::{self, Change, Cluster, Query},
    health::Missing,
    model::{
        cluster_addresses::{ClusterAddresses, Nodes},
        kind::{ApiType, Kind},
        labels,
    },
    net::backoff::Backoff,
};

/// Workers may list nodes and namespaces, and not watch them.
const LIST_INTERVAL: Duration = Duration::from_secs(30);
const KEPT_UNUSED: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Addresses {
    /// While a watch is broken, the last that it showed stays.
    known: watch::Sender<Option<ClusterAddresses>>,
    wanted: Notify,
    used_at: Mutex<Option<Instant>>,
}

/// For a command, which has no store.
pub async fn read(cluster: &Cluster) -> cluster::Result<ClusterAddresses> {
    list(cluster).await.map(|(addresses, _)| addresses)
}

fn everywhere(api: ApiType) -> Query {
    Query::of(api, None, String::new())
}

/// Also returns the versions from which to watch pods and Services.
async fn list(cluster: &Cluster) -> cluster::Result<(ClusterAddresses, [String; 2])> {
    let mut addresses = ClusterAddresses::default();
    (addresses.nodes, addresses.tenants_namespaces) = list_unwatched(cluster).await?;
    let pods = cluster.list(&everywhere(Kind::Pod.api()), |pod| addresses.add(&pod)).await?;
    let services = cluster.list(&everywhere(Kind::Service.api()), |service| addresses.add(&service)).await?;
    Ok((addresses, [pods, services]))
}

async fn list_unwatched(cluster: &Cluster) -> cluster::Result<(Nodes, HashSet<String>)> {
    let mut nodes = Nodes::default();
    cluster.list(&everywhere(ApiType::of::<Node>()), |node| nodes.add(&node)).await?;
    let mut namespaces = HashSet::new();
    let note = |namespace: Value| namespaces.extend(namespace["metadata"]["name"].as_str().map(str::to_owned));
    cluster.list(&Query::of(ApiType::of::<Namespace>(), None, labels::TENANT.into()), note).await?;
    Ok((nodes, namespaces))
}

impl Addresses {
    /// Waits until they are known.
    pub async fn ask<T>(&self, question: impl FnOnce(&ClusterAddresses) -> T) -> T {
        *self.used_at.lock() = Some(Instant::now());
        let mut changes = self.known.subscribe();
        loop {
            if let Some(known) = &*changes.borrow_and_update() {
                return question(known);
            }
            self.wanted.notify_one();
            _ = changes.changed().await;
        }
    }

    /// Runs for ever. The worker is ready without it.
    pub(super) async fn follow(&self, watches: &Watches) {
        loop {
            self.wanted.notified().await;
            let mut backoff = Backoff::default();
            while self.is_in_use() {
                watches.health.until(Missing::store_is_ready).await;
                tokio::select! {
                    _ = self.list_and_watch(&watches.cluster, &mut backoff) => {}
                    () = watches.health.until(|missing| !missing.store_is_ready()) => {}
                }
                backoff.sleep().await;
            }
            self.known.send_replace(None);
        }
    }

    fn is_in_use(&self) -> bool {
        self.used_at.lock().is_some_and(|at| at.elapsed() < KEPT_UNUSED)
    }

    /// Returns when nobody has asked for long.
    async fn list_and_watch(&self, cluster: &Cluster, backoff: &mut Backoff) -> cluster::Result<()> {
        let (addresses, [pods, services]) = list(cluster).await?;
        self.known.send_replace(Some(addresses));
        let lists = async {
            while self.is_in_use() {
                tokio::time::sleep(LIST_INTERVAL).await;
                let (nodes, namespaces) = list_unwatched(cluster).await?;
                self.update(|known| {
                    known.nodes = nodes;
                    known.tenants_namespaces.extend(namespaces);
                });
                backoff.reset();
            }
            Ok(())
        };
        tokio::select! {
            result = lists => result,
            result = self.watch(cluster, Kind::Pod, pods) => result,
            result = self.watch(cluster, Kind::Service, services) => result,
        }
    }

    async fn watch(&self, cluster: &Cluster, kind: Kind, mut version: String) -> cluster::Result<()> {
        let query = everywhere(kind.api());
        loop {
            let each = |change| match change {
                Change::Applied(object) => self.update(|known| known.add(&object)),
                Change::Deleted(object) => self.update(|known| known.remove(&object)),
                Change::Bookmark(_) => {}
            };
            cluster.watch(&query, &version).await?.follow(&mut version, each).await?;
        }
    }

    fn update(&self, change: impl FnOnce(&mut ClusterAddresses)) {
        self.known.send_modify(|known| {
            if let Some(known) = known {
                change(known);
            }
        });
    }
}

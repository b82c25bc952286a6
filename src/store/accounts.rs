//! The pull secrets of each namespace's default service account, so that a start need not ask for them.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ServiceAccount;
use parking_lot::Mutex;
use serde_json::Value;

use super::watch::Watches;
use crate::{
    cluster::{self, Change, Cluster, Query},
    health::Missing,
    model::kind::ApiType,
    net::backoff::Backoff,
};

pub const DEFAULT: &str = "default";

/// By namespace, and only for the few accounts that have any.
type PullSecrets = HashMap<String, Vec<String>>;

/// `None` while the watch is broken.
#[derive(Default)]
pub struct DefaultAccounts(Mutex<Option<PullSecrets>>);

/// The names of an account's pull secrets.
pub fn pull_secrets(account: &Value) -> Vec<String> {
    let references = account["imagePullSecrets"].as_array().into_iter().flatten();
    references.filter_map(|reference| reference["name"].as_str()).map(str::to_owned).collect()
}

fn note(all: &mut PullSecrets, account: &Value, names: Vec<String>) {
    let namespace = account["metadata"]["namespace"].as_str().unwrap_or_default();
    if names.is_empty() {
        all.remove(namespace);
    } else {
        all.insert(namespace.to_owned(), names);
    }
}

impl DefaultAccounts {
    /// `None` if that isn't known just now.
    pub fn pull_secrets(&self, namespace: &str) -> Option<Vec<String>> {
        self.0.lock().as_ref().map(|all| all.get(namespace).cloned().unwrap_or_default())
    }

    /// Runs for ever. The worker is ready without it.
    pub(super) async fn follow(&self, watches: &Watches) {
        let query =
            Query { name: Some(DEFAULT.into()), ..Query::of(ApiType::of::<ServiceAccount>(), None, String::new()) };
        let mut backoff = Backoff::default();
        loop {
            watches.health.until(Missing::store_is_ready).await;
            tokio::select! {
                _ = self.list_and_watch(&watches.cluster, &query, &mut backoff) => {}
                () = watches.health.until(|missing| !missing.store_is_ready()) => {}
            }
            *self.0.lock() = None;
            backoff.sleep().await;
        }
    }

    async fn list_and_watch(&self, cluster: &Cluster, query: &Query, backoff: &mut Backoff) -> cluster::Result<()> {
        let mut listed = PullSecrets::new();
        let mut version = cluster.list(query, |account| note(&mut listed, &account, pull_secrets(&account))).await?;
        *self.0.lock() = Some(listed);
        loop {
            let each = |change| match (change, &mut *self.0.lock()) {
                (Change::Applied(account), Some(all)) => note(all, &account, pull_secrets(&account)),
                (Change::Deleted(account), Some(all)) => note(all, &account, Vec::new()),
                _ => {}
            };
            cluster.watch(query, &version).await?.follow(&mut version, each).await?;
            backoff.reset();
        }
    }
}

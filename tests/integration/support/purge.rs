//! Clears a finished test's namespaces out of the cluster.
//!
//! Kubernetes deletes a namespace with two requests for each kind of object, and its controllers react to every step.
//! That costs more than many a test does. So this removes all of the namespace from etcd at once.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;

use super::*;

/// As many as etcd takes in one transaction.
const DELETIONS: usize = 128;

pub(super) async fn purge_namespaces(pool: &str) {
    let (_, made) = api(Method::GET, &format!("/api/v1/namespaces?labelSelector=towline/pool={pool}"), None).await;
    let mut namespaces = BTreeSet::from_iter(made["items"].as_array().into_iter().flatten().map(name));
    namespaces.insert(pool.to_owned());

    // A key is `/registry/<kind>/<namespace>/<name>`, and the kind may have a slash.
    let is_ours = |key: &String| key.rsplit('/').take(2).any(|part| namespaces.contains(part));
    let is_service = |key: &String| key.starts_with("/registry/services/specs/");
    let (services, others): (Vec<_>, Vec<_>) = all_keys().await.into_iter().filter(is_ours).partition(is_service);
    for keys in others.chunks(DELETIONS) {
        let deletions = keys.iter().map(|key| json!({"request_delete_range": {"key": STANDARD.encode(key)}}));
        etcd("txn", json!({"success": Vec::from_iter(deletions)})).await;
    }
    // Only the API server frees a Service's address and node ports.
    for namespace in BTreeSet::from_iter(services.iter().filter_map(|key| key.rsplit('/').nth(1))) {
        api(Method::DELETE, &path_in(namespace, "services"), None).await;
    }
}

async fn all_keys() -> Vec<String> {
    let [first, end] = ["/registry/", "/registry0"].map(|key| STANDARD.encode(key));
    let found = etcd("range", json!({"key": first, "range_end": end, "keys_only": true})).await;
    let decode = |entry: &Value| String::from_utf8(STANDARD.decode(text(&entry["key"])).unwrap()).unwrap();
    found["kvs"].as_array().into_iter().flatten().map(decode).collect()
}

async fn etcd(call: &str, body: Value) -> Value {
    let request = http_client().build().unwrap().post(format!("http://127.0.0.1:2379/v3/kv/{call}")).json(&body);
    serde_json::from_str(&answer_to(request).await.1).unwrap_or_default()
}

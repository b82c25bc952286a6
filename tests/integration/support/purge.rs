//! Clears a finished test's namespaces out of the cluster.
//!
//! Kubernetes deletes a namespace with two requests for each kind of object, and its controllers react to every step.
//! That costs more than many a test does. So this removes all of the namespace from etcd at once.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;

use super::*;

const TOMBSTONE_SECONDS: u32 = 180;

/// Where etcd has what a namespace may hold, under `/registry`. Another kind would only be left lying there.
const FOLDERS: [&str; 23] = [
    "configmaps",
    "controllerrevisions",
    "cronjobs",
    "deployments",
    "endpointslices",
    "events",
    "gateway.networking.k8s.io/gateways",
    "gateway.networking.k8s.io/grpcroutes",
    "gateway.networking.k8s.io/httproutes",
    "horizontalpodautoscalers",
    "ingress",
    "jobs",
    "limitranges",
    "networkpolicies",
    "persistentvolumeclaims",
    "poddisruptionbudgets",
    "pods",
    "replicasets",
    "resourcequotas",
    "secrets",
    "serviceaccounts",
    "services/endpoints",
    "statefulsets",
];

pub(super) async fn purge_namespaces(cluster: StackCluster, pool: &str) {
    let (_, made) =
        cluster.api(Method::GET, &format!("/api/v1/namespaces?labelSelector=towline/pool={pool}"), None).await;
    let mut namespaces = BTreeSet::from_iter(made["items"].as_array().into_iter().flatten().map(name));
    namespaces.insert(pool.to_owned());
    for namespace in namespaces {
        delete_from_etcd(cluster, &namespace).await;
        // Only the API server frees a Service's address and node ports.
        cluster.api(Method::DELETE, &path_in(&namespace, "services"), None).await;
        leave_tombstone(cluster, &namespace).await;
    }
}

/// The kubelet writes its events one at a time, and the API server takes 50 ms to refuse one for a namespace that it
/// doesn't know. Once the kubelet was behind, most of its events would be such, and it would never catch up. A
/// terminating namespace is refused at once, and no controller acts on one that nobody has asked to delete.
async fn leave_tombstone(cluster: StackCluster, namespace: &str) {
    let tombstone = json!({"apiVersion": "v1", "kind": "Namespace", "status": {"phase": "Terminating"},
                           "metadata": {"name": namespace, "uid": namespace}});
    let lease = etcd(cluster, "lease/grant", json!({"TTL": TOMBSTONE_SECONDS})).await["ID"].take();
    let value = STANDARD.encode(tombstone.to_string());
    etcd(cluster, "kv/put", json!({"key": key(format!("namespaces/{namespace}")), "value": value, "lease": lease}))
        .await;
}

fn key(path: String) -> String {
    STANDARD.encode(format!("/registry/{path}"))
}

async fn etcd(cluster: StackCluster, call: &str, body: Value) -> Value {
    let request = http_client().build().unwrap().post(format!("{}/v3/{call}", cluster.etcd_url()));
    serde_json::from_str(&answer_to(request.json(&body)).await.1).unwrap_or_default()
}

async fn delete_from_etcd(cluster: StackCluster, namespace: &str) {
    let contents = FOLDERS.map(|folder| {
        // The character after `/` is `0`.
        json!({"key": key(format!("{folder}/{namespace}/")), "range_end": key(format!("{folder}/{namespace}0"))})
    });
    let ranges = contents.into_iter().chain([json!({"key": key(format!("namespaces/{namespace}"))})]);
    let deletions = Vec::from_iter(ranges.map(|range| json!({"request_delete_range": range})));
    etcd(cluster, "kv/txn", json!({"success": deletions})).await;
}

//! Clears a finished test's namespaces out of the cluster.
//!
//! Kubernetes deletes a namespace with two requests for each kind of object, and its controllers react to every step.
//! That costs more than many a test does. So this removes all of the namespace from etcd at once.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;

use super::*;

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

pub(super) async fn purge_namespaces(pool: &str) {
    let (_, made) = api(Method::GET, &format!("/api/v1/namespaces?labelSelector=towline/pool={pool}"), None).await;
    let mut namespaces = BTreeSet::from_iter(made["items"].as_array().into_iter().flatten().map(name));
    namespaces.insert(pool.to_owned());
    for namespace in namespaces {
        delete_from_etcd(&namespace).await;
        // Only the API server frees a Service's address and node ports.
        api(Method::DELETE, &path_in(&namespace, "services"), None).await;
    }
}

async fn delete_from_etcd(namespace: &str) {
    let key = |path: String| STANDARD.encode(format!("/registry/{path}"));
    let contents = FOLDERS.map(|folder| {
        // The character after `/` is `0`.
        json!({"key": key(format!("{folder}/{namespace}/")), "range_end": key(format!("{folder}/{namespace}0"))})
    });
    let ranges = contents.into_iter().chain([json!({"key": key(format!("namespaces/{namespace}"))})]);
    let deletions = Vec::from_iter(ranges.map(|range| json!({"request_delete_range": range})));
    let request = http_client().build().unwrap().post("http://127.0.0.1:2379/v3/kv/txn");
    answer_to(request.json(&json!({"success": deletions}))).await;
}

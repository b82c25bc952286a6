//! A pod that names its node still goes through the scheduler.

use reqwest::Method;

use crate::support::*;

const STORAGE_CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

fn on(node: &str, service: &str) -> Value {
    json!({"service_id": service, "configs": {"selectnode": node}})
}

#[tokio::test]
async fn a_node_that_is_full_or_unknown_leaves_one_pod_pending() {
    let services =
        format!("{{id: huge, {WEB}, cpu: 64000, timeout_seconds: 6}}, {{id: lost, {WEB}, timeout_seconds: 18}}");
    let world = World::with(&services).await;
    let tasks = world.send_all([("start", on("node1", "huge")), ("start", on("node9", "lost"))]).await;
    world.outcome(&tasks[0]).await.is("timed_out/unschedulable").says("Insufficient cpu");
    // By then the task is parked, and has only the outline of its release.
    world.outcome(&tasks[1]).await.is("timed_out/unschedulable").says("selectnode allows only node node9");
    for service in ["huge", "lost"] {
        assert_eq!(world.object("pods", service).await["status"]["phase"], "Pending");
    }
}

#[tokio::test]
async fn a_claim_that_waits_for_its_first_consumer_binds() {
    let world =
        World::with(&format!("{{id: web, {WEB}, volumes: [{{name: v, path: /v, storage_class: NAME}}]}}")).await;
    let class = json!({"metadata": {"name": world.name}, "provisioner": "kubernetes.io/host-path",
                       "volumeBindingMode": "WaitForFirstConsumer"});
    assert_eq!(api(Method::POST, STORAGE_CLASSES, Some(class)).await.0, 201);
    let start = world.run_with("start", on("node1", "web")).await;
    api(Method::DELETE, &format!("{STORAGE_CLASSES}/{}", world.name), None).await;
    start.is("succeeded");
}

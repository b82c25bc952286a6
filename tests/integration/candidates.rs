//! A release that replaces good pods is a candidate until it is up. Small tasks build on the stable
//! one, and touch only their own part.

use crate::support::*;

/// Starts `web`, and leaves an upgrade to these fields waiting for its pod.
async fn with_upgrade_under_way(fields: &str) -> (World, String) {
    let world = World::with(&format!("{{id: web, {WEB}}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.define(&format!("{{id: web, {fields}}}")).await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "ready 0/1").await;
    (world, upgrade)
}

async fn cancel(world: &World, task: &str) {
    world.cli(&format!("cancel {task}")).await.ok();
    world.outcome(task).await.is("cancelled");
}

async fn stable(world: &World) -> Value {
    world.value("select stable from towline.service_states").await
}

#[tokio::test]
async fn scaling_after_a_cancelled_upgrade_goes_back_first() {
    let (world, upgrade) = with_upgrade_under_way(STUCK).await;
    cancel(&world, &upgrade).await;
    assert_eq!(stable(&world).await, 1);
    world.sql("update towline.services set replicas = 2").await;
    let scaled = world.run("horizontal_scaling", "web").await.is("succeeded").says("2 pods ready");
    scaled.says("went back to release 1, because release 2 never came up");
    assert_eq!(world.image("web").await, "localhost/web:1");
    assert_eq!(world.inventory("web").await, ["deployments", "pods", "pods", "services"]);
    assert_eq!(stable(&world).await, Value::Null);
    world.run("rollback", "web").await.is("skipped").says("already undone");
}

#[tokio::test]
async fn a_candidate_that_has_come_up_since_becomes_stable() {
    let gated =
        "image: localhost/web:2, settle_seconds: 0, probes: {readiness: {command: [test, -e, /tmp/go], period: 1}}";
    let (world, upgrade) = with_upgrade_under_way(gated).await;
    cancel(&world, &upgrade).await;
    let is_new = |pod: &&Value| pod["spec"]["containers"][0]["image"] == "localhost/web:2";
    let running = async || {
        world
            .objects("pods", "web")
            .await
            .iter()
            .filter(is_new)
            .find(|pod| pod["status"]["phase"] == "Running")
            .map(name)
    };
    let pod = until("the new pod runs", running).await;
    world.kubectl(&format!("exec {pod} -- touch /tmp/go")).await;
    until_equal(async || world.objects("pods", "web").await.len(), 1).await;
    until_equal(async || world.status("web").await, "running").await;

    // The candidate has no port, and the old one was to go last.
    assert_eq!(world.inventory("web").await, ["deployments", "pods", "services"]);
    world.run("refreshhpa", "web").await.is("succeeded");
    assert_eq!(world.object("services", "web").await["spec"]["clusterIP"], "None");
    assert_eq!(stable(&world).await, Value::Null);
    assert_eq!(world.column("select good from towline.releases order by number").await, [true, true]);
    assert_eq!(world.image("web").await, "localhost/web:2");
}

#[tokio::test]
async fn a_task_that_would_fail_supersedes_nothing() {
    let (world, upgrade) = with_upgrade_under_way(&format!("{STUCK}, timeout_seconds: 12")).await;
    let missing = world.send_with("rollback", json!({"service_id": "web", "release": 999})).await;
    world.define(&format!("{{id: web, {WEB}, name: other}}")).await;
    let renaming = world.send("rolling_upgrade", "web").await;
    world.define(&format!("{{id: app, {IDLE}, depends_on: [web]}}")).await;
    let removal = world.send("service_gc", "web").await;

    assert_eq!(world.outcome(&upgrade).await.rolled_back_to, Some(1));
    world.outcome(&missing).await.is("failed/release_not_found");
    world.outcome(&renaming).await.is("failed/immutable_change");
    world.outcome(&removal).await.is("failed/in_use");
    assert_eq!(world.image("web").await, "localhost/web:1");
}

#[tokio::test]
async fn a_task_that_never_replaces_pods_leaves_an_edited_template_alone() {
    let world = World::with(&format!("{{id: web, {WEB}, settle_seconds: 0, memory: 32}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.kubectl("set image deployment/web main=localhost/web:2").await;
    world.kubectl("rollout restart deployment/web").await;
    world.kubectl("rollout status deployment/web --timeout 50s").await;
    until_equal(async || world.objects("pods", "web").await.len(), 1).await;
    let edited = world.pod_uids("web").await;

    world.sql("update towline.services set replicas = 2").await;
    world.run("horizontal_scaling", "web").await.is("succeeded").says("2 pods ready");
    let pods = world.pod_uids("web").await;
    assert!(pods.len() == 2 && pods.is_superset(&edited));
    world.run("vertical_scaling", "web").await.is("skipped");
    world.sql("insert into towline.autoscaling values ('web', 1, 2, null, 90)").await;
    world.run("refreshhpa", "web").await.is("succeeded");
    assert_eq!(world.pod_uids("web").await, pods);
    assert_eq!(world.image("web").await, "localhost/web:2");

    world.run("rolling_upgrade", "web").await.is("succeeded");
    assert_eq!(world.image("web").await, "localhost/web:1");
}

#[tokio::test]
async fn an_upgrade_after_scaling_has_nothing_to_do() {
    let world = World::with(&format!("{{id: web, {IDLE}, min_ready_seconds: 0}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.cli("scale web 1 --wait").await.ok();
    world.run("rolling_upgrade", "web").await.is("skipped");
}

//! A change makes do with the room that it has, or is refused before it takes traffic.

use crate::support::*;

async fn define(world: &World, version: u8, more: &str) {
    let fields = "ports: [{port: 8080, outer: true}], http_rules: [{domain: NAME.test}], settle_seconds: 0";
    world.define(&format!("{{id: web, image: localhost/web:{version}, {fields}, {more}}}")).await;
}

/// Starts `v1`, and returns its domain.
async fn start(world: &World, more: &str) -> String {
    world.worker(&[]).await;
    define(world, 1, more).await;
    world.run("start", "web").await.is("succeeded");
    let domain = format!("{}.test", world.name);
    until_page(INGRESS, Some(&domain), "v1").await;
    domain
}

#[tokio::test]
async fn what_the_quota_would_stop_halfway_is_refused_before_any_write() {
    let world = World::new().await;
    start(&world, "replicas: 2, cpu: 100, cpu_request: 10").await;
    world.define(&format!("{{id: neighbour, {WEB}, cpu: 100, cpu_request: 10, settle_seconds: 0}}")).await;
    world.run("start", "neighbour").await.is("succeeded");
    world.set_quota(json!({"limits.cpu": "500m", "services.nodeports": "0"})).await;

    let steps = |last: u8| format!("cpu: 100, canary: [{{weight: 10, seconds: 0}}, {{weight: {last}, seconds: 0}}]");
    let refusals = [
        (steps(60), "failed/pods_forbidden", "its canary at 60% (3 new pods beside 2 old ones)"),
        (steps(50) + ", tcp_rules: [{port: 8080}]", "failed/cluster_refused", "short by 1 of services.nodeports"),
        ("cpu: 200".into(), "failed/pods_forbidden", "short by 100m of limits.cpu"),
        ("cpu: 250, strategy: recreate".into(), "failed/pods_forbidden", "its pods (2 new pods)"),
    ];
    for (fields, outcome, words) in refusals {
        define(&world, 2, &format!("replicas: 2, cpu_request: 10, {fields}")).await;
        world.run("rolling_upgrade", "web").await.is(outcome).says(words);
    }
    define(&world, 2, "replicas: 2, cpu: 100, cpu_request: 10").await;
    world.run_with("canary", json!({"service_id": "web", "weight": 60})).await.is("failed/pods_forbidden");
    assert_eq!(world.object("deployments", "web").await["metadata"]["generation"], 1);
    assert_eq!(world.value("select count(*) from towline.releases where service_id = 'web'").await, 1);
}

#[tokio::test]
async fn under_a_quota_a_promotion_takes_its_canarys_room_and_a_rollback_that_of_each_pod() {
    let world = World::new().await;
    let domain = start(&world, "replicas: 2").await;
    world.set_quota(json!({"pods": "3"})).await;
    define(&world, 2, "replicas: 2, canary: [{weight: 10, seconds: 0}]").await;

    let changes = async {
        world.run("rolling_upgrade", "web").await.is("succeeded").says("its canary was promoted");
        assert_eq!(world.image("web").await, "localhost/web:2");
        world.kubectl(r#"patch resourcequota quota -p {"spec":{"hard":{"pods":"2"}}}"#).await;
        until_equal(async || world.kubectl("get resourcequota quota -o jsonpath={.status.hard.pods}").await, "2").await;
        world.run("rollback", "web").await.is("succeeded").says("for lack of room");
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), changes).await);
    let spec = world.object("deployments", "web").await["spec"].take();
    assert_eq!(spec["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
    assert_eq!(world.image("web").await, "localhost/web:1");
}

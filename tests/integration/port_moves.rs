//! An app moves to another port under traffic.

use crate::support::*;

/// A service behind a rule, which answers on that port only: `v1` on 8080, and `v2` on any other.
fn listening_on(port: u16, fields: &str) -> String {
    let page = if port == 8080 { "v1" } else { "v2" };
    let script = format!("trap exit TERM; echo {page} >/www/index.html; httpd -f -p {port} -h /www & wait");
    let network = format!("ports: [{{port: {port}, outer: true}}], http_rules: [{{domain: NAME.test, port: {port}}}]");
    format!("{{id: web, command: [sh, -c, '{script}'], {network}, {fields}}}")
}

async fn serving(service: &str) -> (World, String) {
    let world = World::with(service).await;
    world.run("start", "web").await.is("succeeded");
    let host = format!("{}.test", world.name);
    until_page(INGRESS, Some(&host), "v1").await;
    (world, host)
}

async fn assert_service_offers_only(world: &World, port: u16) {
    let service = api(reqwest::Method::GET, &format!("{}/web", world.path("services")), None).await.1["spec"].take();
    let offered = json!([{"name": format!("tcp-{port}"), "port": port, "targetPort": port, "protocol": "TCP"}]);
    assert_eq!(service["ports"], offered);
    assert_eq!(service["selector"]["towline/revision"], Value::Null);
}

async fn moves_without_loss(kind: &str) {
    let fields = |version| format!("image: 'localhost/web:{version}', replicas: 2, settle_seconds: 0, kind: {kind}");
    let (world, host) = serving(&listening_on(8080, &fields(1))).await;
    world.define(&listening_on(9090, &fields(2))).await;
    let upgrade = async {
        world.run("rolling_upgrade", "web").await.is("succeeded").says("2 pods ready");
        until_page(&world.service_url("web").await, None, "v2").await;
    };
    let answers = under_traffic(INGRESS, Some(&host), upgrade).await;
    assert_all_served(&answers);
    assert_eq!(answers.last().unwrap().1, "v2");
    assert_service_offers_only(&world, 9090).await;
    world.run("rolling_upgrade", "web").await.is("skipped");

    let rollback = async { _ = world.run("rollback", "web").await.is("succeeded") };
    assert_all_served(&under_traffic(INGRESS, Some(&host), rollback).await);
    until_page(INGRESS, Some(&host), "v1").await;
}

#[tokio::test]
async fn an_upgrade_moves_the_app_its_port_and_its_rule() {
    moves_without_loss("stateless").await;
}

#[tokio::test]
async fn so_does_that_of_a_stateful_service() {
    moves_without_loss("stateful").await;
}

#[tokio::test]
async fn so_does_an_app_behind_a_service_port_that_stays() {
    let behind_80 = |port| {
        listening_on(port, "image: localhost/web:1, settle_seconds: 0").replace("outer:", "service_port: 80, outer:")
    };
    let (world, host) = serving(&behind_80(8080)).await;
    world.define(&behind_80(9090)).await;
    let upgrade = async { _ = world.run("rolling_upgrade", "web").await.is("succeeded") };
    assert_all_served(&under_traffic(INGRESS, Some(&host), upgrade).await);
    until_page(&world.service_url("web").await, None, "v2").await;
}

#[tokio::test]
async fn a_move_that_fails_or_is_cancelled_never_leaves_the_old_pods() {
    let (world, host) = serving(&listening_on(8080, "image: localhost/web:1")).await;
    let pods = world.pod_uids("web").await;
    let changes = async {
        world.define(&listening_on(9090, "image: Not/Valid")).await;
        assert_eq!(world.run("rolling_upgrade", "web").await.is("failed/image_pull").rolled_back_to, Some(1));

        world.define(&listening_on(9090, "image: localhost/web:2, node_selector: {zone: moon}")).await;
        let upgrade = world.send("rolling_upgrade", "web").await;
        world.progress(&upgrade, "can't be scheduled").await;
        world.cli(&format!("cancel {upgrade}")).await.ok();
        world.run("horizontal_scaling", "web").await.is("succeeded").says("went back to release 3");
    };
    assert_all_served(&under_traffic(INGRESS, Some(&host), changes).await);
    assert_eq!(world.pod_uids("web").await, pods);
    assert_service_offers_only(&world, 8080).await;
}

#[tokio::test]
async fn a_rule_moves_to_another_port_of_the_same_pods() {
    let command = "[sh, -c, 'trap exit TERM; cd /www; echo v1 >index.html; httpd -p 9090; httpd -f -p 8080 & wait']";
    let service = |port| {
        let network = format!("ports: [{{port: {port}, outer: true}}], http_rules: [{{domain: NAME.test}}]");
        format!("{{id: web, image: localhost/web:1, command: {command}, {network}}}")
    };
    let (world, host) = serving(&service(8080)).await;
    world.define(&service(9090)).await;
    let change = async { _ = world.run("apply_rule", "web").await.is("succeeded") };
    assert_all_served(&under_traffic(INGRESS, Some(&host), change).await);
    assert_service_offers_only(&world, 9090).await;
}

//! The procedures of `docs/clusters.md`, with the commands of that page.

use super::*;
use crate::support::manual::Manual;

#[tokio::test]
async fn a_cluster_is_added_gives_its_tenant_away_and_is_removed_by_the_manual() {
    let world = world_of_two().await;
    world.worker(&[]).await;
    std::fs::copy(Second.kubeconfig(), world.folder.join("us.kubeconfig")).unwrap();
    let service = format!("{{id: web, {WEB}, settle_seconds: 0, http_rules: [{{domain: NAME.test}}]}}");
    world.write_file("acme.yaml", &far(&world, &service).replace("id: far", "id: acme"));
    let domain = format!("{}.test", world.name);
    let [site_in_eu, site_in_us] = [First, Second].map(|cluster| format!("http://{}", cluster.node_ip()));

    let mut manual = Manual::section(&world, "clusters", "Adding a cluster");
    let us = manual.worker().await;
    us.until_ready().await;
    until_equal(async || world.value("select bool_and(ready and not stale) from towline.clusters").await, true).await;
    assert_has(&manual.step("clusters").await.ok(), "us       ready  1");
    manual.step("deploy").await.ok();
    until_status(&world, "web", "running").await;
    assert_has(&manual.step("--cluster us").await.ok(), "web      acme    running  1/1");
    manual.step("doctor").await.ok();
    manual.finish();
    until_page(&site_in_us, Some(&domain), "v1").await;
    assert_eq!(get(&site_in_eu, Some(&domain)).await.0, 404);
    assert_has(&world.cli("clusters remove us").await.exits(1), "still has tenants");

    let mut manual = Manual::section(&world, "clusters", "Moving a tenant");
    manual.step("delete_tenant").await.ok();
    manual.step("set cluster").await.ok();
    manual.step("group_start").await.ok();
    manual.finish();
    until_page(&site_in_eu, Some(&domain), "v1").await;
    until_status(&world, "web", "running").await;
    assert!(deployments(&world, Second).await.is_empty());

    assert_has(&world.cli("clusters remove us").await.exits(1), "has workers");
    world.end_worker(&us, "TERM").await;
    let mut manual = Manual::section(&world, "clusters", "Removing a cluster");
    manual.step("remove").await.ok();
    manual.finish();
    assert_eq!(each(&world.cli_json("clusters").await, "id"), ["eu"]);
    assert_eq!(world.queue("work.us").await, None);
    assert_eq!(each(&world.cli_json("usage --cluster us").await, "service_id"), ["web"]);
    assert_has(&world.cli("tasks --cluster us").await.ok(), "delete_tenant");
    assert_has(&world.cli("clusters remove eu").await.exits(1), "still has tenants");
    world.cli("doctor").await.ok();
}

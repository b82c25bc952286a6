//! Objects that someone has edited or deleted.

use super::*;

#[tokio::test]
async fn drift_is_found_and_undone_by_the_manual() {
    let world = World::new().await;
    world.worker(&[]).await;
    deploy(&world, &acme(&world, &format!("{{id: web, image: released, replicas: 0}}, {{id: api, {WEB}}}"))).await;
    world.kubectl("set image deployment/web main=edited").await;
    world.kubectl("delete deployment api").await;
    let drifted = "select count(drift) from towline.service_status";
    until_equal(async || world.value(drifted).await, 2).await;

    let mut manual = Manual::section(&world, "recovery", "Drift");
    let report = manual.step("drift").await.exits(1);
    assert_has(&report, "Deployment api is missing");
    assert_has(&report, "image is edited, released released");
    assert_has(&manual.step("--dry-run").await.ok(), "image: released");
    assert_eq!(world.image("web").await, "edited");
    manual.step("converge").await.ok();
    manual.finish();

    assert_eq!(world.image("web").await, "released");
    until_equal(async || world.status("api").await, "running").await;
    until_equal(async || world.value(drifted).await, 0).await;
}

//! The commands of `docs/walkthrough.md`.

use crate::support::{manual::Manual, *};

#[tokio::test]
async fn an_app_is_deployed_migrated_tried_as_a_canary_and_rolled_back() {
    let mut world = World::new().await;
    world.env.insert("SITE".into(), INGRESS.into());
    world.worker(&GATEWAY).await;
    let mut manual = Manual::section(&world, "walkthrough", "The app's life");

    assert!(manual.step("cat >bakery.yaml").await.ok().ends_with("v1\n"));
    let failure = manual.step("exit 1").await.exits(1);
    assert_has(&failure, "release_command_failed");
    assert_has(&failure, "the table is locked");
    assert_has(&manual.step("added a column").await.ok(), "succeeded");
    let counts = manual.step("--weight 20").await.ok();
    assert!(counts.contains(" v1\n") && counts.ends_with(" v2\n"), "{counts}");
    assert!(manual.step("promote").await.ok().ends_with("v2\n"));
    assert_has(&manual.step("rollback").await.ok(), "\nv1\n");
    assert_has(&manual.step("towline stop").await.ok(), "the rollback holds");
    assert!(manual.step("apply_env").await.ok().contains("\nv1\n"));
    assert_has(&manual.step("id: oven, app").await.ok(), "app bakery is at release 1: all members run localhost/web:2");
    let failure = manual.step("dough").await.exits(1);
    assert_has(&failure, "release 2 of app bakery (localhost/web:1) failed");
    assert_has(&failure, "now all members run localhost/web:2");
    manual.finish();
    assert_eq!(
        world.column("select state from towline.runs order by started_at").await,
        ["failed", "succeeded", "succeeded", "succeeded"]
    );
}

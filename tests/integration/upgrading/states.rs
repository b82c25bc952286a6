//! A released version doesn't say why a release is a candidate. The migration works that out, and tasks go by it.

use super::*;

/// Each service with a candidate, and the purpose of that.
async fn purposes(world: &World) -> Value {
    world.value("select jsonb_object_agg(service_id, candidate) from towline.service_states where stable > 0").await
}

/// Leaves the service `upgrading` with an upgrade that was cancelled before its pod came up.
async fn cut_an_upgrade_short(world: &World) {
    world.define(&format!("{{id: upgrading, {WEB}}}")).await;
    world.run("start", "upgrading").await.is("succeeded");
    world.define(&format!("{{id: upgrading, {STUCK}}}")).await;
    let upgrade = world.send("rolling_upgrade", "upgrading").await;
    world.progress(&upgrade, "ready 0/1").await;
    world.cli(&format!("cancel {upgrade}")).await.ok();
    world.outcome(&upgrade).await.is("cancelled");
}

async fn assert_a_small_task_goes_back(world: &World) {
    let scaled = world.run("horizontal_scaling", "upgrading").await;
    scaled.is("succeeded").says("went back to release 1, because release 2 never came up");
}

#[tokio::test]
async fn an_upgrade_that_was_cut_short_is_a_candidate_from_schema_7() {
    let mut world = World::released(Released::Schema7).await;
    let released = world.worker(&[]).await;
    world.define(&format!("{{id: steady, {IDLE}}}")).await;
    world.run("start", "steady").await.is("succeeded");
    cut_an_upgrade_short(&world).await;
    world.end_worker(&released, "KILL").await;

    world.install_current();
    world.worker(&[]).await;
    assert_eq!(purposes(&world).await, json!({"upgrading": "upgrade"}));
    assert_a_small_task_goes_back(&world).await;
    assert_eq!(purposes(&world).await, Value::Null);
}

#[tokio::test]
async fn each_candidate_gets_its_purpose_from_schema_47_and_its_task_ends_rightly() {
    let mut world = World::released(Released::Schema47).await;
    let released = world.worker(&[]).await;
    let define = async |id: &str, version: u8, more: &str| {
        world.define(&format!("{{id: {id}, image: localhost/web:{version}, ports: [{{port: 8080}}], {more}}}")).await;
    };
    let start_and_define_anew = async |id: &str, more: &str| {
        define(id, 1, "").await;
        world.run("start", id).await.is("succeeded");
        define(id, 2, more).await;
    };
    let stand = async {
        start_and_define_anew("standing", "").await;
        world.run_with("canary", json!({"service_id": "standing", "weight": 50})).await.is("succeeded");
    };
    let step = async {
        start_and_define_anew("stepping", "canary: [{weight: 50, seconds: 3600}]").await;
        let upgrade = world.send("rolling_upgrade", "stepping").await;
        world.progress(&upgrade, "must serve at 50%").await;
        upgrade
    };
    let go_back = async {
        world.define(&format!("{{id: returning, {GATED}, strategy: recreate}}")).await;
        let start = world.send("start", "returning").await;
        world.open_gate("returning").await;
        world.outcome(&start).await.is("succeeded");
        world.define("{id: returning, image: Not/Valid, strategy: recreate}").await;
        let upgrade = world.send("rolling_upgrade", "returning").await;
        let restored = "select max(restores) from towline.releases where service_id = 'returning'";
        until_equal(async || world.value(restored).await, 1).await;
        upgrade
    };
    let ((), (), stepping, returning) = tokio::join!(cut_an_upgrade_short(&world), stand, step, go_back);
    // A promotion lasts for as long as the old pod won't go.
    start_and_define_anew("promoting", "canary: [{weight: 50, seconds: 1}], settle_seconds: 0, timeout_seconds: 600")
        .await;
    let old_pod = format!("{}/{}", world.path("pods"), name(&world.object("pods", "promoting").await));
    world.set_undeletable("pods", "promoting", true).await;
    let promoting = world.send("rolling_upgrade", "promoting").await;
    world.progress(&promoting, "1 old pod to go").await;
    world.end_worker(&released, "KILL").await;

    world.install_current();
    world.cli("migrate").await.ok();
    let expected =
        json!({"upgrading": "upgrade", "stepping": "canary_step", "promoting": "promotion", "returning": "way_back"});
    assert_eq!(purposes(&world).await, expected);

    let pods = [world.pod_uids("promoting").await, world.pod_uids("standing").await];
    let let_go = json!({"metadata": {"finalizers": null}});
    assert_eq!(api(reqwest::Method::PATCH, &old_pod, Some(let_go)).await.0, 200);
    world.worker(&[]).await;
    assert_nothing_is_in_doubt(&world).await;
    assert_a_small_task_goes_back(&world).await;
    assert_eq!(
        world.run("rollback", "stepping").await.is("succeeded").says("aborted the canary").rolled_back_to,
        Some(1)
    );
    world.outcome(&stepping).await.is("superseded");
    world.open_gate("returning").await;
    assert_eq!(world.outcome(&returning).await.is("failed/image_pull").rolled_back_to, Some(1));
    world.outcome(&promoting).await.is("succeeded").says("its canary was promoted").cost_no_attempt();
    assert_eq!(world.image("promoting").await, "localhost/web:2");
    assert!(world.pod_uids("promoting").await.is_subset(&pods[0]));
    assert_eq!(world.pod_uids("standing").await, pods[1]);
    assert_eq!(purposes(&world).await, Value::Null);
}

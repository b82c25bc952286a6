//! A pod template that has never been good must settle, whichever task starts its pods.

use super::*;

const SHORT_LIVED: &str =
    "image: localhost/web:1, ports: [{port: 8080}], command: [sh, -c, 'httpd -p 8080; sleep 6; exit 3']";

#[tokio::test]
async fn a_first_start_whose_app_exits_after_six_seconds_fails_and_is_nothing_to_roll_back_to() {
    let world = World::with(&format!("{{id: web, {SHORT_LIVED}}}, {{id: later, {SHORT_LIVED}, replicas: 0}}")).await;
    let first_start = async {
        world.run("start", "web").await.is("failed/crash_loop").says("did not stay up for 10 s");
        // It is ready again for some seconds, which must not make it good.
        let is_ready = async || world.object("pods", "web").await["status"]["containerStatuses"][0]["ready"] == true;
        until_true("it is up again", is_ready).await;
        upgrade(&world, &web("localhost/crash:1", ""))
            .await
            .is("failed/crash_loop")
            .says("no good release to roll back to");
    };
    let first_pod = async {
        world.run("start", "later").await.is("succeeded");
        assert_has(&world.cli("scale later 1 --wait").await.exits(1), "crash_loop");
    };
    tokio::join!(first_start, first_pod);
    assert_eq!(world.value("select bool_or(good) from towline.release_history").await, false);
}

#[tokio::test]
async fn a_dependant_waits_only_for_readiness_and_a_template_settles_only_once() {
    let db = format!("{{id: db, {WEB}, settle_seconds: 3600}}");
    let world = World::with(&format!("{db}, {}", idle("localhost/web:1", "depends_on: [db]"))).await;
    let group = world.send_with("group_start", json!({"tenant_id": world.name})).await;
    let phases = "select phase from towline.task_status where group_id is not null order by service_id";
    until_equal(async || world.column(phases).await, ["settling", "ended"]).await;
    world.cli(&format!("cancel {group}")).await.ok();
    world.outcome(&group).await.is("cancelled");
    assert_eq!(world.value("select state from towline.tasks where service_id = 'web'").await, "succeeded");

    world.sql("update towline.services set settle_seconds = 1").await;
    world.run(UPGRADE, "db").await.is("succeeded");
    world.run("stop", "db").await.is("succeeded");
    world.sql("update towline.services set settle_seconds = 3600").await;
    world.run("start", "db").await.is("succeeded");
}

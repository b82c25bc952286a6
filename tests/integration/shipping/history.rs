//! The history keeps what a rollback needs, and says what each release has changed.

use super::*;

#[tokio::test]
async fn rules_scaling_and_restarts_use_up_no_kept_release() {
    let world = World::new().await;
    world.worker(&[("TOWLINE_KEPT_RELEASES", "2")]).await;
    let service = |image| {
        format!("{{id: web, image: 'localhost/web:{image}', ports: [{{port: 8080, outer: true}}], settle_seconds: 0}}")
    };
    for image in [1, 2] {
        upgrade(&world, &service(image)).await.is("succeeded");
    }
    world.cli("scale web 0 --wait").await.ok();
    world.sql("insert into towline.http_rules (service_id, domain, port) values ('web', 'NAME.test', 8080)").await;
    for round in 0..20 {
        world.sql(&format!("update towline.http_rules set domain = 'd{round}.NAME.test'")).await;
        world.run(if round % 5 == 4 { "restart" } else { "apply_rule" }, "web").await.is("succeeded");
    }
    // Of the second template, the first release and the last good one are left, beside the two newest.
    assert_eq!(world.column("select number from towline.release_history order by 1").await, [1, 2, 7, 22, 23]);
    assert_eq!(world.run("rollback", "web").await.is("succeeded").rolled_back_to, Some(1));
}

#[tokio::test]
async fn one_description_of_a_change_serves_the_diff_the_dry_run_the_outcome_and_the_history() {
    let world = World::with("").await;
    let service = |more| format!("{{id: web, {IDLE}, ports: [{{port: 8080, outer: true}}], {more}}}");
    upgrade(&world, &service("env: [{name: A, value: a}]")).await.is("succeeded");
    let fields =
        "env: [{name: A, value: b}, {name: PW, value: hunter2, secret: true}], http_rules: [{domain: NAME.test}]";
    world.define(&service(fields)).await;
    let changes = format!("env (A changed, PW added), routes ({}.test/ added)", world.name);
    assert_has(&world.cli("diff web").await.ok(), &changes);
    world.run_with(UPGRADE, json!({"service_id": "web", "dry_run": true})).await.is("skipped").notes(&changes);
    world.run(UPGRADE, "web").await.is("succeeded").says(&changes);
    assert_eq!(latest(&world, "changes").await, changes);
    assert_has(&world.cli("history web --diff").await.ok(), &changes);
}

#[tokio::test]
async fn a_canarys_row_has_its_own_image_and_how_it_ended() {
    let world = World::with("").await;
    upgrade(&world, &web("localhost/web:1", "")).await.is("succeeded");
    let canary = async |image| {
        world.define(&web(image, "")).await;
        world.run_with("canary", json!({"service_id": "web", "weight": 50})).await
    };
    canary("localhost/crash:1").await.is("failed/crash_loop");
    canary("localhost/web:2").await.is("succeeded");
    world.run("abort", "web").await.is("succeeded");
    world.run("restart", "web").await.is("succeeded").says("the rollback holds (localhost/web:1)");
    canary("localhost/web:2").await.is("succeeded");
    assert_eq!(latest(&world, "canary_state").await, "standing");
    assert_eq!(world.cli_json("status web").await["image"], "localhost/web:1");
    world.run("promote", "web").await.is("succeeded");

    let rows = "select concat_ws(' ', image, good, canary_state) from towline.release_history
                where canary_weight is not null order by number";
    let expected = ["localhost/crash:1 f failed", "localhost/web:2 f aborted", "localhost/web:2 t promoted"];
    assert_eq!(world.column(rows).await, expected);
}

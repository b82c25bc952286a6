//! Which crashes fail a release: those that come late do, and those that aren't its fault don't.

use crate::support::*;

/// It serves for four seconds at a time.
const SHORT_LIVED: &str = "command: [sh, -c, 'httpd -p 8080 -h /www; sleep 4; echo out of luck; exit 7']";

#[tokio::test]
async fn a_release_that_serves_and_then_exits_is_rolled_back_and_is_not_good() {
    let world = World::with(&format!("{{id: web, {WEB}, replicas: 2}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.define(&format!("{{id: web, {WEB}, replicas: 2, {SHORT_LIVED}}}")).await;

    let upgrade = world.run("rolling_upgrade", "web").await.is("failed/crash_loop");
    let upgrade = upgrade.says("did not stay up for 10 s").says("with code 7").says("out of luck");
    assert_eq!(upgrade.rolled_back_to, Some(1));
    assert_eq!(world.column("select good from towline.releases order by number").await, [true, false, true]);
    until_page(&world.service_url("web").await, None, "v1").await;
}

#[tokio::test]
async fn settling_is_outside_the_deadline_and_holds_up_the_line_but_no_slot() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {WEB}}}, {{id: other, {IDLE}}}")).await;
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    world.run("start", "web").await.is("succeeded");
    world.define(&format!("{{id: web, {WEB}, memory: 32, settle_seconds: 30, timeout_seconds: 25}}")).await;

    let upgrade = world.send("rolling_upgrade", "web").await;
    let scaling = world.send("horizontal_scaling", "web").await;
    world.progress(&upgrade, "must stay up for 30 s").await;
    world.run("start", "other").await.is("succeeded");
    world.task(&upgrade).await.unwrap().is("running");
    world.task(&scaling).await.unwrap().is("queued");
    world.outcome(&upgrade).await.is("succeeded");
    let took = format!("select finished_at - started_at >= '30 s' from towline.tasks where id = '{upgrade}'");
    assert_eq!(world.value(&took).await, true);
}

#[tokio::test]
async fn a_release_that_was_superseded_while_it_settled_is_nothing_to_roll_back_to() {
    let world = World::with(&format!("{{id: web, {WEB}}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.sql("update towline.services set image = 'localhost/web:2', settle_seconds = 600").await;
    let unproven = world.send("rolling_upgrade", "web").await;
    world.progress(&unproven, "must stay up").await;

    world.sql("update towline.services set image = 'localhost/crash:1'").await;
    assert_eq!(world.run("rolling_upgrade", "web").await.is("failed/crash_loop").rolled_back_to, Some(1));
    world.outcome(&unproven).await.is("superseded");
}

#[tokio::test]
async fn crashes_do_not_count_while_a_dependency_is_away() {
    let needs_db =
        "command: [sh, -c, 'trap exit TERM; timeout 2 wget -q -O- db:8080 || exit 1; httpd -f -p 8080 & wait']";
    let world = World::with(&format!("{{id: db, {WEB}}}, {{id: app, {WEB}, depends_on: [db], {needs_db}}}")).await;
    let start = world.send("start", "app").await;
    let waiting = world.progress(&start, "keeps exiting").await;
    waiting.says("while what it depends on is not ready: db");

    world.run("start", "db").await.is("succeeded");
    world.outcome(&start).await.is("succeeded");
}

#[tokio::test]
async fn a_crash_loop_fails_early_beside_a_ready_dependency_unless_fail_fast_is_off() {
    let crashing = "image: localhost/crash:1, ports: [{port: 1}], depends_on: [db]";
    let world = World::with(&format!(
        "{{id: db, {WEB}}}, {{id: hasty, {crashing}}},
         {{id: patient, {crashing}, fail_fast: false, timeout_seconds: 20}}"
    ))
    .await;
    world.run("start", "db").await.is("succeeded");
    let patient = world.send("start", "patient").await;
    world.run("start", "hasty").await.is("failed/crash_loop");
    world.outcome(&patient).await.is("timed_out/crash_loop").says("gave up after 20 s").says("fatal: no config");
}

#[tokio::test]
async fn a_pod_that_its_liveness_probe_ends_once_while_it_settles_fails_the_release() {
    let world = World::with(&format!("{{id: web, {WEB}}}")).await;
    world.run("start", "web").await.is("succeeded");
    // The file is in the container, so the second run is healthy for good. On a busy node a probe's command
    // takes longer than the default timeout, and would end the container too early.
    let liveness =
        "probes: {liveness: {command: [test, '!', -e, /tmp/ill], period: 1, timeout: 60, failure_threshold: 1}}";
    world.define(&format!("{{id: web, {WEB}, {liveness}, settle_seconds: 40}}")).await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "must stay up").await;
    world.exec("web", None, "touch /tmp/ill").await;
    let failure = world.outcome(&upgrade).await.is("failed/crash_loop").says("it failed its liveness probe");
    assert_eq!(failure.rolled_back_to, Some(1));
}

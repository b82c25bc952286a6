//! Releases that are up, and judged by their answers or their check.

use crate::support::{journal::Journal, *};

/// The service `web`, which answers `/cgi-bin/page` with that status, and says so in its log.
fn answering(status: u16, fields: &str) -> String {
    let page = format!("#!/bin/sh\necho 'no such column' >&2; printf 'Status: {status} X\\r\\n\\r\\n{status}'\n");
    let service = json!({
        "id": "web", "image": "localhost/web:1", "ports": [{"port": 8080, "outer": true}], "settle_seconds": 2,
        "http_rules": [{"domain": "NAME.test"}, {"domain": "NAME.test", "path": "/cgi-bin/page"}],
        "config_files": [{"path": "/www/cgi-bin/page", "content": page, "executable": true}],
    });
    format!("{{{fields}{}", &service.to_string()[1..])
}

#[tokio::test]
async fn a_release_that_answers_5xx_goes_back_unless_the_one_before_did_too() {
    let world = World::with(&answering(200, "")).await;
    world.run("start", "web").await.is("succeeded");
    world.define(&answering(500, "")).await;
    let task = world.run("rolling_upgrade", "web").await.is("failed/bad_answers");
    let task = task.says("answer GET /cgi-bin/page on port 8080 with 500").says("no such column");
    assert_eq!(task.rolled_back_to, Some(1));
    assert_eq!(world.value("select good from towline.release_history where number = 2").await, false);

    world.define(&answering(500, "fail_fast: false, ")).await;
    world.run("rolling_upgrade", "web").await.is("succeeded");
    world.define(&answering(503, "")).await;
    world.run("rolling_upgrade", "web").await.is("succeeded");
}

#[tokio::test]
async fn a_broken_release_is_no_measure_for_the_one_that_supersedes_it() {
    let world = World::with(&answering(200, "")).await;
    world.run("start", "web").await.is("succeeded");
    world.define(&answering(500, "").replace(r#""settle_seconds":2"#, r#""settle_seconds":600"#)).await;
    let first = world.send("rolling_upgrade", "web").await;
    world.progress(&first, "must stay up").await;
    world.define(&answering(502, "")).await;
    let second = world.run("rolling_upgrade", "web").await.is("failed/bad_answers").says("with 502");
    assert_eq!(second.rolled_back_to, Some(1));
    world.outcome(&first).await.is("superseded");
}

#[tokio::test]
async fn a_stop_drops_a_release_that_was_not_judged_yet() {
    let world = World::with(&answering(200, "")).await;
    world.run("start", "web").await.is("succeeded");
    world.define(&answering(500, "").replace(r#""settle_seconds":2"#, r#""settle_seconds":600"#)).await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "must stay up").await;
    world.run("stop", "web").await.is("succeeded").says("release 1 stays");
    world.run_with("start", json!({"service_id": "web", "current": true})).await.is("succeeded");
    until_page(&format!("{INGRESS}/cgi-bin/page"), Some(&format!("{}.test", world.name)), "200").await;
}

#[tokio::test]
async fn a_canary_that_answers_5xx_gets_no_request() {
    let world = World::with(&answering(200, "")).await;
    world.run("start", "web").await.is("succeeded");
    let (host, url) = (format!("{}.test", world.name), format!("{INGRESS}/cgi-bin/page"));
    until_page(&url, Some(&host), "200").await;
    world.define(&answering(500, "canary: [{weight: 50, seconds: 600}], ")).await;
    let upgrade = async {
        world.run("rolling_upgrade", "web").await.is("failed/bad_answers").says("the canary is aborted");
    };
    assert_all_served(&under_traffic(&url, Some(&host), upgrade).await);

    // One that goes bad later is not promoted, though fresh pods of it would answer well.
    let later = answering(200, "").replace("Status: 200 X", "Status: '$(test -e /tmp/bad && echo 500 || echo 200)' X");
    world.define(&later).await;
    world.run_with("canary", json!({"service_id": "web", "weight": 0})).await.is("succeeded");
    world.kubectl("exec deployment/web-canary -- touch /tmp/bad").await;
    world.run("promote", "web").await.is("failed/bad_answers").says("the canary is aborted");
}

/// The service `web`, whose check writes what its target answers, and fails unless that is `wanted`.
fn checked(journal: &Journal, version: u32, wanted: &str, fields: &str) -> String {
    let check = journal.command(&format!(
        "page=$(wget -qO- http://$TOWLINE_TARGET/); note $page; echo got $page; [ $page = {wanted} ]"
    ));
    format!(
        "{{id: web, image: localhost/web:{version}, ports: [{{port: 8080, inner: false}}], settle_seconds: 0,
          check_command: {check}, {fields}}}"
    )
}

#[tokio::test]
async fn a_release_is_good_only_once_its_check_has_passed() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    world.define(&checked(&journal, 1, "none", "")).await;
    world.run("start", "web").await.is("failed/check_failed").says("got v1").says("stays up for inspection");
    world.run("start", "web").await.is("failed/check_failed");
    world.define(&checked(&journal, 1, "v1", "")).await;
    world.run("rolling_upgrade", "web").await.is("succeeded").says("its check has passed");
    world.run("rolling_upgrade", "web").await.is("skipped");
    world.define(&checked(&journal, 1, "other", "")).await;
    world.run("rolling_upgrade", "web").await.is("failed/check_failed").says("rolled back to release 2");
    let good = "select good from towline.release_history order by number";
    assert_eq!(world.column(good).await, [false, true, false, true]);

    world.define(&checked(&journal, 2, "v1", "")).await;
    let task = world.run("rolling_upgrade", "web").await.is("failed/check_failed").says("exited with code 1");
    assert_eq!((task.rolled_back_to, &*world.image("web").await), (Some(4), "localhost/web:1"));
    assert_eq!(journal.lines(), ["v1", "v1", "v1", "v1", "v2"]);
    until_equal(async || world.objects("services", "web").await.len(), 0).await;
}

#[tokio::test]
async fn a_failed_check_holds_back_the_dependants() {
    let db = "{id: db, image: localhost/web:1, check_command: [sh, -c, 'exit 3']}";
    let world = World::with(&format!("{db}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    let group = world.run_with("group_start", json!({"tenant_id": world.name})).await;
    group.is("failed/members_failed").says("exited with code 3").says("held back: web");
    assert!(world.inventory("web").await.is_empty());
}

#[tokio::test]
async fn a_canary_is_checked_before_it_takes_traffic_and_after_each_step() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    world.define(&format!("{{id: web, {WEB}, settle_seconds: 0}}")).await;
    world.run("start", "web").await.is("succeeded");
    let check = journal.command("hold $(wget -qO- http://${TOWLINE_TARGET}/); exit $(cat /etc/verdict)");
    let define = async |verdict: u32| {
        let service = format!(
            "{{id: web, image: localhost/web:2, ports: [{{port: 8080, outer: true}}], settle_seconds: 0,
              check_command: {check}, config_files: [{{path: /etc/verdict, content: '{verdict}'}}],
              canary: [{{weight: 50, seconds: 1}}]}}"
        );
        world.define(&service).await;
    };
    define(1).await;
    let held = world.send("rolling_upgrade", "web").await;
    journal.until_written("v2").await;
    let phase = format!("select phase from towline.task_status where id = '{held}'");
    until_equal(async || world.value(&phase).await, "checking").await;
    // A check is no reason to keep an abort waiting.
    world.run("abort", "web").await.is("succeeded");
    world.outcome(&held).await.is("superseded").says("the check was ended before it finished");

    journal.open("v2");
    world.run("rolling_upgrade", "web").await.is("failed/check_failed").says("the canary is aborted");
    define(0).await;
    world.run("rolling_upgrade", "web").await.is("succeeded");
    assert_eq!(journal.lines(), ["v2"; 5]);
    assert_eq!(world.image("web").await, "localhost/web:2");
}

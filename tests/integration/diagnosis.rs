//! Failures name their cause: early if they are hopeless, and at the deadline if they might heal.

use crate::support::*;

#[tokio::test]
async fn a_crash_loop_shows_its_exit_code_and_log_but_no_secret() {
    let world = World::with(
        r#"{id: app, image: localhost/pause:1, ports: [{port: 1}], env: [{name: PW, value: hunter2, secret: true}],
            command: [sh, -c, 'echo starting; printf "no login with $PW \033[2J\0"; exit 3']}"#,
    )
    .await;
    world.listen(Some("status.#")).await;
    let printed = world.cli("start app --wait").await.exits(1);
    for part in [
        "failed (crash_loop)",
        "with code 3",
        "stays up for inspection",
        "| starting",
        r"no login with [secret] \u{1b}[2J",
    ] {
        assert_has(&printed, part);
    }
    assert_eq!(world.objects("pods", "app").await.len(), 1);
    world.event("status.abnormal.app").await;
    let events_and_resources = "select concat((select jsonb_agg(e) from towline.task_events e),
                                              (select jsonb_agg(r) from towline.resources r))";
    let recorded = world.value(events_and_resources).await;
    assert!(!(text(&recorded) + &world.logs()).contains("hunter2"));
}

/// The runtime stores a line in parts of 16 KiB, and the last ten of this log begin within the secret.
#[tokio::test]
async fn a_read_that_begins_within_a_long_line_shows_no_rest_of_a_secret() {
    let world = World::with(
        r#"{id: app, image: localhost/pause:1, ports: [{port: 1}], env: [{name: PW, value: hunter2, secret: true}],
            command: [sh, -c, 'printf "%16382s$PW is it\n" x; seq 9; exit 3']}"#,
    )
    .await;
    let rest = "| [secret] is it\n";
    assert_has(&world.cli("start app --wait").await.exits(1), rest);
    until_true("`logs` has it", async || world.cli("logs app --tail 10").await.stdout.contains(rest)).await;
}

#[tokio::test]
async fn a_resize_that_runs_out_of_memory_is_rolled_back() {
    let hungry = "trap exit TERM; x=$(head -c 30000000 /dev/zero | tr '\\\\0' x); httpd -f -p 8080 & wait";
    let world = World::with(&format!(r#"{{id: app, {WEB}, memory: 256, command: [sh, -c, "{hungry}"]}}"#)).await;
    world.run("start", "app").await.is("succeeded");
    world.sql("update towline.services set memory = 20").await;
    assert_eq!(world.run("vertical_scaling", "app").await.is("failed/out_of_memory").rolled_back_to, Some(1));
}

#[tokio::test]
async fn a_release_that_was_good_once_and_fails_now_is_rolled_back() {
    let command = "command: [sh, -c, '[ -e /v/new-format$READS ] && exit 1; trap exit TERM; sleep 999 & wait']";
    let app =
        format!("id: app, image: localhost/pause:1, min_ready_seconds: 3, {command}, volumes: [{{name: v, path: /v}}]");
    let world = World::with(&format!("{{{app}}}")).await;
    world.run("start", "app").await.is("succeeded");
    world.define(&format!("{{{app}, env: [{{name: READS, value: it}}]}}")).await;
    world.run("rolling_upgrade", "app").await.is("succeeded");
    world.exec("app", None, "touch /v/new-format").await;
    assert_eq!(world.run("rollback", "app").await.is("failed/crash_loop").rolled_back_to, Some(2));
}

#[tokio::test]
async fn pods_that_the_namespace_forbids_fail_early() {
    let world = World::with(&format!("{{id: web, {WEB}}}, {{id: db, kind: stateful, {WEB}}}")).await;
    world.create_namespace(json!({"pod-security.kubernetes.io/enforce": "restricted"})).await;
    for task in [world.send("start", "web").await, world.send("start", "db").await] {
        world.outcome(&task).await.is("failed/pods_forbidden").says("violates PodSecurity");
    }
}

#[tokio::test]
async fn missing_config_fails_early_and_an_upgrade_mends_it() {
    let world = World::with(&format!(
        "{{id: web, {WEB}, settle_seconds: 0, replicas: 0, env: [{{name: A, value: b, secret: true}}]}}"
    ))
    .await;
    world.run("start", "web").await.is("succeeded");
    world.kubectl("delete secrets --all").await;
    world.sql("update towline.services set replicas = 1").await;
    world.run("horizontal_scaling", "web").await.is("failed/missing_config").says("Secret web-secret-");
    world.run("rolling_upgrade", "web").await.is("succeeded");
}

#[tokio::test]
async fn what_may_heal_is_progress_and_then_the_reason_for_the_timeout() {
    let cases = [
        ("far", format!("{WEB}, node_selector: {{zone: moon}}"), "unschedulable", "didn't match Pod's node affinity"),
        (
            "unbound",
            format!("{WEB}, volumes: [{{name: v, path: /v, storage_class: none}}]"),
            "volume_unavailable",
            "is not bound",
        ),
        ("deaf", STUCK.to_owned(), "probe_failing", "Readiness probe failed"),
    ];
    let world = World::with(
        &Vec::from_iter(cases.iter().map(|(id, fields, ..)| format!("{{id: {id}, {fields}, timeout_seconds: 20}}")))
            .join(","),
    )
    .await;
    let tasks = world.send_all(cases.iter().map(|(id, ..)| ("start", json!({"service_id": id})))).await;
    for (task, (.., code, cause)) in tasks.iter().zip(cases) {
        world.outcome(task).await.is(&format!("timed_out/{code}")).says("gave up after 20 s").says(cause);
        let messages = format!(
            "select string_agg(message, ' ') from towline.task_events where task_id = '{task}' and state = 'running'"
        );
        let progress = world.value(&messages).await;
        assert_has(&text(&progress), cause);
    }
}

#[tokio::test]
async fn one_crash_and_a_slow_start_are_no_failure() {
    let script = "trap exit TERM; [ -e /once/a ] || { touch /once/a; exit 1; }; sleep 8; httpd -f -p 8080 & wait";
    let probes = "probes: {startup: {tcp: true, period: 1, failure_threshold: 60},
                           liveness: {tcp: true, period: 1, failure_threshold: 1}}";
    let world = World::with(&format!(
        r#"{{id: app, {WEB}, command: [sh, -c, "{script}"], {probes},
             volumes: [{{name: once, path: /once, type: memory}}]}}"#
    ))
    .await;
    world.run("start", "app").await.is("succeeded");
    assert_eq!(world.object("pods", "app").await["status"]["containerStatuses"][0]["restartCount"], 1);
}

#[tokio::test]
async fn a_restart_that_times_out_is_rolled_back() {
    let world = World::with(&format!("{{id: web, {WEB}}}")).await;
    world.run("start", "web").await.is("succeeded");
    let pods = world.pod_uids("web").await;
    world.define(&format!("{{id: web, {WEB}, node_selector: {{zone: moon}}, timeout_seconds: 3}}")).await;
    world.run("restart", "web").await.is("timed_out/unschedulable").says("rolled back to release 1");
    assert_eq!(world.pod_uids("web").await, pods);
}

#[tokio::test]
async fn a_container_that_its_liveness_probe_kills_says_so() {
    let probes = "{liveness: {command: [sh, -c, 'echo no pulse; exit 1'], period: 1, failure_threshold: 1},
                   readiness: {tcp: true, port: 1}}";
    let world = World::with(&format!("{{id: app, image: localhost/pause:1, probes: {probes}}}")).await;
    let task = world.run("start", "app").await.is("failed/crash_loop");
    task.says("because it failed its liveness probe: Liveness probe failed: no pulse");
}

#[tokio::test]
async fn an_eviction_is_named_and_not_the_probe_of_the_pod_that_follows() {
    let world = World::with(&format!("{{id: app, {STUCK}, timeout_seconds: 20}}")).await;
    let task = world.send("start", "app").await;
    world.progress(&task, "Readiness probe failed").await;
    let pod = name(&world.object("pods", "app").await);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let path = format!("{}/{pod}/eviction", world.path("pods"));
    assert_eq!(api(reqwest::Method::POST, &path, Some(eviction)).await.0, 201);
    world
        .outcome(&task)
        .await
        .is("timed_out/not_ready")
        .says(&format!("pod {pod} was evicted (EvictionByEvictionAPI)"));
}

#[tokio::test]
async fn a_paused_deployment_and_an_init_container_that_never_ends_are_named() {
    let init = "plugins: [{id: setup, kind: init, image: localhost/pause:1}]";
    let lingering = "command: [httpd, -f, -p, '8080'], grace_seconds: 10";
    let world =
        World::with(&format!("{{id: web, {WEB}, {lingering}}}, {{id: slow, {WEB}, {init}, timeout_seconds: 15}}"))
            .await;
    let slow = world.send("start", "slow").await;
    world.run("start", "web").await.is("succeeded");
    // An upgrade undoes a pause that came before it, so this one comes between the old pod and the new.
    world.sql("update towline.services set strategy = 'recreate', image = 'localhost/web:2' where id = 'web'").await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    let is_leaving = async || world.object("pods", "web").await["metadata"]["deletionTimestamp"].is_string();
    until_true("the old pod is leaving", is_leaving).await;
    world.kubectl("rollout pause deployment/web").await;
    world.progress(&upgrade, "someone has paused Deployment web").await;
    world.outcome(&slow).await.is("timed_out/not_ready").says("init container plugin-setup has not finished");
}

#[tokio::test]
async fn a_quota_fails_early_unless_a_pod_that_holds_it_is_leaving() {
    let lingering =
        "{id: old, image: localhost/pause:1, min_ready_seconds: 0, command: [sleep, '999'], grace_seconds: 18}";
    let world = World::with(&format!("{lingering}, {{id: new, {WEB}}}, {{id: extra, {WEB}}}")).await;
    world.run("start", "old").await.is("succeeded");
    world.set_quota(json!({"pods": "1"})).await;
    world.send("stop", "old").await;
    let new = world.send("start", "new").await;
    world.progress(&new, "exceeded quota").await;
    world.outcome(&new).await.is("succeeded");
    world.run("start", "extra").await.is("failed/pods_forbidden").says("exceeded quota");
}

use crate::support::*;

#[tokio::test]
async fn an_enqueued_task_has_its_id_and_user_and_can_be_found_and_cancelled_before_any_worker_runs() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.listen(Some("succeeded.start.#")).await;
    let enqueue =
        |kind: &str, id: &str| format!(r#"select towline.enqueue('{kind}', '{{"service_id": "web"}}', '{id}', 'mia')"#);
    for (kind, id) in [("start", "a"), ("start", "a"), ("stop", "b")] {
        assert_eq!(world.value(&enqueue(kind, id)).await, id);
    }
    assert_has(&world.try_sql(&enqueue("stop", "a")).await.unwrap_err(), "belongs to a task with other content");
    assert_eq!(
        world.column("select id || ' ' || state from towline.task_status order by id").await,
        ["a queued", "b queued"]
    );
    let shown = world.cli_json("task a").await;
    assert_eq!([&shown["state"], &shown["user"]], ["queued", "mia"]);
    assert_eq!(world.value("select towline.cancel('b')").await, 1);

    world.worker(&[]).await;
    world.outcome("b").await.is("cancelled");
    assert_eq!(body(&world.event("succeeded.start.web").await)["user"], "mia");
    assert_eq!(world.value("select count(*) from towline.tasks where type = 'start'").await, 1);
}

#[tokio::test]
async fn every_command_that_queues_a_task_records_who_ran_it() {
    let mut world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.env.insert("USER".into(), "mia".into());
    let start = text(&world.cli_json("start web --wait").await["id"]);
    let stop = br#"{"type": "stop", "body": {"service_id": "web"}}"#;
    world.cli_with("send - --wait", &[], stop).await.ok();
    world.cli(&format!("retry {start} --wait")).await.ok();
    world.cli("delete web --wait").await.ok();
    assert_eq!(world.column("select username from towline.tasks").await, ["mia"; 4]);
}

#[tokio::test]
async fn a_cancel_task_needs_neither_a_turn_nor_a_slot() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {STUCK}}}")).await;
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let start = world.send("start", "web").await;
    let behind = world.send("refreshhpa", "web").await;
    let cancel = async |task: &str| world.run_with("cancel", json!({"task_id": task})).await;

    let open = {
        until("it is recorded", async || world.task(&behind).await).await;
        world.begin(&format!("select from towline.tasks where id = '{behind}' for update")).await
    };
    cancel(&behind).await.is("failed/task_locked");
    open.roll_back().await;
    world.run_with("cancel", json!({"task_id": behind, "tenant_id": "other"})).await.is("rejected/wrong_tenant");
    cancel(&behind).await.is("succeeded").says("is cancelled");
    cancel(&behind).await.is("skipped").says("already ended");
    cancel("unknown").await.is("failed/task_not_found");
    world.progress(&start, "ready 0/1").await;
    cancel(&start).await.is("succeeded");
    world.outcome(&start).await.is("cancelled");
}

#[tokio::test]
async fn a_group_is_running_while_its_members_are_and_tells_its_progress() {
    let world = World::with(&format!("{{id: db, {IDLE}}}, {{id: web, {GATED}, depends_on: [db]}}")).await;
    world.listen(Some("*.group_start.-")).await;
    let group = world.send_with("group_start", json!({"tenant_id": world.name})).await;
    let shown = format!("select state || ': ' || message from towline.task_status where id = '{group}'");
    until_equal(async || world.value(&shown).await, "running: 1 of 2 services ended").await;
    assert_eq!(world.cli_json(&format!("task {group}")).await["state"], "running");
    assert_has(&world.cli("tasks --state running").await.ok(), "group_start");
    assert!(!world.cli("tasks --state queued").await.ok().contains("group_start"));

    world.open_gate("web").await;
    world.outcome(&group).await.is("succeeded");
    let timeline = format!("select message from towline.task_events where task_id = '{group}' order by id");
    let messages = ["0 of 2 services ended", "1 of 2 services ended", "2 of 2 services done"];
    assert_eq!(world.column(&timeline).await, messages);
    assert_eq!(body(&world.event("running.group_start.-").await)["id"], group);
}

#[tokio::test]
async fn a_task_for_another_version_writes_nothing_also_in_a_group() {
    let world = World::with(&format!("{{id: web, {IDLE}, version: b}}, {{id: api, {IDLE}, version: a}}")).await;
    for kind in ["start", "restart", "rolling_upgrade", "canary"] {
        let task = world.run_with(kind, json!({"service_id": "web", "if_version": "a", "weight": 1})).await;
        task.is("failed/version_mismatch").says("for version a, but SQL has b");
    }
    let group = world.run_with("group_upgrade", json!({"tenant_id": world.name, "if_version": "a"})).await;
    group.is("failed/members_failed").says("1 of 2 services done");
    assert!(world.inventory("web").await.is_empty());
    assert_has(&world.cli("upgrade web --if-version b --wait").await.ok(), "started");
}

#[tokio::test]
async fn a_restart_of_what_is_current_does_not_ship_what_was_rolled_back() {
    let world = World::with(&format!("{{id: web, {WEB}, settle_seconds: 0}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.sql("update towline.services set image = 'localhost/crash:1', replicas = 3").await;
    world.run("rolling_upgrade", "web").await.is("failed/crash_loop");
    let before = world.pod_uids("web").await;

    assert_has(&world.cli("restart web --current --wait").await.ok(), "restarted as it was released");
    assert_eq!(world.image("web").await, "localhost/web:1");
    assert!(world.pod_uids("web").await.is_disjoint(&before));
    until_page(&world.service_url("web").await, None, "v1").await;
}

#[tokio::test]
async fn pruning_stops_what_left_the_file_unless_it_is_needed_and_deletes_nothing() {
    let world = World::new().await;
    world.worker(&[]).await;
    world.define_other_tenant().await;
    world.run("start", "other").await.is("succeeded");
    let web = format!("{{id: web, {IDLE}, depends_on: [db]}}");
    let others = format!(
        "{{id: db, {IDLE}, depends_on: [disk]}}, {{id: disk, {IDLE}}},
         {{id: old, {IDLE}, volumes: [{{name: v, path: /v}}]}}"
    );
    world.deploy(&world.file(&format!("{web}, {others}"))).await.ok();
    let open = async || world.column("select service_id from towline.service_states where open order by 1").await;
    let prune = async |service: &str| world.cli_with("deploy -f - --prune", &[], world.file(service).as_bytes()).await;

    assert_has(&world.deploy(&world.file(&web)).await.exits(0), "--prune stops them: old");
    assert_has(&prune(&web.replace("id: web", "id: web, kind: stateful")).await.exits(1), "nothing was pruned");
    assert_eq!(open().await.len(), 5);
    assert_has(&prune(&web).await.exits(0), "need them: db, disk");
    assert_eq!(open().await, ["db", "disk", "other", "web"]);
    assert_eq!(world.inventory("old").await, ["persistentvolumeclaims"]);
    world.run("start", "old").await.is("succeeded");
}

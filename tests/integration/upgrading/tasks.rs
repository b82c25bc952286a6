//! The tasks that a released version has left queued or half run are finished by the current one.

use super::*;

const FILE: &str = "config_files: [{path: /etc/app.conf, content: a}]";

async fn queued_and_half_run_tasks_end_rightly(version: Released) {
    let mut world = World::released(version).await;
    let leaver = format!("{}-leaver", world.name);
    world
        .define(&format!(
            "{{id: starting, {GATED}}}, {{id: dependant, {IDLE}, depends_on: [starting]}},
             {{id: undoing, {GATED}, strategy: recreate}},
             {{id: stopping, {IDLE}, {FILE}}}, {{id: removing, {IDLE}, {FILE}}}"
        ))
        .await;
    let tenant = format!("tenant: {{id: leaver, namespace: {leaver}}}");
    world.define_file(&format!("{tenant}\nservices: [{{id: leaving, {IDLE}, {FILE}}}]")).await.ok();
    let released = world.worker(&[]).await;
    let first_start = world.send("start", "undoing").await;
    for service in ["stopping", "removing", "leaving"] {
        world.run("start", service).await.is("succeeded");
        world.set_undeletable("configmaps", service, true).await;
    }
    world.open_gate("undoing").await;
    world.outcome(&first_start).await.is("succeeded");

    // Each of the decisions that the release stores is cut off once.
    world.define("{id: undoing, image: Not/Valid, strategy: recreate}").await;
    let undo = world.send("rolling_upgrade", "undoing").await;
    let members = json!({"services": [{"service_id": "starting"}, {"service_id": "dependant"}]});
    let group = world.send_with("group_start", members).await;
    let stop = world.send("stop", "stopping").await;
    let gc = text(&world.cli_json("delete removing").await["id"]);
    let delete_tenant = text(&world.cli_json("delete --tenant leaver").await["id"]);
    for task in [&stop, &gc, &delete_tenant] {
        let has_decided = format!("select decision is not null from towline.tasks where id = '{task}'");
        until_equal(async || world.value(&has_decided).await, true).await;
    }
    let is_going_back = "select max(restores) from towline.releases where service_id = 'undoing'";
    until_equal(async || world.value(is_going_back).await, 1).await;
    until_equal(async || world.objects("pods", "starting").await.len(), 1).await;
    let pod = world.pod_uids("starting").await;
    let in_the_ledger = world.send("start", "stopping").await;
    until("the task is in the ledger", async || world.task(&in_the_ledger).await).await;
    world.end_worker(&released, "KILL").await;
    let in_the_inbox = world.enqueue("refreshhpa", json!({"service_id": "starting"})).await;
    let in_the_broker = world.send("restart", "dependant").await;

    world.install_current();
    world.worker(&[]).await;
    for service in ["stopping", "removing", "leaving"] {
        world.set_undeletable("configmaps", service, false).await;
    }
    world.open_gate("starting").await;
    until_equal(async || world.image("undoing").await, "localhost/pause:1").await;
    world.open_gate("undoing").await;

    assert_eq!(world.outcome(&undo).await.is("failed/image_pull").rolled_back_to, Some(1));
    world.outcome(&delete_tenant).await.is("succeeded").says(&format!("deleted namespace {leaver}"));
    for task in [group, stop, gc, in_the_ledger, in_the_broker] {
        world.outcome(&task).await.is("succeeded").cost_no_attempt();
    }
    world.outcome(&in_the_inbox).await.is("skipped");
    world.until_all_ended().await;
    assert_eq!(world.pod_uids("starting").await, pod);
    assert_eq!(world.inventory("stopping").await, ["configmaps", "deployments", "services"]);
    assert!(world.inventory("removing").await.is_empty() && world.inventory("leaving").await.is_empty());
}

#[tokio::test]
async fn queued_and_half_run_tasks_end_rightly_from_schema_7() {
    queued_and_half_run_tasks_end_rightly(Released::Schema7).await;
}

#[tokio::test]
async fn queued_and_half_run_tasks_end_rightly_from_schema_47() {
    queued_and_half_run_tasks_end_rightly(Released::Schema47).await;
}

#[tokio::test]
async fn half_run_commands_and_canary_steps_go_on_from_schema_47_and_run_once() {
    let (mut world, journal) = (World::released(Released::Schema47).await, Journal::new().await);
    let stepping = |version: u8| {
        format!(
            "{{id: stepping, image: localhost/web:{version}, ports: [{{port: 8080}}], settle_seconds: 0,
               canary: [{{weight: 50, seconds: 8}}], release_command: {}}}",
            journal.command(&format!("note step{version}"))
        )
    };
    let released = world.worker(&[]).await;
    let first = [stepping(1), migrating(&journal, "v1", "note $V"), format!("{{id: idle, {IDLE}}}")];
    world.deploy(&world.file(&first.join(", "))).await.ok();

    let once = format!("{{id: once, kind: job, image: localhost/web:1, command: {}}}", journal.command("hold once"));
    world.define(&[stepping(2), migrating(&journal, "v2", "hold $V"), once].join(", ")).await;
    let mut tasks = vec![
        world.send("rolling_upgrade", "migrating").await,
        world.send("start", "once").await,
        world.send_with("run", json!({"service_id": "idle", "command": journal.command("hold run")})).await,
    ];
    for line in ["v2", "once", "run"] {
        journal.until_written(line).await;
    }
    tasks.push(world.send("rolling_upgrade", "stepping").await);
    let is_in_its_step = "select decision ? 'held_since' from towline.tasks
                          where service_id = 'stepping' and state = 'running'";
    until_equal(async || world.value(is_in_its_step).await, true).await;
    world.end_worker(&released, "KILL").await;

    world.install_current();
    world.worker(&[]).await;
    for line in ["v2", "once", "run"] {
        journal.open(line);
    }
    for task in &tasks {
        world.outcome(task).await.is("succeeded").cost_no_attempt();
    }
    world.outcome(&tasks[3]).await.says("its canary was promoted");
    assert_eq!(world.exec("migrating", None, "echo $V").await.trim(), "v2");
    assert_eq!(world.object("deployments", "stepping").await["status"]["readyReplicas"], 1);
    assert_eq!(world.image("stepping").await, "localhost/web:2");
    let mut lines = journal.lines();
    lines.sort();
    assert_eq!(lines, ["once", "run", "step1", "step2", "v1", "v2"]);
}

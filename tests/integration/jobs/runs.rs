use super::*;

#[tokio::test]
async fn a_long_run_holds_up_neither_its_line_nor_a_slot_and_keeps_its_config() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let define = async |version| {
        let files = format!("config_files: [{{path: /etc/v, content: file{version}}}]");
        world.define(&format!("{{id: web, {WEB}, settle_seconds: 0, {files}}}")).await;
    };
    define(1).await;
    world.run_with("run", json!({"service_id": "web", "command": ["true"]})).await.is("failed/release_not_found");
    world.run("start", "web").await.is("succeeded");
    world.run("run", "web").await.is("rejected/bad_message").says("missing `command`");

    define(2).await;
    let run = world.send_run("web", journal.command("hold a; echo $(cat /etc/v)")).await;
    world.run("rolling_upgrade", "web").await.is("succeeded");
    world.run("stop", "web").await.is("succeeded");
    journal.until_written("a").await;
    assert_eq!(world.objects("configmaps", "web").await.len(), 1);
    journal.open("a");
    let run = world.outcome(&run).await.is("succeeded").says("exited with code 0. Its last lines:\nfile1");
    assert_eq!(run.release, Some(1));

    // A stopped service will do, and a clean-up ends its jobs.
    world.sql("update towline.services set replicas = 0").await;
    for (kind, gate) in [("service_gc", "b"), ("delete_tenant", "c")] {
        let run = world.send_run("web", journal.command(&format!("hold {gate}"))).await;
        journal.until_written(gate).await;
        world.run_with(kind, json!({"service_id": "web", "tenant_id": world.name})).await.is("succeeded");
        assert!(world.job_pods().await.is_empty());
        world.outcome(&run).await.is("failed/job_failed").says("was lost");
        world.run("start", "web").await.is("succeeded");
    }
}

#[tokio::test]
async fn the_command_line_streams_a_run_and_exits_as_it_ends() {
    let (world, journal) = (World::with(&format!("{{id: web, {IDLE}, {PASSWORD}}}")).await, Journal::new().await);
    world.listen(Some("running.run.web")).await;
    world.run("start", "web").await.is("succeeded");
    let command = journal.command(r"echo first $PASSWORD; hold a; printf '\033[2Jlast'");
    let words = command.as_array().unwrap().iter().map(text);
    let mut running = Following::new(&world, ["run", "web", "--wait", "--"].map(String::from).into_iter().chain(words));
    assert_eq!(running.line().await, "first [secret]");
    journal.open("a");
    assert_eq!(running.line().await, "\\u{1b}[2Jlast");
    assert_eq!(running.end().await, (String::new(), 0));
    until_true("an event has the output", async || {
        body(&world.take("listener").await)["message"] == "the job prints:\nfirst [secret]"
    })
    .await;

    assert_has(
        &world.cli("run web --wait -- false").await.exits(1),
        "failed (job_failed): the command exited with code 1",
    );
    assert_has(&world.cli("run web --wait -- nonesuch").await.exits(1), "could not be started");
    assert_eq!(world.cli("run web --wait -- echo $(PASSWORD)").await.ok(), "$(PASSWORD)\n");
    world.until_jobs_are_gone().await;
    assert_has(&world.cli("logs web").await.exits(0), " | $(PASSWORD)\n");
    let too_many = world.cli("run web --wait -- seq 1000").await;
    assert!(too_many.stdout.ends_with("\n1000\n") && too_many.stdout.lines().all(|line| line.parse::<u32>().is_ok()));
    assert_has(&too_many.stderr, "[some output is left out here]");
    assert_has(&world.cli("run web --timeout 0 -- true").await.exits(2), "from 1s to 24h");
}

#[tokio::test]
async fn of_a_flood_of_output_only_the_end_is_passed_on() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.run("start", "web").await.is("succeeded");
    let script = "seq 100000; head -c 1000000 /dev/zero | tr '\\0' x; echo; echo done";
    world.outcome(&world.send_run("web", json!(["sh", "-c", script])).await).await.is("succeeded").says("done");
    let longest = "select max(length(message)) from towline.task_events";
    assert!(world.value(longest).await.as_u64().unwrap() < 17_000);
    assert_has(&text(&world.value("select output from towline.runs").await), "[some output is left out here]");
}

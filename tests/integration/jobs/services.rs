//! Services of the kind `job`.

use super::*;
use crate::support::browser::Browser;

fn job(command: &Value, fields: &str) -> String {
    format!("{{id: task, kind: job, image: localhost/web:1, command: {command}, {fields}}}")
}

#[tokio::test]
async fn a_job_gates_its_dependants_and_runs_at_each_start_and_change() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    let define = async |script, fields| {
        world
            .define(&format!("{}, {{id: web, {IDLE}, depends_on: [task]}}", job(&journal.command(script), fields)))
            .await;
    };
    let member = async |group: &str, service| {
        let id = format!("select id from towline.tasks where group_id = '{group}' and service_id = '{service}'");
        world.task(&text(&world.value(&id).await)).await.unwrap()
    };
    let all = json!({"tenant_id": world.name});

    define("note bad; exit 2", "retries: 1").await;
    let group = world.run_with("group_start", all.clone()).await.is("failed/members_failed");
    member(&group.id, "task").await.is("failed/job_failed").says("exited with code 2; it was tried 2 times");
    member(&group.id, "web").await.is("failed/dependency_failed");

    define("hold good", "").await;
    let group = world.send_with("group_start", all.clone()).await;
    journal.until_written("good").await;
    member(&group, "web").await.is("queued");
    journal.open("good");
    world.outcome(&group).await.is("succeeded");
    until_equal(async || world.status("task").await, "running").await;

    world.run("rolling_upgrade", "task").await.is("skipped");
    world.run("horizontal_scaling", "task").await.is("skipped");
    world.run("start", "task").await.is("succeeded").says("the job exited with code 0");
    world.run("run", "task").await.is("succeeded");
    define("hold hung", "").await;
    let hung = world.send("rolling_upgrade", "task").await;
    journal.until_written("hung").await;
    define("note changed", "").await;
    let rendered = world.cli("render task").await.ok();
    assert_has(&rendered, "kind: Job");
    assert_has(&rendered, "changed");
    world.run("rolling_upgrade", "task").await.is("succeeded");
    world.outcome(&hung).await.is("superseded").says("the job was ended before it finished");
    assert_eq!(journal.lines(), ["bad", "bad", "good", "good", "good", "hung", "changed"]);
    world.assert_no_drift().await;
    world.run("stop", "task").await.is("succeeded");
    until_equal(async || world.status("task").await, "closed").await;
}

#[tokio::test]
async fn a_schedule_fires_is_recorded_with_no_worker_and_ends_with_stop() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let worker = world.worker(&[]).await;
    world.listen(Some("scheduled_run.#")).await;
    let fields = format!("schedule: '* * * * *', time_zone: Asia/Kathmandu, {PASSWORD}");
    world.define(&job(&journal.command("note tick; echo '<b>' $PASSWORD; exit 5"), &fields)).await;
    world.run("start", "task").await.is("succeeded").says("scheduled for * * * * *, Asia/Kathmandu");
    world.end_worker(&worker, "TERM").await;
    let spec = world.object("cronjobs", "task").await["spec"].take();
    assert_eq!([&spec["timeZone"], &spec["concurrencyPolicy"]], ["Asia/Kathmandu", "Forbid"]);

    // A minute is all the patience that one wait has.
    let is_due = async || jiff::Timestamp::now().as_second() % 60 > 50 || journal.count("tick") > 0;
    until_true("the next minute is near", is_due).await;
    let has_failed = |job: &Value| job["status"]["failed"] == 1;
    until_true("a run has ended", async || world.objects("jobs", "task").await.iter().any(has_failed)).await;
    let worker = world.worker(&[]).await;
    let event = body(&world.event("scheduled_run.failed.task").await);
    assert_eq!([&event["exit_code"], &event["output"]], [&json!(5), &json!("<b> [secret]\n")]);
    assert!(crate::publishers::conforms(&world, "run-event", &event).await);
    assert_eq!(world.runs().await[0], "schedule failed 5");
    until_equal(async || world.status("task").await, "abnormal").await;

    let status = world.cli("status task").await.ok();
    for part in ["* * * * * in Asia/Kathmandu", "next run", "the job exited with code 5", "| <b> [secret]"] {
        assert_has(&status, part);
    }
    assert_has(&world.cli(&format!("logs {}", text(&event["run_id"]))).await.ok(), " | <b> [secret]");
    let browser = Browser::new(&world).await;
    browser.open(&format!("{}/services/task", worker.url)).await;
    browser.until_showing(&["in Asia/Kathmandu", "Next run", "exited with code 5", "<b> [secret]"]).await;

    world.define(&job(&json!(["true"]), "schedule: '@yearly'")).await;
    world.run("rolling_upgrade", "task").await.is("succeeded");
    until_equal(async || world.objects("jobs", "task").await.len(), 0).await;
    world.run("run", "task").await.is("succeeded");
    until_equal(async || world.status("task").await, "running").await;
    world.assert_no_drift().await;

    // A run that can never begin doesn't wait for its deadline. This makes one without waiting for its time.
    world.sql("update towline.services set image = 'Not/Valid'").await;
    world.run("rolling_upgrade", "task").await.is("succeeded");
    world.kubectl("create job by-hand --from cronjob/task").await;
    let message = "select message from towline.runs where name = 'by-hand' and state = 'failed'";
    let message = until("it has failed", async || world.value(message).await.as_str().map(str::to_owned)).await;
    assert_has(&message, "Not/Valid");

    world.run("stop", "task").await.is("succeeded");
    assert!(world.objects("cronjobs", "").await.is_empty());
    assert_eq!(world.inventory("task").await, [""; 0]);
    let recorded = world.value("select count(*) from towline.runs where task_id is null").await;
    assert!(recorded.as_u64().unwrap() >= journal.count("tick") as u64);

    world.worker(&[("TOWLINE_RETENTION", "2s")]).await;
    until_equal(async || world.runs().await.len(), 0).await;
}

#[tokio::test]
async fn a_bad_schedule_is_refused_in_a_file_and_fails_before_any_write_from_sql() {
    let world = World::with(&job(&json!(["true"]), "")).await;
    let file = |fields: &str| format!("services:\n  - id: a\n    kind: job\n    image: a\n    {fields}\n");
    let mistakes = [
        ("schedule: 61 * * * *", ":5", "is not a schedule"),
        ("schedule: '@daily'\n    time_zone: Mars/Olympus", ":6", "a time zone"),
        ("time_zone: UTC", ":5", "it goes with a `schedule`"),
        ("ports: [{port: 80}]", ":5", "a job gets no traffic"),
    ];
    for (fields, line, reason) in mistakes {
        let printed = world.define_file(&file(fields)).await.exits(1);
        assert_has(&printed.replace("line ", ":"), line);
        assert_has(&printed, reason);
    }
    for (change, field) in
        [("schedule = 'daily'", "schedule"), ("schedule = '@daily', time_zone = 'CEST'", "time_zone")]
    {
        world.sql(&format!("update towline.services set {change}")).await;
        world.run("start", "task").await.is("failed/invalid_definition").says(field);
    }
    assert_eq!(world.namespace().await["code"], 404);
}

use super::*;

#[tokio::test]
async fn it_runs_once_for_each_new_pod_and_a_failure_changes_nothing() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    let host = format!("{}.test", world.name);
    let printed = world.deploy(&world.file(&migrating(&journal, 1, "note $V; echo migrated"))).await.ok();
    assert_has(&printed, "web | migrated\n");
    until_page(INGRESS, Some(&host), "v1").await;
    world.run("rolling_upgrade", "web").await.is("skipped");
    let (pods, inventory) = (world.pod_uids("web").await, world.inventory("web").await);

    // The job listens on the service's port, and must get none of its requests.
    let script = "echo job >/www/index.html; httpd -p 8080 -h /www; hold $V; echo no table for $PASSWORD; exit 3";
    world.define(&migrating(&journal, 2, script)).await;
    let failure = async {
        let task = world.send("rolling_upgrade", "web").await;
        journal.until_written("v2").await;
        world.progress(&task, "running the release command").await;
        let status = "select concat(status, ' ', ready_replicas, '/', replicas) from towline.service_status";
        assert_eq!(world.value(status).await, "running 1/1");
        journal.open("v2");
        let task = world.outcome(&task).await.is("failed/release_command_failed");
        let task = task.says("exited with code 3. Its last lines:\nno table for [secret]");
        assert_eq!((task.release, task.rolled_back_to), (None, None));
    };
    let answers = under_traffic(INGRESS, Some(&host), failure).await;
    assert_all_served(&answers);
    assert!(answers.iter().all(|(_, page)| page == "v1"));
    world.until_jobs_are_gone().await;
    assert_eq!((world.pod_uids("web").await, world.inventory("web").await), (pods, inventory));

    world.define(&migrating(&journal, 2, "note mended")).await;
    world.run("rolling_upgrade", "web").await.is("succeeded");
    world.run("rollback", "web").await.is("succeeded");
    world.cli("scale web 0 --wait").await.ok();
    assert_eq!(journal.lines(), ["v1", "v2", "mended"]);
    let ends = ["succeeded 0", "failed 3", "succeeded 0"].map(|end| format!("release_command {end}"));
    assert_eq!(world.runs().await, ends);
    assert!(!world.logs().contains("hunter2"));
}

#[tokio::test]
async fn later_tasks_wait_for_it_and_an_overlapping_upgrade_runs_its_own() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    let service = |version| migrating(&journal, version, "hold $V; note end-$(cat /etc/v)");
    let upgrade = async |version| {
        // A task whose pod is up at once could end before it hears of the one behind it.
        world.define(&service(version).replace("settle_seconds: 0", "settle_seconds: 600")).await;
        world.send("rolling_upgrade", "web").await
    };
    let first = upgrade(1).await;
    journal.until_written("v1").await;
    let second = upgrade(2).await;
    until("the second is recorded", async || world.task(&second).await).await;
    journal.open("v1");
    world.outcome(&first).await.is("superseded").says("the release command exited with code 0");

    journal.until_written("v2").await;
    let stop = world.send("stop", "web").await;
    until("the stop is recorded", async || world.task(&stop).await).await;
    journal.open("v2");
    world.outcome(&second).await.is("superseded");
    assert!(["succeeded", "skipped"].contains(&&*world.outcome(&stop).await.state));
    assert_eq!(journal.lines(), ["v1", "end-file1", "v2", "end-file2"]);

    // That pod has had its migration.
    world.define(&service(2)).await;
    world.run("start", "web").await.is("succeeded");
    assert_eq!(journal.lines().len(), 4);
}

#[tokio::test]
async fn only_cancel_and_its_deadline_end_it() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    world.define(&migrating(&journal, 1, "hold $V")).await;
    let task = world.send("start", "web").await;
    journal.until_written("v1").await;
    let run = text(&world.value("select id from towline.runs").await);
    world.cli(&format!("cancel {run}")).await.ok();
    world.outcome(&task).await.is("cancelled").says("the release command was ended before it finished");

    world.define(&migrating(&journal, 2, "echo slow; hold $V")).await;
    world.sql("update towline.services set release_timeout_seconds = 10").await;
    world
        .run("start", "web")
        .await
        .is("timed_out/release_command_failed")
        .says("gave up after 10 s")
        .says("; it was ended")
        .says("slow");
    world.until_jobs_are_gone().await;
    assert_eq!(world.runs().await, ["release_command cancelled", "release_command timed_out"]);
    assert_eq!(world.inventory("web").await, [""; 0]);
}

#[tokio::test]
async fn its_pod_is_locked_down_and_diagnosed_like_any_other() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    let command = journal.command("note $(id -u)-$(ls -d /data /scratch | tr -d '/\\n')");
    let service = format!(
        "{{id: db, kind: stateful, image: localhost/pause:1, replicas: 0, run_as_user: 1000, release_command: {command},
          plugins: [{{id: proxy, image: localhost/pause:1, config: 1}}],
          volumes: [{{name: data, path: /data}}, {{name: scratch, path: /scratch, type: scratch}}]}}"
    );
    world.deploy(&world.file_of("pod_security: restricted", &service)).await.ok();
    assert_eq!(journal.lines(), ["1000-datascratch"]);

    world.sql("update towline.services set image = 'Not/Valid'").await;
    world.run("rolling_upgrade", "db").await.is("failed/image_pull").says("the release command can't start");
    world.sql("update towline.services set image = 'localhost/web:1', service_account = 'nobody'").await;
    world.run("rolling_upgrade", "db").await.is("failed/missing_config").says("nobody");
    assert_eq!(world.image("db").await, "localhost/pause:1");
    world.until_jobs_are_gone().await;
}

#[tokio::test]
async fn a_bad_rollout_still_goes_back_if_the_upgrade_that_superseded_it_fails_its_command() {
    let world = World::with(&format!("{{id: web, {WEB}}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.define(&format!("{{id: web, {STUCK}}}")).await;
    let stuck = world.send("rolling_upgrade", "web").await;
    world.progress(&stuck, "ready 0/1").await;
    world.define("{id: web, image: localhost/web:2, release_command: ['false']}").await;
    assert_has(&world.cli("diff web").await.exits(0), "the release command runs first");
    world.run("rolling_upgrade", "web").await.is("failed/release_command_failed");
    world.outcome(&stuck).await.is("superseded");
    world.until_all_ended().await;
    assert_eq!(world.image("web").await, "localhost/web:1");
}

#[tokio::test]
async fn a_new_command_runs_though_the_pod_is_the_same() {
    let (world, journal) = (World::with(&format!("{{id: web, {IDLE}}}")).await, Journal::new().await);
    world.run("start", "web").await.is("succeeded");
    for script in ["note added", "note changed"] {
        world.define(&format!("{{id: web, {IDLE}, release_command: {}}}", journal.command(script))).await;
        world.run("rolling_upgrade", "web").await.is("succeeded").says("changed its release command");
        world.run("rolling_upgrade", "web").await.is("skipped");
    }
    assert_eq!(journal.lines(), ["added", "changed"]);
}

//! Pods that are taken away, and answer SIGTERM with the code 0.

use super::*;

/// The kubelet measures the use of storage only now and then, so both wait for that side by side.
#[tokio::test]
async fn an_eviction_for_the_use_of_storage_fails_a_job_and_a_release_that_settles() {
    let fields = "image: localhost/web:1, resources: {ephemeral-storage: 1Mi},
        command: [sh, -c, 'trap \"exit 0\" TERM; head -c 3000000 /dev/zero >/big; sleep 999 & wait']";
    let world =
        World::with(&format!("{{id: task, kind: job, {fields}}}, {{id: web, settle_seconds: 200, {fields}}}")).await;
    let (job, web) = (world.send("start", "task").await, world.send("start", "web").await);
    world.outcome(&job).await.is("failed/job_failed").says("was taken away (Evicted").says("ephemeral");
    world.outcome(&web).await.is("failed/not_ready").says("was evicted").says("ephemeral");
}

#[tokio::test]
async fn a_scheduled_run_whose_pod_was_deleted_while_no_worker_watched_is_no_success() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let worker = world.worker(&[]).await;
    let command = journal.command("hold begun");
    let fields = format!("image: localhost/web:1, command: {command}, schedule: '0 0 29 2 *', retries: 1");
    world.define(&format!("{{id: task, kind: job, {fields}}}")).await;
    world.run("start", "task").await.is("succeeded");
    world.end_worker(&worker, "TERM").await;
    world.kubectl("create job by-hand --from cronjob/task").await;
    journal.until_written("begun").await;
    world.kubectl("delete pod --all").await;
    until_equal(async || world.object("jobs", "task").await["status"]["succeeded"].take(), 1).await;

    world.worker(&[]).await;
    until_equal(async || world.runs().await, ["schedule failed"]).await;
    assert_has(&text(&world.value("select message from towline.runs").await), "was taken away");
}

//! One Job for each release command or `run`, wherever its worker dies.

use super::*;
use crate::support::{api_proxy::Meddling, killing::Victim};

#[tokio::test]
async fn a_migration_runs_once_though_its_worker_is_killed_at_every_write() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let mut victim = Victim::new(&world, &[]).await;
    let define = async |version| {
        let service = migrating(&journal, version, "note $V-$(cat /etc/v)");
        world.define(&service.replace("settle_seconds: 0", "replicas: 0")).await;
    };
    define(0).await;
    world.run("start", "web").await.is("succeeded");

    // The Job, its ConfigMap, its Secret, letting it go and deleting it; then the release's first write.
    let places = [Meddling::HoldBefore(0), Meddling::HoldBefore(3), Meddling::HoldBefore(4)];
    for (version, meddling) in (1..).zip(places.into_iter().chain((0..6).map(Meddling::HoldAfter))) {
        define(version).await;
        victim.proxy.set(meddling);
        let task = world.send("rolling_upgrade", "web").await;
        victim.proxy.until_holding().await;
        victim.replace().await;
        world.outcome(&task).await.is("succeeded").says("the release command exited with code 0");
        assert_eq!(journal.count(&format!("v{version}-file{version}")), 1, "killed at {meddling:?}");
    }
    assert_eq!(journal.lines().len(), 10);
    assert_eq!(world.runs().await, ["release_command succeeded 0"; 10]);
    world.until_jobs_are_gone().await;
}

#[tokio::test]
async fn a_command_is_adopted_while_it_runs_and_its_end_is_found_afterwards() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let mut victim = Victim::new(&world, &[]).await;
    world.run("start", "web").await.is("succeeded");
    let task = world.send_run("web", journal.command("echo one; hold a; echo two; exit 4")).await;
    until_equal(async || world.value("select output from towline.runs").await, "one\n").await;

    victim.replace().await;
    world.progress(&task, "runs in pod").await;
    victim.worker.signal("TERM").await;
    world.exit_of(&victim.worker).await;
    journal.open("a");
    until_equal(async || world.object("jobs", "web").await["status"]["failed"].take(), 1).await;
    world.worker(&[]).await;
    world.outcome(&task).await.is("failed/job_failed").says("exited with code 4. Its last lines:\none\ntwo");
    assert_eq!(journal.lines(), ["a"]);
    let printed = "select message from towline.task_events where message like 'the job prints%' order by id";
    assert_eq!(world.column(printed).await, ["the job prints:\none", "the job prints:\ntwo"]);
}

#[tokio::test]
async fn what_is_lost_midway_fails_and_is_never_run_again() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");

    // The command answers SIGTERM with 0.
    let task = world.send_run("web", journal.command("hold pod")).await;
    journal.until_written("pod").await;
    world.kubectl("delete pods -l towline/job-of=web --wait=false").await;
    world.outcome(&task).await.is("failed/job_failed").says("was lost").says("it is not known how far it got");
    world.until_jobs_are_gone().await;

    let task = world.send_run("web", journal.command("hold job")).await;
    journal.until_written("job").await;
    worker.signal("TERM").await;
    world.exit_of(&worker).await;
    world.kubectl("delete jobs --all").await;
    world.worker(&[]).await;
    world.outcome(&task).await.is("failed/job_failed").says("its Job was deleted");
    world.until_jobs_are_gone().await;
    assert_eq!(journal.lines(), ["pod", "job"]);
}

#[tokio::test]
async fn a_migration_outlives_its_task_and_a_retry_does_not_repeat_it() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let worker = world.worker(&[]).await;
    world.define(&migrating(&journal, 1, "hold $V")).await;
    let task = world.send("start", "web").await;
    journal.until_written("v1").await;
    worker.signal("KILL").await;
    world.exit_of(&worker).await;
    let exhausted = r#"{"state": "failed", "code": "attempts_exhausted", "message": "workers died"}"#;
    world.sql(&format!("select towline.end_task('{task}', '{exhausted}')")).await;
    world.worker(&[]).await;

    let retry = world.send("start", "web").await;
    world.progress(&retry, "of an earlier task").await;
    journal.open("v1");
    world.outcome(&retry).await.is("succeeded");
    assert_eq!((journal.lines(), world.runs().await), (vec!["v1".into()], vec![json!("release_command succeeded 0")]));
}

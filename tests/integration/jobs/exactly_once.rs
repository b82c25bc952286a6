//! One Job for each release command or `run`, wherever its worker dies.

use super::*;
use crate::support::{api_proxy::Meddling, killing::*};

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

    define(1).await;
    let upgrade = Target { kind: "rolling_upgrade", body: json!({"service_id": "web"}), namespace: world.name.clone() };
    let (outcome, kills) = victim.run_killed_at_every_write(&[upgrade]).await.remove(0);
    outcome.is("succeeded").says("the release command exited with code 0");
    assert!(kills >= 8, "only {kills} kills");

    // The ledger is also written just before the Job is let go, its pod is let through, and the Job is deleted.
    for (version, writes) in [(2, 3), (3, 4), (4, 5)] {
        define(version).await;
        victim.proxy.set(Meddling::HoldBefore(writes));
        let task = world.send("rolling_upgrade", "web").await;
        victim.proxy.until_holding().await;
        victim.replace().await;
        world.outcome(&task).await.is("succeeded").says("the release command exited with code 0");
    }
    assert_eq!(journal.lines(), ["v0-file0", "v1-file1", "v2-file2", "v3-file3", "v4-file4"]);
    assert_eq!(world.runs().await, ["release_command succeeded 0"; 5]);
    world.until_jobs_are_gone().await;
}

/// Kubernetes makes a second one when the answer to its request for the first is lost.
#[tokio::test]
async fn a_second_pod_of_a_job_never_runs() {
    let (world, journal) = (World::with(&format!("{{id: web, {IDLE}}}")).await, Journal::new().await);
    world.run("start", "web").await.is("succeeded");
    let task = world.send_run("web", journal.command("hold a")).await;
    journal.until_written("a").await;

    // With another controller as its owner, it is not deleted as a surplus before it could start.
    let job = world.object("jobs", "web").await;
    let workload = world.object("deployments", "web").await;
    let mut second = job["spec"]["template"].clone();
    second["metadata"]["name"] = "second".into();
    second["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web",
                                                    "uid": workload["metadata"]["uid"], "controller": true}]);
    world.create("pods", second).await;
    journal.open("a");
    until_equal(async || world.runs().await, ["run succeeded 0"]).await;
    assert_has(&world.kubectl("get pod second").await, "SchedulingGated");
    world.kubectl("delete pod second").await;
    world.outcome(&task).await.is("succeeded");
    assert_eq!(journal.lines(), ["a"]);
    let troubles = "select message from towline.task_events where message like '%scheduled%'";
    assert_eq!(world.column(troubles).await, [""; 0]);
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
    world.progress(&task, "running the").await;
    world.end_worker(&victim.worker, "TERM").await;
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
    world.end_worker(&worker, "TERM").await;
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
    world.end_worker(&worker, "KILL").await;
    let exhausted = r#"{"state": "failed", "code": "attempts_exhausted", "message": "workers died"}"#;
    world.sql(&format!("select towline.end_task('{task}', '{exhausted}')")).await;
    world.worker(&[]).await;

    let retry = world.send("start", "web").await;
    world.progress(&retry, "of an earlier task").await;
    journal.open("v1");
    world.outcome(&retry).await.is("succeeded");
    assert_eq!((journal.lines(), world.runs().await), (vec!["v1".into()], vec![json!("release_command succeeded 0")]));
}

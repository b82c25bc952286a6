//! What a job acts on, and what runs beside it.

use super::*;

#[tokio::test]
async fn it_has_the_real_volume_and_a_run_then_keeps_its_place() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    world
        .define(&format!(
            "{{id: web, {WEB}, settle_seconds: 0, volumes: [{{name: data, path: /data}}],
              release_command: [sh, -c, 'echo migrated >/data/a']}}"
        ))
        .await;
    world.run("start", "web").await.is("succeeded");
    assert_eq!(world.exec("web", None, "cat /data/a").await, "migrated\n");

    let backup = world.send_run("web", journal.command("hold $(cat /data/a)")).await;
    journal.until_written("migrated").await;
    let (job, serving) = (world.job_pods().await.remove(0), world.object("pods", "web").await);
    let required = &job["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0], serving["spec"]["nodeName"]);
    let annotations = &job["metadata"]["annotations"];
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
    assert_eq!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    assert!(serving["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"].is_null());

    let stop = world.send("stop", "web").await;
    until("the stop is recorded", async || world.task(&stop).await).await;
    assert_eq!(world.value(&format!("select runnable_at from towline.tasks where id = '{stop}'")).await, Value::Null);
    journal.open("migrated");
    world.outcome(&backup).await.is("succeeded");
    world.outcome(&stop).await.is("succeeded");
}

#[tokio::test]
async fn a_run_takes_the_volume_of_the_member_that_it_names() {
    let world = World::with(&format!(
        "{{id: db, kind: stateful, {WEB}, replicas: 2, settle_seconds: 0, volumes: [{{name: data, path: /data}}],
          command: [sh, -c, 'trap exit TERM; hostname >>/data/a; httpd -f -p 8080 & wait'],
          release_command: [sh, -c, 'echo migrated >/data/a']}}"
    ))
    .await;
    world.run("start", "db").await.is("succeeded");
    assert_eq!(world.objects("persistentvolumeclaims", "db").await.len(), 2);
    assert_eq!(world.cli("run db --wait -- cat /data/a").await.ok(), "migrated\ndb-0\n");
    assert_eq!(world.cli("run db --replica 1 --wait -- cat /data/a").await.ok(), "db-1\n");
    assert_has(&world.cli("run db --replica 2 --wait -- true").await.exits(1), "the service has no member 2");
    world.assert_no_drift().await;
}

#[tokio::test]
async fn it_ends_with_its_command_though_a_webhook_has_added_a_proxy() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.create_namespace(json!({})).await;
    world
        .install_webhook(|request| {
            let proxy = json!({"name": "proxy", "image": "localhost/pause:1"});
            let patch = json!({"op": "add", "path": "/spec/containers/0", "value": proxy});
            Ok(Vec::from_iter((request["kind"]["kind"] == "Pod").then_some(patch)))
        })
        .await;
    world.worker(&[]).await;
    let (migration, own) = (journal.command("note migrated"), journal.command("note try; exit 4"));
    world
        .define(&format!(
            "{{id: web, {IDLE}, release_command: {migration}}},
             {{id: task, kind: job, image: localhost/web:1, command: {own}, retries: 1}}"
        ))
        .await;
    let retried = world.send("start", "task").await;
    world.run("start", "web").await.is("succeeded").says("the release command exited with code 0");
    let failing = world.send_run("web", json!(["sh", "-c", "echo no; exit 3"])).await;
    world.outcome(&failing).await.is("failed/job_failed").says("exited with code 3. Its last lines:\nno");
    world.outcome(&retried).await.is("failed/job_failed").says("exited with code 4; it was tried 2 times");
    assert_eq!([journal.count("migrated"), journal.count("try")], [1, 2]);
    world.until_jobs_are_gone().await;
}

#[tokio::test]
async fn it_waits_for_a_dependency_that_is_starting_and_for_no_other() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    let migration = journal.command("note migrated");
    world
        .define(&format!(
            "{{id: db, {GATED}, settle_seconds: 0}}, {{id: closed, {WEB}}},
             {{id: web, {IDLE}, depends_on: [db, closed], release_command: {migration}}}"
        ))
        .await;
    let (db, web) = (world.send("start", "db").await, world.send("start", "web").await);
    world.progress(&web, "waiting for db to be ready").await;
    assert_eq!(journal.count("migrated"), 0);
    world.open_gate("db").await;
    world.outcome(&db).await.is("succeeded");
    world.outcome(&web).await.is("succeeded");
    assert_eq!(journal.count("migrated"), 1);

    // A `run` waits too, and no longer than the dependency is being started.
    world.run("stop", "db").await.is("succeeded");
    let db = world.send("start", "db").await;
    let run = world.send_run("web", json!(["true"])).await;
    world.progress(&run, "waiting for db to be ready").await;
    world.run("stop", "db").await.is("succeeded");
    world.outcome(&db).await.is("superseded");
    world.outcome(&run).await.is("succeeded");
}

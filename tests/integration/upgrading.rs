//! The current version takes over a database, queues and a cluster from the released one.

use std::collections::BTreeSet;

use crate::support::*;

const FILE: &str = "config_files: [{path: /etc/app.conf, content: a}]";

/// A service of every kind, which between them use most of a definition.
fn every_kind(web_image: &str) -> String {
    format!(
        "{{id: db, kind: stateful, image: localhost/web:1, ports: [{{port: 8080, alias: DB}}],
           volumes: [{{name: data, path: /data}}],
           env: [{{name: PW, value: example, secret: true}}, {{name: UNUSED, value: a}},
                 {{name: DB_URL, value: 'u:${{PW}}@${{DB_HOST}}', scope: outer}}]}},
         {{id: far, kind: third_party, ports: [{{port: 80, alias: FAR}}], endpoints: [{{address: {NODE_IP}}}]}},
         {{id: web, image: '{web_image}', ports: [{{port: 8080, outer: true}}], depends_on: [db, far], memory: 32,
           config_files: [{{path: /etc/app.conf, content: '${{DB_URL}} ${{FAR_PORT}}'}}],
           http_rules: [{{domain: NAME.test}}], tcp_rules: [{{port: 8080}}], autoscale: {{max: 2, memory_percent: 90}},
           plugins: [{{id: p, image: localhost/pause:1, config: {{level: 0.5, tags: [a]}}}}]}},
         {{id: closed, {WEB}, replicas: 0}}"
    )
}

async fn pods_of_every_kind(world: &World) -> [BTreeSet<String>; 2] {
    [world.pod_uids("db").await, world.pod_uids("web").await]
}

async fn grant_as_released(world: &World) {
    world.sql("create role NAME").await;
    let grants = released_file("examples/publishers/grants.sql").display().to_string();
    let role = format!("-vrole={}", world.name);
    run("psql", &[&world.env["DATABASE_URL"], "-qX", "-vON_ERROR_STOP=1", &role, "-f", &grants]).await;
}

/// Writes and reads every table that the released grants cover, and so fires every trigger.
async fn act_as_the_platform(world: &World, tenant: &str) {
    let statements = r#"
        set local role NAME;
        insert into towline.tenants (id) values ('ID');
        update towline.tenants set namespace = 'ID-moved' where id = 'ID';
        insert into towline.certificates values ('ID', 'ID', 'chain', 'key');
        insert into towline.services (id, tenant_id, image, replicas)
        values ('ID', 'ID', 'a', 0), ('ID-db', 'ID', 'a', 0);
        insert into towline.dependencies values ('ID', 'ID-db');
        insert into towline.ports (service_id, port, is_outer) values ('ID', 80, true);
        insert into towline.env values ('ID', 'A', 'a');
        insert into towline.config_files values ('ID', '/a', 'a');
        insert into towline.volumes values ('ID', 'v', '/v', 'memory');
        insert into towline.probes values ('ID', 'readiness', '/');
        insert into towline.node_selectors values ('ID', 'a', 'b');
        insert into towline.tolerations values ('ID', 'a');
        insert into towline.autoscaling values ('ID', 1, 2, 50);
        insert into towline.http_rules (service_id, domain, port)
        values ('ID', 'a.ID.test', 80), ('ID', '*.ID.test', 80);
        insert into towline.tcp_rules values ('ID', 80);
        insert into towline.plugins (service_id, id, image) values ('ID', 'p', 'a');
        insert into towline.plugin_env values ('ID', 'p', 'A', 'a');
        insert into towline.endpoints values ('ID-db', '192.0.2.1');
        delete from towline.endpoints where service_id = 'ID-db';
        delete from towline.autoscaling where service_id = 'ID';
        update towline.services set image = 'b' where id = 'ID';
        update towline.http_rules set path = '/b' where service_id = 'ID';
        select towline.enqueue('start', '{"service_id": "ID"}');
        select towline.definition('ID'), towline.snapshot('ID');
        select towline.describe(t), towline.blocker(t) from towline.tasks t;
        select towline.list_tasks(null, null, null, null, null, 10);
        select * from towline.service_status, towline.mirror_health;
        select * from towline.resources limit 1;
        select * from towline.releases limit 1;
        select * from towline.task_events limit 1;"#;
    world.sql(&statements.replace("ID", tenant)).await;
    let state = format!("select state from towline.tasks where service_id = '{tenant}'");
    until_equal(async || world.value(&state).await, "succeeded").await;
}

async fn until_decided(world: &World, task: &str, decision: &str) {
    let has_decided = format!("select decision ? '{decision}' from towline.tasks where id = '{task}'");
    until_equal(async || world.value(&has_decided).await, true).await;
}

#[tokio::test]
async fn what_the_release_started_runs_on_untouched() {
    let mut world = World::released().await;
    grant_as_released(&world).await;
    let released = world.worker(&[]).await;
    for image in ["localhost/web:1", "localhost/web:2"] {
        world.define(&every_kind(image)).await;
        world.run_with("group_upgrade", json!({"tenant_id": world.name})).await.is("succeeded");
    }
    world.run("stop", "closed").await.is("succeeded");
    act_as_the_platform(&world, &format!("{}-before", world.name)).await;
    let pods = pods_of_every_kind(&world).await;
    released.signal("TERM").await;
    world.exit_of(&released).await;

    world.program = CURRENT_PROGRAM.into();
    world.worker(&[]).await;
    assert!(!world.cli("status").await.ok().contains("SQL differs"));
    // It may get a second replica.
    world
        .run("rolling_upgrade", "web")
        .await
        .is("succeeded")
        .says("changed its disruption budget; no pod was replaced");
    for service in ["db", "far", "web"] {
        world.run("rolling_upgrade", service).await.is("skipped");
        until_equal(async || world.status(service).await, "running").await;
    }
    assert_eq!(world.status("closed").await, "closed");
    // What the released version wrote is judged too, and by then nothing else has drifted.
    world.kubectl("annotate deployments,statefulsets,ingresses,secrets,configmaps --all example.com/seen=yes").await;
    world.kubectl(r#"patch deployment web -p {"spec":{"revisionHistoryLimit":9}}"#).await;
    let drifted = "select concat(service_id, ': ', drift) from towline.service_status where drift is not null";
    let edited = "web: Deployment web was edited by kubectl-patch (revisionHistoryLimit)";
    until_equal(async || world.column(drifted).await, [edited]).await;
    assert_eq!(pods_of_every_kind(&world).await, pods);
    assert!(!world.cli("status").await.ok().contains("SQL differs"));
    act_as_the_platform(&world, &format!("{}-after", world.name)).await;

    assert_eq!(world.run("rollback", "web").await.is("succeeded").rolled_back_to, Some(1));
    until_page(INGRESS, Some(&format!("{}.test", world.name)), "v1").await;
    assert_eq!(world.pod_uids("db").await, pods[0]);
    world.run("start", "closed").await.is("succeeded");
    assert_has(&world.cli(&format!("delete --tenant {}-before --wait", world.name)).await.ok(), "deleted namespace");
}

#[tokio::test]
async fn tasks_that_the_release_left_queued_or_midway_finish() {
    let mut world = World::released().await;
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
    for (task, decision) in [(&undo, "undo"), (&stop, "close"), (&gc, "clean_up"), (&delete_tenant, "clean_up")] {
        until_decided(&world, task, decision).await;
    }
    until_equal(async || world.objects("pods", "starting").await.len(), 1).await;
    let pod = world.pod_uids("starting").await;
    let in_the_ledger = world.send("start", "stopping").await;
    until("the task is in the ledger", async || world.task(&in_the_ledger).await).await;
    released.signal("KILL").await;
    world.exit_of(&released).await;
    let in_the_inbox = world.enqueue("refreshhpa", json!({"service_id": "starting"})).await;
    let in_the_broker = world.send("restart", "dependant").await;

    world.program = CURRENT_PROGRAM.into();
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
        world.outcome(&task).await.is("succeeded");
    }
    world.outcome(&in_the_inbox).await.is("skipped");
    world.until_all_ended().await;
    assert_eq!(world.pod_uids("starting").await, pod);
    assert_eq!(world.inventory("stopping").await, ["configmaps", "deployments"]);
    assert!(world.inventory("removing").await.is_empty() && world.inventory("leaving").await.is_empty());
}

#[tokio::test]
async fn a_released_worker_serves_through_the_migration_and_steps_aside_when_it_must() {
    let mut world = World::released().await;
    world
        .define(&format!(
            "{{id: first, {GATED}}}, {{id: second, {GATED}}}, {{id: db, {IDLE}}},
             {{id: web, {IDLE}, depends_on: [db], ports: [{{port: 80, outer: true}}],
               http_rules: [{{domain: NAME.test}}]}}"
        ))
        .await;
    let released = world.worker(&[]).await;
    let first = world.send("start", "first").await;
    world.progress(&first, "ready 0/1").await;
    world.program = CURRENT_PROGRAM.into();
    let schema = world.cli_json("migrate").await["schema"].take();

    world.open_gate("first").await;
    world.outcome(&first).await.is("succeeded").cost_no_attempt();
    let both = json!({"services": [{"service_id": "web"}, {"service_id": "db"}]});
    world.run_with("group_start", both.clone()).await.is("succeeded");
    world.outcome(&world.enqueue("group_stop", both).await).await.is("succeeded");
    world.run("service_gc", "web").await.is("succeeded");
    assert!(world.inventory("web").await.is_empty());
    assert_eq!(world.value("select namespace from towline.service_states where service_id = 'web'").await, Value::Null);

    // This is what a migration does that the release can't serve beside.
    let second = world.send("start", "second").await;
    world.progress(&second, "ready 0/1").await;
    world.sql(&format!("update towline.pool set oldest_schema = {}", schema.as_i64().unwrap().max(8))).await;
    released.until_lacking("upgrade it").await;
    released.until_logged("needs a Towline that knows schema").await;
    let later = world.send("start", "web").await;
    world.open_gate("second").await;
    world.outcome(&second).await.is("succeeded").cost_no_attempt();
    assert!(world.task(&later).await.is_none());

    world.sql(&format!("update towline.pool set oldest_schema = {schema}")).await;
    world.worker(&[]).await;
    world.outcome(&later).await.is("succeeded");
}

#[tokio::test]
async fn a_migration_that_waits_for_a_platforms_transaction_lets_tasks_go_on() {
    let mut world = World::released().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.worker(&[]).await;
    let open = world.begin("select from towline.tasks").await;
    world.program = CURRENT_PROGRAM.into();
    let current = world.unready_worker(&[]).await;
    current.until_logged("the migration waits for an open transaction").await;
    world.run("start", "web").await.is("succeeded");
    open.commit().await;
    current.until_ready().await;
}

#[tokio::test]
async fn a_role_that_could_run_the_release_can_run_the_current_version() {
    let mut world = World::released().await;
    world
        .sql(
            "create role NAME login password 'secret'; grant usage on schema towline to NAME;
             grant select, insert, update, delete on all tables in schema towline to NAME",
        )
        .await;
    world.program = CURRENT_PROGRAM.into();
    world.cli("migrate").await.ok();
    world.env.insert("DATABASE_URL".into(), format!("postgres://{0}:secret@127.0.0.1/{0}", world.name));
    world.worker(&[]).await;
    let file = world.file(&format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}"));
    world.cli_with("deploy -f -", &[], file.as_bytes()).await.ok();
    until_equal(async || world.cli("doctor").await.code, 0).await;
    world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok();
}

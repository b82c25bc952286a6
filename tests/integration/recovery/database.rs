//! A database that is restored from an older dump, beside a cluster that has gone on.

use super::*;

/// Every object of the pool, with the version of its spec.
async fn objects(world: &World) -> Vec<Value> {
    let mut found = Vec::new();
    for plural in ["deployments", "ingresses", "pods", "services", "persistentvolumeclaims"] {
        let objects = world.objects(plural, "").await;
        found.extend(objects.iter().map(|it| json!([name(it), it["metadata"]["uid"], it["metadata"]["generation"]])));
    }
    found
}

/// What `define` says to another tenant's wish for a domain.
async fn take_domain(world: &World, domain: &str) -> Printed {
    let service = format!("{{id: thief, {WEB}, http_rules: [{{domain: '{domain}'}}]}}");
    world.define_file(&format!("tenant: {{id: {}-rival}}\nservices: [{service}]", world.name)).await
}

#[tokio::test]
async fn an_older_dump_is_brought_together_with_the_cluster_by_the_manual() {
    let world = World::new().await;
    let worker = world.worker(&[REPAIR]).await;
    let domain = |name: &str| format!("{name}.{}.test", world.name);
    let service = |id: &str, version: u8, replicas: u8, domains: &[&str]| {
        let rules = Vec::from_iter(domains.iter().map(|name| format!("{{domain: {name}.NAME.test}}"))).join(", ");
        format!(
            "{{id: {id}, image: localhost/web:{version}, ports: [{{port: 8080, outer: true}}], replicas: {replicas},
              settle_seconds: 0, http_rules: [{rules}]}}"
        )
    };
    let file = |services: &[String]| acme(&world, &services.join(", "));
    let idle = |id| service(id, 1, 0, &[]);
    deploy(&world, &file(&[service("web", 1, 1, &["www"]), idle("api"), idle("batch"), idle("calm")])).await;

    // The dump has a clean-up in the ledger and a stop in the inbox, which must not run after the restore.
    world.end_worker(&worker, "TERM").await;
    let in_inbox = world.enqueue("stop", json!({"service_id": "web"})).await;
    world
        .sql(
            r#"insert into towline.tasks (id, type, scope, service_id, tenant_id, body, digest, runnable_at)
               values ('gc', 'service_gc', 'service', 'web', 'acme', '{"service_id": "web"}', '', now())"#,
        )
        .await;
    let mut backup = Manual::section(&world, "recovery", "Backup");
    backup.step("pg_dump").await.ok();
    backup.finish();
    world.sql("delete from towline.inbox; select towline.cancel('gc')").await;

    let worker = world.worker(&[REPAIR]).await;
    let wanted = [service("web", 2, 1, &["www", "new"]), service("shop", 1, 1, &["shop"])];
    std::fs::write(world.folder.join("acme.yaml"), file(&wanted)).unwrap();
    deploy(&world, &file(&[&wanted[..], &[service("api", 2, 0, &[])]].concat())).await;
    let trial = format!("{{id: trial, {IDLE}, volumes: [{{name: v, path: /v}}]}}");
    let newcomer = |id: &str| format!("tenant: {{id: {id}, namespace: {}-new}}\n", world.name);
    deploy(&world, &format!("{}services: [{trial}]", newcomer("newcomer"))).await;
    world.run("stop", "batch").await.is("succeeded");
    let before = objects(&world).await;
    let pods = world.pod_uids("").await;

    let mut manual = Manual::section(&world, "recovery", "A restored database");
    world.end_worker(&worker, "TERM").await;
    manual.step("drop schema").await.ok();
    assert_has(&take_domain(&world, &domain("shop")).await.exits(1), "the database was restored");
    assert_has(&world.cli("status").await.stderr, "the mirror is stale");
    manual.step("declare_restore").await.ok();
    let sent_meanwhile = world.send("start", "calm").await;
    let queued_meanwhile = world.enqueue("refreshhpa", json!({"service_id": "calm"})).await;
    let worker = world.worker(&[REPAIR]).await;
    world.outcome(&sent_meanwhile).await.is("skipped");
    world.outcome(&queued_meanwhile).await.is("skipped");
    until_in_doubt(&world, &["api", "batch", "shop", "trial", "web"]).await;
    assert_only_reported(&world, &["api", "batch", "web"]).await;
    until_equal(async || worker.metric("towline_services_in_doubt").await, 5.0).await;
    assert_has(&worker.log(), "the database was restored");
    assert_eq!(objects(&world).await, before);
    assert_eq!([world.status("shop").await, world.status("batch").await], ["running", "abnormal"]);

    for wanted in ["shop", "new", "*"].map(domain) {
        assert_has(&take_domain(&world, &wanted).await.exits(1), "belongs to another tenant");
    }
    assert_has(&world.define_file(&newcomer("rival")).await.exits(1), "another tenant");
    assert_has(&world.define_file(&acme(&world, &trial)).await.exits(1), "belongs to another tenant");
    assert_has(&world.cli("converge shop").await.exits(1), "nothing to put back");
    world.run("converge", "shop").await.is("skipped").says("orphan");

    let report = manual.step("doctor").await.exits(1);
    assert_has(fault(&report, "restore"), "api, batch, web");
    assert_has(fault(&report, "orphans"), &format!("serving {})", domain("shop")));
    assert_has(fault(&report, "orphans"), "trial (tenant newcomer");
    let preview = manual.step("--dry-run").await.ok();
    assert!(preview.contains("# delete Ingress") && preview.contains("image: localhost/web:1"), "{preview}");
    manual.step("deploy").await.ok();
    manual.step("stop").await.ok();
    manual.step("delete").await.ok();
    let doubt = world.column("select doubted_after from towline.service_states where service_id = 'trial'").await;
    assert_eq!(doubt, [Value::Null], "the clean-up itself ends the doubt");
    assert_has(&manual.step("cancelled").await.ok(), "service_gc");
    until_in_doubt(&world, &[]).await;
    manual.step("doctor").await.ok();
    manual.finish();

    world.outcome("gc").await.is("cancelled").says("may have run since");
    world.outcome(&in_inbox).await.is("rejected/bad_message").says("may have run since");
    assert_eq!(world.pod_uids("").await, pods);
    until_page(INGRESS, Some(&domain("new")), "v2").await;
    assert_eq!(world.image("api").await, "localhost/web:1");
    assert!(world.inventory("trial").await.is_empty());

    // Repair is back for a service that is no longer in doubt.
    world.kubectl("delete deployment api").await;
    until_equal(async || world.objects("deployments", "api").await.len(), 1).await;
}

#[tokio::test]
async fn a_restore_under_a_running_worker_mends_the_mirror_and_reverts_nothing() {
    let world = World::new().await;
    let worker = world.worker(&[REPAIR]).await;
    let plugin = |config: u8| format!("{{id: web, {IDLE}, plugins: [{{id: p, image: a, config: {config}}}]}}");
    deploy(&world, &acme(&world, &format!("{}, {{id: gone, {IDLE}}}", plugin(1)))).await;
    let mirrored = "select name from towline.resources where kind = 'Deployment' order by 1";
    until_equal(async || world.column(mirrored).await, ["gone", "web"]).await;
    Manual::section(&world, "recovery", "Backup").step("pg_dump").await.ok();

    world.cli("delete gone --wait").await.ok();
    let late = format!("{{id: late, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}");
    deploy(&world, &acme(&world, &format!("{}, {late}", plugin(2)))).await;
    let keyed = format!("tenant: {{id: keyed, namespace: {}-keyed}}", world.name);
    world.define_file(&keyed).await.ok();
    let credentials = json!({"tenant_id": "keyed", "domain": "registry.example", "username": "a", "password": "b"});
    world.run_with("apply_registry_auth_secret", credentials).await.is("succeeded");
    let before = objects(&world).await;

    // Not in one transaction, so the worker meets a database that is half there.
    let server = format!("--maintenance-db={}", stack_setting("DATABASE_URL"));
    run("dropdb", &[&server, "--force", &world.name]).await;
    run("createdb", &[&server, "--owner", database_owner(), &world.name]).await;
    let dump = world.folder.join("towline.sql").display().to_string();
    run("psql", &[&world.env["DATABASE_URL"], "-q", "-vON_ERROR_STOP=1", "-f", &dump]).await;

    until_mirror_is_current(&world).await;
    assert_eq!(world.column(mirrored).await, ["late", "web"]);
    assert_has(&take_domain(&world, &format!("{}.test", world.name)).await.exits(1), "belongs to another tenant");
    assert_has(&world.define_file(&keyed.replace("id: keyed", "id: rival")).await.exits(1), "another tenant");
    assert_only_reported(&world, &["gone"]).await;
    until_in_doubt(&world, &["gone", "late", "web"]).await;
    worker.until_logged("late (tenant acme").await;
    assert_eq!(objects(&world).await, before);
}

/// The record is edited to look as it would after each, since the stack's one server can't be taken back.
#[tokio::test]
async fn a_failover_of_any_length_keeps_unfinished_tasks_and_going_back_in_time_does_not() {
    let world = World::new().await;
    world.define(&format!("{{id: stuck, {STUCK}}}")).await;
    let worker = world.worker(&[]).await;
    let task = world.send("start", "stuck").await;
    world.progress(&task, "ready 0/1").await;
    let restored_at = "select restored_at from towline.continuity";
    let until_timeline_is_known = async || {
        let is_known = "select timeline = towline.timeline() from towline.continuity";
        until_equal(async || world.value(is_known).await, true).await;
    };

    world.sql("update towline.continuity set timeline = 'earlier', beat_at = now() - interval '1 h'").await;
    until_timeline_is_known().await;
    assert_eq!(world.value(restored_at).await, Value::Null);

    // This failover has dropped the last commits.
    world.sql("update towline.continuity set timeline = 'earlier', beats = 0; delete from towline.resources").await;
    until_timeline_is_known().await;
    until_mirror_is_current(&world).await;
    assert_eq!(world.value("select count(*) from towline.resources where kind = 'Pod'").await, 1);
    assert_eq!(world.task(&task).await.unwrap().state, "running");

    world.end_worker(&worker, "TERM").await;
    world.sql("update towline.continuity set timeline = 'earlier', beat_at = now() - interval '1 h'").await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    assert!(matches!(&*world.task(&task).await.unwrap().state, "queued" | "running"));

    world.sql("update towline.continuity set beats = 1, beat_at = now() - interval '1 h'").await;
    world.outcome(&task).await.is("cancelled").says("the database was restored");
}

#[tokio::test]
async fn a_template_of_no_release_is_not_repaired_even_where_no_restore_shows() {
    let world = World::new().await;
    let worker = world.worker(&[REPAIR]).await;
    deploy(&world, &acme(&world, "{id: web, image: first, replicas: 0}")).await;
    world.sql("create table earlier as select * from towline.service_states").await;
    deploy(&world, &acme(&world, "{id: web, image: second, replicas: 0}")).await;
    world.end_worker(&worker, "TERM").await;
    world
        .sql(
            "update towline.service_states s set release = 1, last_release = 1, writes = e.writes from earlier e;
             delete from towline.releases where number = 2",
        )
        .await;
    world.worker(&[REPAIR]).await;
    until_in_doubt(&world, &["web"]).await;
    assert_only_reported(&world, &["web"]).await;
    assert_eq!(world.image("web").await, "second");
}

/// Aurora refuses the functions of the write-ahead log, unless `wal_level` is `logical`.
#[tokio::test]
async fn a_server_that_names_no_timeline_is_known_by_its_start() {
    let world = World::new().await;
    world
        .sql(
            "alter function pg_catalog.pg_current_wal_lsn() rename to refused;
             create function pg_catalog.pg_current_wal_lsn() returns pg_lsn language plpgsql
             as $$ begin raise object_not_in_prerequisite_state using message = 'wal_level must be set'; end $$",
        )
        .await;
    let worker = world.worker(&[]).await;
    until_equal(async || world.value("select timeline like 'started at %' from towline.continuity").await, true).await;
    world.end_worker(&worker, "TERM").await;

    world.sql("update towline.continuity set timeline = 'started at 1', beat_at = now() - interval '1 h'").await;
    world.worker(&[]).await;
    until_equal(async || world.value("select restored_at is not null from towline.continuity").await, true).await;
}

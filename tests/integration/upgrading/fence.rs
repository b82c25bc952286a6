//! One version serves at a time: the one that migrates shuts the others out.

use std::time::Duration;

use super::*;

#[tokio::test]
async fn a_running_worker_of_schema_47_steps_aside_and_tasks_pause_for_at_most_15_s() {
    let (mut world, journal) = (World::released(Released::Schema47).await, Journal::new().await);
    let services = format!(
        "{{id: waiting, {GATED}}}, {{id: idle, {IDLE}}}, {{id: later, {IDLE}}}, {}",
        migrating(&journal, "v1", "hold $V")
    );
    world.define(&services).await;
    let released = world.worker(&[]).await;
    let running = [world.send("start", "waiting").await, world.send("start", "migrating").await];
    world.progress(&running[0], "ready 0/1").await;
    journal.until_written("v1").await;
    let pod = world.pod_uids("waiting").await;

    // A platform goes on queueing all the while, and must meet no error.
    world.install_current();
    let upgrade = async {
        let current = world.worker(&[]).await;
        released.until_lacking("upgrade it").await;
        current
    };
    let platform = async {
        for _ in 0..600 {
            let queue = r#"update towline.services set replicas = 0 where id = 'idle';
                           select towline.enqueue('start', '{"service_id": "idle"}', username => 'mia')"#;
            world.sql(queue).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let current = tokio::select! { current = upgrade => current, () = platform => panic!("no upgrade in a minute") };
    released.until_logged("the database needs a Towline that knows schema").await;
    let later = world.send("start", "later").await;

    journal.open("v1");
    world.open_gate("waiting").await;
    for task in running.iter().chain([&later]) {
        world.outcome(task).await.is("succeeded").cost_no_attempt();
    }
    world.until_all_ended().await;
    assert_eq!((journal.count("v1"), world.pod_uids("waiting").await), (1, pod));
    assert_eq!(world.column("select message from towline.tasks where code is not null").await, [""; 0]);
    let pauses = "select extract(epoch from next - time) from (
                      select message, time, lead(time) over (partition by task_id order by id) as next
                      from towline.task_events) events
                  where message = 'paused while Towline is upgraded'";
    let pauses = world.column(pauses).await;
    assert!(pauses.len() >= 2 && pauses.iter().all(|seconds| seconds.as_f64().unwrap() <= 15.0), "{pauses:?}");

    // The old worker lives on, and neither leads nor works again.
    assert_eq!([world.leader("mirror").await, world.leader("prober").await], [current.id.clone(), current.id.clone()]);
    until_equal(async || world.status("waiting").await, "running").await;
    assert_eq!(released.readiness().await.0, 503);
    assert_has(&world.cli("doctor").await.stdout, "1 of 2 ready");
    world.program = Released::Schema47.file("towline");
    assert_has(&world.define_file(&world.file(&services)).await.exits(1), "upgrade it");
}

#[tokio::test]
async fn a_migration_that_waits_for_a_platforms_transaction_lets_tasks_go_on() {
    let mut world = World::released(Released::Schema47).await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.worker(&[]).await;
    let open = world.begin("select from towline.tasks").await;
    world.install_current();
    let current = world.unready_worker(&[]).await;
    let obstacle = format!("has used Towline's tables: session {} (user {})", open.pid, database_owner());
    current.until_logged(&obstacle).await;
    current.until_lacking(&obstacle).await;
    let printed = world.folder.join("migrate.txt");
    let mut migrate = tokio::process::Command::from(world.command(&[]));
    migrate.arg("migrate").stderr(std::fs::File::create(&printed).unwrap()).kill_on_drop(true);
    let mut migrate = migrate.spawn().unwrap();
    until_true("the command names it", async || std::fs::read_to_string(&printed).unwrap().contains(&obstacle)).await;

    world.run("start", "web").await.is("succeeded");
    open.commit().await;
    current.until_ready().await;
    assert!(migrate.wait().await.unwrap().success());
}

#[tokio::test]
async fn columns_that_a_platform_has_added_are_named_while_the_old_version_still_serves() {
    let mut world = World::released(Released::Schema47).await;
    world.define(&format!("{{id: web, {IDLE}, env: [{{name: A}}]}}")).await;
    let add_one = "alter table towline.env add created_at timestamptz default now()";
    world.sql(&format!("{add_one}; alter table towline.services add team text")).await;
    world.install_current();
    assert_has(&world.cli("migrate").await.exits(1), "towline.env.created_at, towline.services.team");
    assert_eq!(world.value("select max(version) from towline._sqlx_migrations").await, 47);

    world.sql("alter table towline.env drop created_at; alter table towline.services drop team").await;
    world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    world.sql(add_one).await;
    let upgrade = world.run("rolling_upgrade", "web").await.is("failed/invalid_definition");
    upgrade.says("env[0].created_at: Towline knows no such column");
}

/// Makes the database look as if a build of the same release, with other files in `sql/`, had loaded it.
const ANOTHER_BUILD: &str = "update towline.pool set version = version || '-other'";

#[tokio::test]
async fn a_change_to_sql_alone_is_a_new_version_and_spares_what_a_platform_has_added() {
    let world = World::new().await;
    let earlier_build = format!(
        "set local role {}; {ANOTHER_BUILD}, internal_functions = internal_functions || '{{retired}}';
         create function towline.retired() returns int return 1;
         create table public.audit (id text);
         create function towline.audit() returns trigger language plpgsql as
             'begin insert into public.audit values (new.id); return new; end';
         create trigger audit after insert on towline.services for each row execute function towline.audit();
         create view public.homes as select towline.namespace_of(service_id) from towline.task_status;
         create view public.nosy as select towline.head_of_line('web')",
        database_owner()
    );
    world.sql(&earlier_build).await;
    assert_has(&world.cli("status").await.exits(1), "an older version of Towline serves the database");
    assert_has(&world.cli("doctor").await.exits(1), "upgrade the workers");
    assert_has(&world.cli("migrate").await.exits(1), "view nosy depends on function towline.head_of_line");
    world.sql("drop view public.nosy").await;

    // Whoever migrates, all that is made anew belongs to the owner.
    world.cli_with("migrate", &[("DATABASE_URL", &superuser_url(&world.name))], b"").await.ok();
    let owners = "select distinct proowner::regrole from pg_proc where pronamespace = 'towline'::regnamespace";
    assert_eq!(world.column(owners).await, [database_owner()]);
    assert_eq!(world.value("select to_regproc('towline.retired')").await, Value::Null);
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    assert_eq!(world.column("select id from public.audit").await, ["web"]);
    assert_eq!(world.value("select count(*) from public.homes").await, 0);
}

#[tokio::test]
async fn a_version_that_was_replaced_takes_nothing_and_never_comes_back() {
    let world = World::with(&format!("{{id: web, {IDLE}}}, {{id: stuck, {STUCK}}}")).await;
    let held = world.send("start", "stuck").await;
    world.progress(&held, "ready 0/1").await;
    let worker = world.worker(&[]).await;
    assert_eq!(world.task(&held).await.unwrap().lease, 1, "a worker of the same version revokes nothing");

    // The task is runnable right after the takeover, long before the workers' next heartbeat. As in a migration, the
    // lock waits for a claim that has just passed its check of the version.
    let takeover = r#"
        begin;
        select towline.take_over(name, version || '-next', oldest_schema, internal_functions) from towline.pool;
        commit;
        begin; lock table towline.pool; commit;
        insert into towline.tasks (id, type, scope, service_id, body, digest, runnable_at)
        values ('ready', 'start', 'service', 'web', '{"service_id": "web"}', '', now() - interval '1 min');
        select towline.enqueue('stop', '{"service_id": "web"}')"#;
    world.sql(takeover).await;
    worker.until_lacking("the database has been upgraded to Towline").await;
    assert_has(&world.cli("migrate").await.exits(1), "upgrade it");
    assert_eq!(world.task("ready").await.unwrap().is("queued").lease, 0);
    assert_eq!(world.value("select count(*) from towline.inbox").await, 1);
    assert_eq!(world.value("select count(*) from towline.leaders where worker_id <> ''").await, 0);
}

#[tokio::test]
async fn a_new_version_that_reaches_another_cluster_than_the_running_workers_does_not_migrate() {
    let world = World::new().await;
    let elsewhere = "insert into towline.cluster_witnesses values ('old', 'infinity', 1, 'another')";
    world.sql(&format!("{ANOTHER_BUILD}; {elsewhere}")).await;
    let worker = world.unready_worker(&[]).await;
    worker.until_lacking("another cluster than the running workers").await;
    assert_eq!(world.value("select version like '%-other' from towline.pool").await, true);

    world.sql("delete from towline.cluster_witnesses").await;
    worker.until_ready().await;
}

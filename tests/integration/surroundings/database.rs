use super::Neighbour;
use crate::support::{tcp_proxy::*, *};

/// Members that end together must still see that their group is over. Only the first group has anything to change.
async fn assert_groups_end(world: &World) {
    let groups = world.send_all(vec![("group_upgrade", json!({"tenant_id": world.name})); 20]).await;
    world.outcome(&groups[0]).await.is("succeeded");
    for group in &groups[1..] {
        world.outcome(group).await.is("skipped");
    }
}

#[tokio::test]
async fn no_default_of_a_shared_database_is_relied_on() {
    let world = World::unmigrated().await;
    let defaults = [
        "default_transaction_isolation = 'repeatable read'",
        "search_path = shop, pg_catalog",
        "timezone = 'Asia/Kathmandu'",
        "lock_timeout = '1ms'",
        "idle_in_transaction_session_timeout = '20ms'",
        "standard_conforming_strings = off",
        "synchronous_commit = off",
    ];
    // The test's own session begins before them, and so keeps the usual ones.
    let mut own = world.db.acquire().await.unwrap();
    world
        .sql(
            "create schema shop;
             create function shop.now() returns timestamptz language sql return '2000-01-01Z'::timestamptz",
        )
        .await;
    for default in defaults {
        world.sql(&format!("alter database NAME set {default}")).await;
    }
    world.sql("grant all on schema shop to public; alter default privileges grant all on tables to public").await;
    world.cli("migrate").await.ok();
    let services = Vec::from_iter(
        (0..4).map(|at| format!("{{id: s{at}, {WEB}, replicas: 0, http_rules: [{{domain: '*.s{at}.NAME.test'}}]}}")),
    );
    world.define(&services.join(", ")).await;
    let witness = "create table shop.seen (setting text);
        create function shop.note() returns trigger language plpgsql as $$
        begin insert into seen values (current_setting('synchronous_commit')); return null; end $$;
        create trigger note after insert on towline.releases execute function shop.note()";
    sqlx::raw_sql(witness).execute(&mut *own).await.unwrap();

    tokio::join!(world.worker(&[]), world.worker(&[]));
    assert_groups_end(&world).await;
    assert_eq!(world.value("select min(created_at) > '2020-01-01Z' from towline.tasks").await, true);
    assert_eq!(world.column("select distinct setting from shop.seen").await, ["on"]);
}

#[tokio::test]
async fn every_table_can_be_in_a_publication() {
    let world = World::new().await;
    world.sql("create publication everything for all tables").await;
    for table in world.column("select tablename from pg_tables where schemaname = 'towline'").await {
        // PostgreSQL checks the table's identity even where no row matches.
        world.sql(&format!("delete from towline.{} where false", text(&table))).await;
    }
    let services = format!(
        "{{id: web, {WEB}, replicas: 0, tolerations: [{{key: gpu}}]}},
         {{id: far, kind: third_party, ports: [{{port: 1}}], endpoints: [{{address: {OUTSIDE_IP}}}]}}"
    );
    world.define(&services).await;
    world.define(&services).await;
    world.worker(&[("TOWLINE_TOLERATIONS", "gpu")]).await;
    world.run("start", "web").await.is("succeeded");
    world.cli("delete web --wait").await.ok();
}

/// PgBouncer with its defaults, but for transaction mode and so many of the server's sessions.
async fn pgbouncer(world: &World, sessions: usize) -> (Neighbour, String) {
    let port = free_port();
    let users = world.write_file("users", &format!(r#""{}" """#, database_owner()));
    let settings = format!(
        "[databases]\n* = host=127.0.0.1\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = trust\nauth_file = {users}\npool_mode = transaction\ndefault_pool_size = {sessions}\n"
    );
    let settings = world.write_file("pgbouncer.ini", &settings);
    (Neighbour::start(world, "pgbouncer", &["--user=nobody", &settings], port).await, world.database_at(port))
}

#[tokio::test]
async fn a_pooler_in_transaction_mode_serves_and_its_other_clients_get_none_of_our_settings() {
    let mut world = World::unmigrated().await;
    world.sql("alter database NAME set default_transaction_isolation = 'repeatable read'").await;
    let (_pgbouncer, pooled) = pgbouncer(&world, 3).await;
    world.env.insert("DATABASE_URL".into(), pooled.clone());
    world.cli("migrate").await.ok();
    let web = format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}], depends_on: [db]}}");
    world.define(&format!("{web}, {{id: db, {IDLE}}}")).await;
    tokio::join!(world.worker(&[]), world.worker(&[]));
    assert_has(&world.cli("doctor").await.stdout, "through a pooler");

    let open = world.begin("update towline.http_rules set path = '/new'").await;
    let start = world.enqueue("start", json!({"service_id": "web"})).await;
    until_true("the holder is named", async || world.logs().contains(&format!("session {} ", open.pid))).await;
    open.commit().await;
    world.outcome(&start).await.is("succeeded").cost_no_attempt();
    assert_has(&world.cli("delete db").await.exits(1), "these depend on it");
    assert_groups_end(&world).await;

    let left_behind = "select current_setting('statement_timeout'), current_setting('transaction_isolation'),
        (select count(*) from pg_listening_channels()), (select count(*) from pg_prepared_statements)";
    for _ in 0..10 {
        assert_eq!(run("psql", &[&pooled, "-AtXc", left_behind]).await, "0|repeatable read|0|0\n");
    }
}

#[tokio::test]
async fn of_several_hosts_the_first_that_answers_is_used_and_then_the_next() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let (first, second) = (Lines::new(&world).await, Lines::new(&world).await);
    let hosts =
        |first: &TcpProxy, second: &TcpProxy| format!("127.0.0.1:1,127.0.0.1:{},127.0.0.1:{}", first.port, second.port);
    let database = world.env["DATABASE_URL"].replace("127.0.0.1:5432", &hosts(&first.database, &second.database));
    let broker = format!("amqp://guest:guest@{}/%2f", hosts(&first.broker, &second.broker));
    let env = [("DATABASE_URL", &*format!("{database}?target_session_attrs=read-write")), ("AMQP_URL", &broker)];
    let worker = world.worker(&env).await;
    world.run("start", "web").await.is("succeeded");
    assert_eq!(second.database.bytes_from_server() + second.broker.bytes_from_server(), 0);

    first.database.set(Line::Down);
    first.broker.set(Line::Down);
    world.run("stop", "web").await.is("succeeded");
    world.sql("alter database NAME set default_transaction_read_only = on").await;
    let refusal = world.cli_with("status", &env, b"").await.exits(1);
    assert_has(&refusal, "host 1: ");
    assert_has(&refusal, "host 3: it is a standby, or read-only");
    world.cli("status").await.ok();
    assert!(!worker.log().contains("target_session_attrs"));
}

#[tokio::test]
async fn a_fault_that_looks_like_an_outage_and_meets_only_intake_is_a_stall() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    world
        .sql(
            "create function public.refuse() returns trigger language plpgsql
             as $$ begin raise too_many_connections; end $$;
             create trigger refuse before insert on towline.tasks execute function public.refuse()",
        )
        .await;
    let task = world.send("start", "web").await;
    worker.until_logged("too_many_connections").await;
    until_true("it is a stall", async || world.cli("doctor").await.stdout.contains("FAULT intake")).await;
    world.sql("drop trigger refuse on towline.tasks").await;
    world.outcome(&task).await.is("succeeded");
}

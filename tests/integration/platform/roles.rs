use crate::support::*;

const SECRET: &str = "hunter2";

/// A role of the world's name, with that access by the example's grants.
pub(super) async fn grant(world: &World, access: &str) {
    _ = world.try_sql("create role NAME").await;
    let grants = repository_file("examples/publishers/grants.sql").display().to_string();
    let settings = [format!("-vrole={}", world.name), format!("-vaccess={access}")];
    run("psql", &[&world.env["DATABASE_URL"], "-qX", &settings[0], &settings[1], "-f", &grants]).await;
}

/// Runs one statement as that role, and returns what it selects.
async fn as_role(world: &World, statement: &str) -> String {
    let role = format!("-cset role {}", world.name);
    let printed = run("psql", &[&superuser_url(&world.name), "-qAtX", &role, "-c", statement]).await;
    printed.trim().trim_start_matches('|').to_owned()
}

async fn until_ended(world: &World, task: &str) -> String {
    let state = format!("select state from towline.task_status where id = '{task}' and finished_at is not null");
    until("the task ends", async || Some(as_role(world, &state).await).filter(|state| !state.is_empty())).await
}

fn define_and_enqueue(world: &World, fields: Value, kind: &str) -> String {
    let mut service = json!({"id": "web", "image": "localhost/web:1", "memory": "32Mi", "settle_seconds": 0,
        "ports": [{"port": 8080, "outer": true}], "http_rules": [{"domain": format!("{}.test", world.name)}],
        "env": [{"name": "PASSWORD", "value": SECRET, "secret": true}]});
    service.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let document = json!({"tenant": {"id": world.name}, "services": [service]});
    format!("select towline.define('{document}'), {}", enqueue(kind))
}

fn enqueue(kind: &str) -> String {
    format!(r#"towline.enqueue('{kind}', '{{"service_id": "web"}}', username => 'mia')"#)
}

#[tokio::test]
async fn a_services_whole_life_takes_one_statement_for_each_action() {
    let world = World::new().await;
    grant(&world, "write").await;
    let domain = format!("{}.test", world.name);
    let act = async |statement: &str| until_ended(&world, &as_role(&world, statement).await).await;

    world.sql("update towline.pool set allows_plain_secrets = true").await;
    let start = as_role(&world, &define_and_enqueue(&world, json!({}), "start")).await;
    let found = format!("select state, username from towline.task_status where id = '{start}'");
    assert_eq!(as_role(&world, &found).await, "queued|mia");
    world.worker(&[]).await;
    assert_eq!(until_ended(&world, &start).await, "succeeded");
    until_page(INGRESS, Some(&domain), "v1").await;

    let upgrade = define_and_enqueue(&world, json!({"image": "localhost/web:2"}), "rolling_upgrade");
    assert_eq!(act(&upgrade).await, "succeeded");
    until_page(INGRESS, Some(&domain), "v2").await;
    let scale =
        format!("with scaled as (update towline.services set replicas = 2) select {}", enqueue("horizontal_scaling"));
    assert_eq!(act(&scale).await, "succeeded");
    let status = "select status, ready_replicas from towline.service_status where service_id = 'web'";
    until_equal(async || as_role(&world, status).await, "running|2").await;
    assert_eq!(act(&format!("select {}", enqueue("rollback"))).await, "succeeded");

    let never_ready = define_and_enqueue(&world, json!({"image": "localhost/pause:1"}), "rolling_upgrade");
    let stuck = as_role(&world, &never_ready).await;
    let timeline = format!("select count(*) > 1 from towline.task_events where task_id = '{stuck}'");
    until_equal(async || as_role(&world, &timeline).await, "t").await;
    assert_eq!(as_role(&world, &format!("select towline.cancel('{stuck}')")).await, "1");
    assert_eq!(until_ended(&world, &stuck).await, "cancelled");
    let history = "select cause, image from towline.release_history where number in (2, 4) order by number";
    assert_eq!(as_role(&world, history).await, "rolling_upgrade|localhost/web:2\nrollback|localhost/web:1");

    assert_eq!(act(&format!("select {}", enqueue("stop"))).await, "succeeded");
    let delete =
        format!("with gone as (delete from towline.services where id = 'web') select {}", enqueue("service_gc"));
    assert_eq!(act(&delete).await, "succeeded");
    assert!(world.inventory("web").await.is_empty());
}

/// All that the role may select, as text.
async fn all_that_is_readable(world: &World) -> String {
    let queries = format!(
        "select format('select (%s)::text from towline.%I', string_agg(quote_ident(attname), ', '), relname)
         from pg_class c join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
         where relnamespace = 'towline'::regnamespace and relkind in ('r', 'v')
           and has_column_privilege('{}', c.oid, attnum, 'select') group by relname",
        world.name
    );
    as_role(world, &Vec::from_iter(world.column(&queries).await.iter().map(text)).join(" union all ")).await
}

#[tokio::test]
async fn neither_role_can_read_a_secret_and_the_reader_can_change_nothing() {
    let world = World::new().await;
    let variable = format!("{{name: A, value: {SECRET}, secret: true}}");
    let services = world.file(&format!(
        "{{id: web, {STUCK}, env: [{variable}], config_files: [{{path: /a, content: {SECRET}, secret: true}}],
           plugins: [{{id: p, image: localhost/pause:1, env: [{variable}]}}]}}"
    ));
    world
        .define_file(&format!("{services}certificates: [{{id: c, certificate: a, private_key: {SECRET}}}]"))
        .await
        .ok();
    let worker = world.worker(&[]).await;
    let start = world.send("start", "web").await;
    world.progress(&start, "ready 0/1").await;
    let credentials =
        json!({"tenant_id": world.name, "domain": "registry.example", "username": "a", "password": SECRET});
    let behind_start = world.send_with("apply_registry_auth_secret", credentials.clone()).await;
    until("it is recorded", async || world.task(&behind_start).await).await;
    world.end_worker(&worker, "TERM").await;
    world.enqueue("apply_registry_auth_secret", credentials).await;
    let last_words =
        json!({"status": {"containerStatuses": [{"state": {"terminated": {"message": format!("\"{SECRET}")}}}]}});
    world.sql(&format!("update towline.resources set data = data || '{last_words}' where kind = 'Pod'")).await;

    for access in ["write", "read"] {
        grant(&world, access).await;
        let readable = all_that_is_readable(&world).await;
        assert!(readable.contains(&start) && readable.contains("registry.example") && !readable.contains(SECRET));
    }
    let refused = [
        "select towline.enqueue('stop', '{}')",
        "select towline.cancel('a')",
        r#"select towline.define('{"tenant": {"id": "a"}}')"#,
        "select towline.definition_parts('{web}', '{pod}')",
        "select towline.stored_secrets('{}')",
        "select towline.grant_access('NAME', 'write')",
        "delete from towline.services",
    ];
    for statement in refused {
        assert_has(
            &world.try_sql(&format!("set local role NAME; {statement}")).await.unwrap_err(),
            "permission denied",
        );
    }
}

#[tokio::test]
async fn a_migration_renews_the_grants() {
    let world = World::new().await;
    grant(&world, "read").await;
    // With no version on record, `migrate` takes the path of a database that is behind.
    let later = format!(
        "set local role {}; create table towline.later (a int); alter table towline.tasks add later int;
         update towline.pool set version = null",
        database_owner()
    );
    world.sql(&later).await;
    world.cli("migrate").await.ok();
    assert_eq!(as_role(&world, "select count(a) + count(t.later) from towline.later, towline.tasks t").await, "0");

    grant(&world, "none").await;
    world.try_sql("set local role NAME; select id from towline.tasks").await.unwrap_err();
}

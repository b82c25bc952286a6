//! What one tenant can do to another: how long the other's task takes behind a flood or an open
//! transaction, and the most memory that the worker needs meanwhile.

use lapin::BasicProperties;

use crate::{measure::*, standard::*, support::*};

pub async fn run() {
    hourglass(2000).await;
    hourglass(5000).await;
    densest_group().await;
    small_groups().await;
    large_enqueues().await;
    large_messages(40, 16 << 20).await;
    large_messages(300, 950_000).await;
    bad_messages().await;
    open_transactions().await;
    unused_bulk().await;
    dense_json().await;
}

async fn two_tenants() -> World {
    let world = World::new().await;
    world.define_other_tenant().await;
    until_quiet().await;
    world
}

fn of_other() -> Value {
    json!({"service_id": "other"})
}

/// Waits for the other tenant's task, and reports the time since `began`.
async fn finish(what: &str, world: &World, worker: &Worker, began: f64, task: &str) {
    world.outcome(task).await.is("succeeded");
    report(what, format!("{:.1} s, {:.0} MiB", now() - began, worker.process().peak_mib()));
}

async fn hourglass(width: usize) {
    let world = two_tenants().await;
    let members = world.define_hourglass(width).await;
    let worker = world.worker(&[]).await;
    let began = now();
    let group = world.send_with("group_stop", members).await;
    let task = world.send("start", "other").await;
    finish(&format!("a group_stop of {width} that wait for {width}"), &world, &worker, began, &task).await;

    let cancel = format!("select towline.cancel('{group}')");
    let meanwhile = async {
        let is_cancelling =
            "select count(*) from pg_stat_activity where state = 'active' and query like 'select towline.cancel%'";
        until_equal(async || world.value(is_cancelling).await, 1).await;
        let began = now();
        let task = world.send("stop", "other").await;
        finish("  while it is being cancelled", &world, &worker, began, &task).await;
    };
    tokio::join!(world.sql(&cancel), meanwhile);
}

/// Each of 447 services depends on all before it, which is just within the limit.
async fn densest_group() {
    let world = two_tenants().await;
    world.define_many("s", 447).await;
    world
        .sql(
            "insert into towline.dependencies
             select 's' || a, 's' || b from generate_series(1, 447) a, generate_series(1, a - 1) b",
        )
        .await;
    let worker = world.worker(&[]).await;
    let began = now();
    world.send_with("group_stop", json!({"tenant_id": world.name})).await;
    let task = world.send("start", "other").await;
    finish("a group_stop with 99,681 dependencies", &world, &worker, began, &task).await;
}

async fn small_groups() {
    let world = two_tenants().await;
    world.define_many("s", 400).await;
    let (_proxy, url) = world.distant_database().await;
    let worker = world.worker(&[("DATABASE_URL", &url)]).await;
    let began = now();
    world
        .sql(
            "select towline.enqueue('group_start',
                                    jsonb_build_object('services', array[jsonb_build_object('service_id', id)]))
             from towline.services where tenant_id = 'NAME'",
        )
        .await;
    let task = world.enqueue("start", of_other()).await;
    finish("400 groups by enqueue(), the database 50 ms away", &world, &worker, began, &task).await;
}

async fn large_enqueues() {
    let world = two_tenants().await;
    world.define_many("s", 300).await;
    let worker = world.worker(&[]).await;
    // Digests don't compress, and a config is kept with its task.
    world
        .sql(
            "select towline.enqueue('stop', jsonb_build_object('service_id', id,
                                                               'configs', jsonb_build_object('padding', padding)))
             from towline.services,
                  (select string_agg(md5(n::text), '') from generate_series(1, 950000 / 32) n) text (padding)
             where tenant_id = 'NAME'",
        )
        .await;
    let began = now();
    let task = world.enqueue("start", of_other()).await;
    finish("300 enqueue() calls of 950 kB", &world, &worker, began, &task).await;
    until_drained(&world).await;
    report("  and until all have ended", format!("{:.0} MiB", worker.process().peak_mib()));
}

/// They are queued before the worker starts, and the time includes its start.
async fn large_messages(count: usize, bytes: usize) {
    let world = two_tenants().await;
    let body = json!({"service_id": "s", "configs": {"padding": "x".repeat(bytes - 100)}});
    let message = (json!({"type": "stop", "body": body}).to_string().into_bytes(), BasicProperties::default());
    for _ in 0..count {
        world.publish_all(std::slice::from_ref(&message)).await;
    }
    let task = world.send("start", "other").await;
    let began = now();
    let worker = world.worker(&[]).await;
    finish(&format!("{count} queued messages of {:.1} MiB", bytes as f64 / 1048576.0), &world, &worker, began, &task)
        .await;
}

async fn bad_messages() {
    let world = two_tenants().await;
    let (_proxy, url) = world.distant_database().await;
    let worker = world.worker(&[("DATABASE_URL", &url)]).await;
    let began = now();
    world.send_all((0..1000).map(|_| ("strat", json!({})))).await;
    let task = world.send("start", "other").await;
    finish("1,000 bad messages, the database 50 ms away", &world, &worker, began, &task).await;
}

async fn open_transactions() {
    let world = two_tenants().await;
    define_standard(&world, STANDARD).await;
    let worker = world.worker(&[]).await;
    let rule =
        |domain| format!("insert into towline.http_rules (service_id, domain, port) values ('s0', '{domain}', 8080)");
    let cases = [
        ("10 starts beside an uncommitted rule", rule("new.NAME.test"), 0..10),
        ("190 starts that wait for an uncommitted wildcard", rule("*.NAME.test"), 10..200),
        ("an uncommitted towline.cancel()", "select towline.cancel('unknown')".to_owned(), 0..0),
    ];
    for (what, statement, services) in cases {
        world.run("start", "other").await.is("succeeded");
        let open = world.begin(&statement).await;
        world.send_all(services.map(|at| ("start", json!({"service_id": format!("s{at}")})))).await;
        let began = now();
        let task = world.send("stop", "other").await;
        finish(what, &world, &worker, began, &task).await;
        let sessions =
            "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'towline'";
        report("  and the worker's connections", world.value(sessions).await);
        open.roll_back().await;
        until_drained(&world).await;
    }
}

/// Fifty services have a megabyte each of files, variables and plugin config, and export none of it.
async fn unused_bulk() {
    let world = two_tenants().await;
    world.define_many("bulky", 50).await;
    world.define_many("small", 50).await;
    world
        .sql(
            "insert into towline.config_files
             select id, '/a', repeat('x', 1000000) from towline.services where id like 'bulky%';
             insert into towline.env select id, 'A', repeat('x', 1000000) from towline.services where id like 'bulky%';
             insert into towline.plugins (service_id, id, image, config)
             select id, 'p', 'a', to_jsonb(repeat('x', 999000)) from towline.services where id like 'bulky%';
             insert into towline.dependencies
             select small.id, bulky.id from towline.services small, towline.services bulky
             where small.id like 'small%' and bulky.id like 'bulky%'",
        )
        .await;
    let worker = world.worker(&[]).await;
    let began = now();
    world.send_all((1..=50).map(|at| ("start", json!({"service_id": format!("small{at}")})))).await;
    world.send_all((1..=50).map(|at| ("stop", json!({"service_id": format!("bulky{at}")})))).await;
    let task = world.send("start", "other").await;
    finish("50 starts that each depend on 150 MB that isn't exported", &world, &worker, began, &task).await;
    until_drained(&world).await;
    report("  and until all have ended", format!("{:.0} MiB", worker.process().peak_mib()));
}

/// Tiny objects are the JSON that takes the most memory for its size.
async fn dense_json() {
    let world = two_tenants().await;
    world.define_many("s", 5).await;
    let dense = r#"(select jsonb_agg('{"":0}'::jsonb) from generate_series(1, 140000))"#;
    let insert = format!(
        "insert into towline.plugins (service_id, id, image, config)
         select id, 'p', 'a', {dense} from towline.services where tenant_id = 'NAME'"
    );
    world.sql(&insert).await;
    let worker = world.worker(&[]).await;
    let began = now();
    let padding = vec![json!({"": 0}); 140_000];
    world.send_all((1..=5).map(|at| ("start", json!({"service_id": format!("s{at}"), "padding": padding})))).await;
    let task = world.send("start", "other").await;
    finish("5 starts whose body and plugin config are 1 MB of tiny objects", &world, &worker, began, &task).await;
    until_drained(&world).await;
    report("  and until all have ended", format!("{:.0} MiB", worker.process().peak_mib()));
}

//! Intake, and the ledger with 1,000,000 finished and 100,000 queued tasks.

use crate::{measure::*, standard::*, support::*, unchanged};

const QUEUED: usize = 100_000;
const ROUNDS: usize = 3;

pub async fn run() {
    let (world, first) = standard_world(STANDARD).await;
    time_tasks(&world, "start", STANDARD, "succeeded").await;
    report_upgrades(&world, "unchanged upgrades a second, with a small ledger").await;
    world.end_worker(&first, "TERM").await;

    // They all stand behind a task that no worker of this version takes.
    world
        .sql(
            "insert into towline.tasks (id, type, scope, service_id, body, digest)
             values ('head', 'later', 'service', 'long', '{}', '')",
        )
        .await;
    for _ in 0..QUEUED / 2000 {
        world.send_all((0..2000).map(|_| ("refreshhpa", json!({"service_id": "long", "tenant_id": world.name})))).await;
    }
    let worker = world.worker(&[]).await;
    until_equal(async || world.queue("tasks").await.unwrap().0, 0).await;
    let line = "from towline.tasks where type = 'refreshhpa'";
    until_equal(async || world.value(&format!("select count(*) {line}")).await, QUEUED).await;
    let took = world
        .value(&format!("select extract(epoch from max(created_at) - min(created_at)) {line}"))
        .await
        .as_f64()
        .unwrap();
    report("intake, from a full queue", format!("{:.0} tasks a second", QUEUED as f64 / took));
    report("memory of the worker that took them in", format!("{:.1} MiB", worker.process().resident_mib()));

    world
        .sql(
            "insert into towline.tasks
                 (id, type, scope, service_id, tenant_id, body, digest, state, finished_at, created_at)
             select 'old' || n, 'start', 'service', 's' || n % 200, 'NAME', '{}', '', 'succeeded', at, at
             from generate_series(1, 1000000) n, lateral (select now() - n * interval '2 s') t (at);
             insert into towline.services (id, tenant_id, image)
             select 'x' || n, 'NAME', 'a' from generate_series(1, 10000) n",
        )
        .await;
    world.sql("analyze").await;
    world.sql("checkpoint").await;
    let read = async || rows_read(&world).await.values().sum::<f64>();
    let before = read().await;
    report_upgrades(&world, "unchanged upgrades a second, with a full ledger").await;
    report(
        "rows and index entries read for each, in all tables",
        format!("{:.0}", (read().await - before) / (ROUNDS * unchanged::BURSTS * STANDARD.len()) as f64),
    );
    for path in [
        "",
        "services?after=x5",
        "services/s7",
        "tasks",
        "tasks?state=failed",
        "tasks?state=queued",
        "tasks/refreshhpa-90000",
    ] {
        let began = now();
        assert_eq!(get(&format!("{}/{path}", worker.url), None).await.0, 200);
        report(&format!("dashboard page /{path}, with 10,000 services"), format!("{:.0} ms", (now() - began) * 1e3));
    }
    clear(world).await;
}

async fn report_upgrades(world: &World, what: &str) {
    let mut rates = Vec::new();
    for _ in 0..ROUNDS {
        rates.push(unchanged::rate(world).await);
    }
    report_spread(what, rates.into_iter());
}

//! How the rows read for a task, and the worker's memory, grow with the size of the job.
//!
//! The tasks find nothing to do, so all that is counted is the ledger's own work. Autovacuum is
//! off, because a plan must be right before a table has statistics.

use crate::{measure::*, support::*};

pub async fn run() {
    for size in [200, 2000] {
        count_rows(&format!("a group that is a chain of {size}"), size, chain).await;
        count_rows(&format!("a group in which one waits for {size}"), size, fan).await;
        count_rows(&format!("a group in which {0} wait for {0}", size / 2), size, hourglass).await;
        count_rows(&format!("{size} queued tasks of a tenant's own"), size, barriers).await;
        count_rows(&format!("{size} queued tasks of one service"), size, line).await;
    }
    for size in [500, 5000] {
        count_rows(&format!("{size} services with a task each"), size, spread).await;
    }
    memory_under_bursts().await;
}

async fn count_rows(what: &str, size: usize, queue: impl AsyncFn(&World, usize)) {
    let world = World::new().await;
    world
        .sql(
            "do $$ declare name text; begin
                 for name in select tablename from pg_tables where schemaname = 'towline' loop
                     execute format('alter table towline.%I set (autovacuum_enabled = off)', name);
                 end loop;
             end $$",
        )
        .await;
    queue(&world, size).await;
    let before = rows_read(&world).await;
    let worker = world.worker(&[]).await;
    until_true("a task is recorded", async || {
        world.value("select max(created_at) from towline.tasks").await.is_string()
    })
    .await;
    until_drained(&world).await;
    world.end_worker(&worker, "TERM").await;

    let mut read = Vec::from_iter(rows_read(&world).await.into_iter().map(|(name, rows)| {
        let each = (rows - before.get(&name).unwrap_or(&0.0)) / size as f64;
        (each, name)
    }));
    read.sort_by(|a, b| b.0.total_cmp(&a.0));
    let total: f64 = read.iter().map(|(rows, _)| rows).sum();
    let most = Vec::from_iter(read.iter().take(3).map(|(rows, name)| format!("{name} {rows:.0}")));
    report(&format!("rows for a task, {what}"), format!("{total:.0} (most in {})", most.join(", ")));
}

async fn stop_all(world: &World, size: usize, dependencies: &str) {
    world.define_many("s", size).await;
    world
        .sql(&format!("insert into towline.dependencies select {dependencies} from generate_series(2, {size}) n"))
        .await;
    let members = Vec::from_iter((1..=size).map(|number| json!({"service_id": format!("s{number}")})));
    world.send_with("group_stop", json!({"services": members})).await;
}

async fn chain(world: &World, size: usize) {
    stop_all(world, size, "'s' || n, 's' || n - 1").await;
}

async fn fan(world: &World, size: usize) {
    stop_all(world, size, "'s' || n, 's1'").await;
}

async fn hourglass(world: &World, size: usize) {
    let members = world.define_hourglass(size / 2).await;
    world.send_with("group_stop", members).await;
}

async fn barriers(world: &World, size: usize) {
    world.define_many("s", 1).await;
    let body = json!({"tenant_id": world.name, "action": "delete"});
    world.send_all((0..size).map(|_| ("apply_registry_auth_secret", body.clone()))).await;
}

async fn line(world: &World, size: usize) {
    world.define_many("s", 1).await;
    world.send_all((0..size).map(|_| ("refreshhpa", json!({"service_id": "s1"})))).await;
}

async fn spread(world: &World, size: usize) {
    world.define_many("s", size).await;
    world.send_all((1..=size).map(|number| ("refreshhpa", json!({"service_id": format!("s{number}")})))).await;
}

async fn memory_under_bursts() {
    const BURST: usize = 2000;
    let world = World::new().await;
    world.define_many("s", BURST).await;
    let worker = world.worker(&[]).await;
    for burst in 1..=30 {
        let ids =
            world.send_all((1..=BURST).map(|number| ("refreshhpa", json!({"service_id": format!("s{number}")})))).await;
        world.outcome(&ids[BURST - 1]).await;
        if matches!(burst, 3 | 15 | 30) {
            report(
                &format!("memory after {} tasks, in bursts of {BURST}", burst * BURST),
                format!("{:.1} MiB", worker.process().resident_mib()),
            );
        }
    }
}

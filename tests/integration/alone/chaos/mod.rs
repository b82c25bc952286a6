//! Random tasks on three workers, while definitions change, workers are killed and frozen, and the
//! servers restart.
//!
//! `CHAOS_SEED`, `CHAOS_TASKS` and `CHAOS_FAULTS` make other and longer runs.

mod checker;
mod failover;
mod faults;
mod load;

use std::time::Duration;

use fastrand::Rng;

use self::{
    checker::check,
    faults::{FAULTS, settle, strike},
    load::{change_definitions, define, publish},
};
use crate::support::{journal::Journal, *};

const WORKERS: usize = 3;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test]
async fn nothing_is_lost_or_out_of_order_whatever_dies() {
    let (seed, count, faults) =
        (setting("CHAOS_SEED", 1), setting("CHAOS_TASKS", 350), setting("CHAOS_FAULTS", FAULTS.len()));
    let (world, mut random, services) = (World::new().await, Rng::with_seed(seed as u64), (count / 100).max(20));
    let journal = Journal::new().await;
    define(&world, &journal, services).await;
    let mut workers = futures::future::join_all((0..WORKERS).map(|_| world.worker(&[]))).await;
    let mut tasks = Vec::new();
    for round in 0..faults {
        let (fault, worker, mut timing) =
            (FAULTS[round % FAULTS.len()], &mut workers[random.usize(..WORKERS)], random.fork());
        let publishing = async {
            let share = count * (round + 1) / faults - tasks.len();
            for batch in 0..5 {
                tasks.extend(
                    publish(&world, &journal, share * (batch + 1) / 5 - share * batch / 5, services, &mut random).await,
                );
                change_definitions(&world, services, &mut random).await;
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        };
        tokio::join!(publishing, strike(&world, fault, worker, &mut timing));
    }
    settle(&world, &tasks).await;
    assert_eq!(check(&world, &journal, &tasks, services).await, [""; 0]);
    assert_eq!(world.queue("dead").await, Some((0, 0)));
    let tally = "select jsonb_object_agg(state, count) from (select state, count(*) from towline.tasks group by 1) t";
    let takeovers = world.value("select count(*) from towline.task_events where message like 'taken over%'").await;
    println!(
        "seed {seed}: {} tasks on {services} services, {faults} faults, {takeovers} takeovers, {} jobs: {}",
        tasks.len(),
        journal.lines().len(),
        world.value(tally).await
    );
}

#[tokio::test]
async fn the_checker_notices_broken_order() {
    let world = World::new().await;
    let journal = Journal::new().await;
    define(&world, &journal, 8).await;
    world
        .sql(
            "create or replace function towline.head_of_line(service text) returns text language sql
               return (select id from towline.tasks where service_id = service and finished_at is null
                       order by state desc, seq desc limit 1)",
        )
        .await;
    let tasks = publish(&world, &journal, 16, 8, &mut Rng::with_seed(1)).await;
    world.worker(&[]).await;
    settle(&world, &tasks).await;
    assert_has(&check(&world, &journal, &tasks, 8).await.join("\n"), "ran out of order");
}

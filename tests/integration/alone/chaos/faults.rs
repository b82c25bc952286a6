//! What befalls the workers and the servers, and the wait until the pool has got over it.

use std::time::Duration;

use fastrand::Rng;

use super::load::Published;
use crate::support::*;

pub const FAULTS: [&str; 7] = ["kill", "freeze", "rabbitmq", "term", "postgres", "kill", "apiserver"];

/// The sleeps here are the faults' own timing, not waits for anything.
pub async fn strike(world: &World, fault: &str, worker: &mut Worker, random: &mut Rng) {
    tokio::time::sleep(Duration::from_millis(random.u64(..600))).await;
    match fault {
        "kill" | "term" => {
            world.end_worker(worker, &fault.to_uppercase()).await;
            *worker = world.unready_worker(&[]).await;
        }
        "freeze" => {
            worker.signal("STOP").await;
            tokio::time::sleep(Duration::from_secs(random.u64(9..16))).await;
            worker.signal("CONT").await;
        }
        server => {
            // A server that came back by itself could do so before the worker has missed it.
            stack(&["stop", server]).await;
            tokio::join!(worker.until_lacking(""), tokio::time::sleep(Duration::from_secs(random.u64(..4))));
            stack(&["start", server]).await;
        }
    }
    worker.until_ready().await;
}

/// Waits for as long as tasks keep ending.
pub async fn settle(world: &World, tasks: &[Published]) {
    let last_task = &tasks.last().unwrap().id;
    until("the last task is recorded", async || world.task(last_task).await).await;
    let left = "select count(*) + (select count(*) from towline.inbox) + (select count(*) from towline.outbox)
                from towline.tasks where finished_at is null";
    let mut last = Value::Null;
    while last != 0 {
        last = until("another task ends", async || Some(world.value(left).await).filter(|now| *now != last)).await;
    }
}

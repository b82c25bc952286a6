//! More workers, and more services.

use std::time::Duration;

use crate::{measure::*, standard::*, support::*};

/// One slot a worker, and rollouts of about six seconds.
pub async fn workers() {
    let mut times = Vec::new();
    for workers in [1, 4] {
        let world = World::new().await;
        world
            .define(&Vec::from_iter((0..8).map(|at| format!("{{id: s{at}, image: localhost/pause:1}}"))).join(","))
            .await;
        futures::future::join_all((0..workers).map(|_| world.worker(&[("TOWLINE_MAX_TASKS", "1")]))).await;
        times.push(time_tasks(&world, "start", 0..8, "succeeded").await);
        clear(world).await;
    }
    report(
        "4 workers beside 1",
        format!("{:.2} times as fast: {:.1} s beside {:.1} s", times[0] / times[1], times[1], times[0]),
    );
}

/// It stops all but the control plane, and leaves the stack too full to be used again.
pub async fn services() {
    for component in ["kubelet", "proxy", "ingress", "dns"] {
        stack(&["stop", component]).await;
    }
    let (world, worker) = standard_world(0..0).await;
    let idle = worker.process().resident_mib();
    report("memory, idle", format!("{idle:.1} MiB"));
    for first in (0..5000).step_by(500) {
        let (batch, total) = (first..first + 500, first + 500);
        define_standard(&world, batch.clone()).await;
        let before = worker.process().cpu_seconds();
        let took = time_tasks(&world, "start", batch, "succeeded").await;
        let (cpu, memory) = ((worker.process().cpu_seconds() - before) / 500.0 * 1e3, worker.process().resident_mib());
        let each = (memory - idle) * 1024.0 / total as f64;
        report(
            &format!("up to {total} services"),
            format!("{:.1} a second, {cpu:.2} ms of CPU each, {memory:.1} MiB, {each:.1} KiB each", 500.0 / took),
        );
        if total == 500 {
            let before = worker.process().cpu_seconds();
            tokio::time::sleep(Duration::from_secs(30)).await;
            report(
                "CPU of an idle worker with 500 services",
                format!("{:.2}% of a core", (worker.process().cpu_seconds() - before) / 30.0 * 100.0),
            );
        }
    }
    let began = now();
    let second = world.worker(&[]).await;
    report(
        "a new worker with 5,000 services",
        format!("ready in {:.1} s, with {:.1} MiB", now() - began, second.process().resident_mib()),
    );
}

//! What a job costs, and what it holds up.

use crate::{measure::*, support::*};

pub async fn run() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    let run = async |script: &str| {
        world.send_with("run", json!({"service_id": "web", "command": ["sh", "-c", script]})).await
    };

    let began = now();
    world.outcome(&run("true").await).await.is("succeeded");
    report("a run of `true`, from the publish", format!("{:.1} s", now() - began));

    let minute = run("sleep 60").await;
    world.sql("update towline.services set image = 'localhost/web:2'").await;
    let began = now();
    world.run("rolling_upgrade", "web").await.is("succeeded");
    report("an upgrade right behind a run of a minute", format!("{:.1} s", now() - began));

    let before = worker.process().peak_mib();
    let flood = run(&format!("yes {} | head -c {}", "x".repeat(999), 1 << 30)).await;
    world.outcome(&flood).await.is("succeeded");
    report(
        "peak memory, before and after a job prints 1 GiB",
        format!("{before:.1} MiB, {:.1} MiB", worker.process().peak_mib()),
    );
    world.outcome(&minute).await.is("succeeded");
}

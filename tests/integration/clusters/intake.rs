//! Intake is left to the best placed workers.

use super::*;

async fn until_subscribed(world: &World, workers: u32) {
    until_equal(async || world.queue("tasks").await, Some((0, workers))).await;
}

#[tokio::test]
async fn a_distant_worker_takes_tasks_in_only_while_there_is_no_near_one() {
    let world = world_of_two().await;
    let eu = world.worker(&[]).await;
    let lines = Lines::of_worker_in(&world, Second, Duration::from_millis(150)).await;
    let us = worker_in_us(&world, &lines.env()).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    until_subscribed(&world, 1).await;

    world.end_worker(&eu, "TERM").await;
    world.run("start", "shop").await.is("succeeded").cost_no_attempt();

    world.worker(&[]).await;
    world.define_file(&near(&world, &idle(&["blog"]))).await.ok();
    let has_rival = "select count(round_trip_ms) from towline.workers where seen_at > now() - interval '2 s'";
    until_equal(async || world.value(has_rival).await, 2).await;
    until_subscribed(&world, 1).await;
    // Had it kept its subscription, the frozen worker would hold this task until the broker dropped it.
    us.signal("STOP").await;
    world.run("start", "blog").await.is("succeeded");
    assert_eq!(world.queue("work.us").await, Some((0, 1)));
}

#[tokio::test]
async fn an_unready_worker_takes_tasks_in_only_while_there_is_no_ready_one() {
    let TwoClusters { world, eu, us, lines } = TwoClusters::new(&[]).await;
    lines.cluster.set(Line::Down);
    us.until_lacking("cluster").await;
    until_subscribed(&world, 1).await;

    world.end_worker(&eu, "TERM").await;
    let task = world.send("start", "nobodys").await;
    until("the task is recorded", async || world.task(&task).await).await;
    // It concerns no cluster, so it doesn't wait for that of the worker which took it in.
    world.worker(&[]).await;
    world.outcome(&task).await.is("failed/service_not_found");
}

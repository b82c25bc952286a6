//! Intake is left to the best placed workers.

use super::*;

fn gives_way(worker: &Worker) -> bool {
    let log = worker.log();
    log.rfind("leaves intake") > log.rfind("stands for intake")
}

async fn until_left_to(world: &World, better: &Worker, worse: &Worker) {
    let state = async || (gives_way(better), gives_way(worse), world.queue("tasks").await);
    until_equal(state, (false, true, Some((0, 1)))).await;
}

#[tokio::test]
async fn a_distant_worker_takes_tasks_in_only_while_there_is_no_near_one() {
    let world = world_of_two().await;
    let eu = world.worker(&[]).await;
    let lines = Lines::of_worker_in(&world, Second, Duration::from_millis(150)).await;
    let us = worker_in_us(&world, &lines.env()).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    until_left_to(&world, &eu, &us).await;

    world.end_worker(&eu, "TERM").await;
    world.run("start", "shop").await.is("succeeded").cost_no_attempt();

    let eu = world.worker(&[]).await;
    until_left_to(&world, &eu, &us).await;
    world.run("stop", "shop").await.is("succeeded");
}

#[tokio::test]
async fn an_unready_worker_takes_tasks_in_only_while_there_is_no_ready_one() {
    let TwoClusters { world, eu, us, lines } = TwoClusters::new(&[]).await;
    lines.cluster.set(Line::Down);
    us.until_lacking("cluster").await;
    until_left_to(&world, &eu, &us).await;

    world.end_worker(&eu, "TERM").await;
    let task = world.send("start", "nobodys").await;
    until("the task is recorded", async || world.task(&task).await).await;
    // It concerns no cluster, so it doesn't wait for that of the worker which took it in.
    world.worker(&[]).await;
    world.outcome(&task).await.is("failed/service_not_found");
}

//! What two transactions can miss of each other, and what a crash can take back.

use super::*;

/// Queues a `start` of the service `web` under each id, with no worker's help.
async fn line_up(world: &World, ids: &[&str]) {
    let row = |id: &&str| {
        json!({"id": id, "type": "start", "scope": "service", "service_id": "web", "body": {"service_id": "web"},
               "state": "queued", "digest": "", "yields": true})
    };
    world.sql(&format!("select towline.take_in('{}', '{{}}', '[]')", Value::from_iter(ids.iter().map(row)))).await;
}

/// It is carried out, and has yet to commit.
async fn begin_to_cancel(world: &World, id: &str) -> OpenTransaction {
    world.begin(&format!("select towline.cancel('{id}'); set constraints all immediate")).await
}

const CLAIM: &str = "towline.claim_fairly(1, 'w', 7, 1, '1 hour', '0', '', '{}', 1)";

async fn assert_runs_with_no_alert(world: &World, worker: &Worker, task: &str) {
    world.outcome(task).await.is("succeeded");
    assert_eq!(worker.metric("towline_overlooked_tasks").await, 0.0);
    assert!(!worker.log().contains("should have been runnable"), "{}", worker.log());
}

#[tokio::test]
async fn a_task_that_arrives_behind_one_being_cancelled_runs_with_no_alert() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    line_up(&world, &["cancelled"]).await;
    let cancellation = begin_to_cancel(&world, "cancelled").await;
    let worker = world.worker(&[]).await;
    let next = world.send("start", "web").await;
    until("it is in line", async || world.task(&next).await).await;
    cancellation.commit().await;
    assert_runs_with_no_alert(&world, &worker, &next).await;
}

#[tokio::test]
async fn a_task_behind_one_that_is_cancelled_as_its_turn_comes_runs_with_no_alert() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    line_up(&world, &["first", "cancelled", "last"]).await;
    world.sql(&format!("select {CLAIM}")).await;
    let cancellation = begin_to_cancel(&world, "cancelled").await;
    let ending = json!([{"id": "first", "worker_id": "w", "token": 7, "outcome": {"state": "skipped", "message": ""}}]);
    assert_eq!(world.value(&format!("select tickets from towline.finish_all('{ending}')")).await, json!([]));
    cancellation.commit().await;

    assert_eq!(world.value("select ids from towline.overlooked('', 0, 10)").await, json!([]));
    let worker = world.worker(&[]).await;
    assert_runs_with_no_alert(&world, &worker, "last").await;
}

#[tokio::test]
async fn a_claim_reaches_the_disk_if_its_task_can_write_with_no_further_commit() {
    let world = World::new().await;
    line_up(&world, &["task"]).await;
    let claim = format!("select current_setting('synchronous_commit') from {CLAIM} claimed where claimed <> '[]'");
    let changes = [("decision = null", "off"), ("decision = '{}'", "on"), ("decision = null, scope = 'tenant'", "on")];
    for (change, flush) in changes {
        world.sql(&format!("update towline.tasks set state = 'queued', {change}")).await;
        assert_eq!(world.value(&claim).await, flush, "with {change}");
    }
}

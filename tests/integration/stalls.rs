//! Whatever stops work is named by `doctor`, the log and a metric, and all three recover with it.

use futures::StreamExt;

use crate::support::*;

/// The finding of one of the doctor's checks, if it is a fault.
async fn fault(world: &World, check: &str) -> Option<String> {
    let checks: Vec<Value> = serde_json::from_str(&world.cli("doctor --json").await.stdout).unwrap();
    let check = checks.iter().find(|found| found["name"] == check).unwrap();
    (check["ok"] == false).then(|| text(&check["finding"]))
}

async fn stalls(worker: &Worker, kind: &str) -> f64 {
    worker.metric(&format!(r#"towline_stalls{{kind="{kind}"}}"#)).await
}

async fn until_named(world: &World, worker: &Worker, (check, kind): (&str, &str), cause: &str) {
    worker.until_logged(cause).await;
    until_true("the metric shows it", async || stalls(worker, kind).await > 0.0).await;
    until_true("doctor names it", async || fault(world, check).await.is_some_and(|finding| finding.contains(cause)))
        .await;
}

async fn until_well(world: &World, worker: &Worker) {
    until_equal(async || worker.metric("towline_stalls{").await, 0.0).await;
    until_equal(async || world.cli("doctor").await.code, 0).await;
}

const INTAKE: (&str, &str) = ("intake", "intake");
const LOCK: (&str, &str) = ("locks", "lock");
const TURN: (&str, &str) = ("turns", "turn");

async fn world_with_worker(services: &str) -> (World, Worker) {
    let world = World::new().await;
    world.define(services).await;
    world.define_other_tenant().await;
    let worker = world.worker(&[]).await;
    (world, worker)
}

#[tokio::test]
async fn an_intake_that_waits_for_a_lock_or_fails() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    // From a distance it is harder to catch a statement while it waits.
    let (_proxy, url) = world.distant_database().await;
    let worker = world.worker(&[("DATABASE_URL", &url)]).await;
    let open = world.begin("lock table towline.services").await;
    let published = world.send("start", "web").await;
    let holder = format!("from the queue is waiting for a lock in the database, which session {} ", open.pid);
    until_named(&world, &worker, INTAKE, &holder).await;
    open.commit().await;
    world.outcome(&published).await.is("succeeded");

    world.sql("alter table towline.tasks add constraint closed check (type = 'start') not valid").await;
    let enqueued = world.enqueue("stop", json!({"service_id": "web"})).await;
    until_named(&world, &worker, INTAKE, "from the inbox fails: new row for relation").await;
    world.sql("alter table towline.tasks drop constraint closed").await;
    world.outcome(&enqueued).await.is("succeeded");
    until_well(&world, &worker).await;
}

#[tokio::test]
async fn a_stranger_that_consumes_the_task_queue() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let channel = world.channel().await;
    channel.basic_qos(1, Default::default()).await.unwrap();
    let queue = format!("{}.tasks", world.name);
    let stranger = channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
    let mut stranger = stranger.await.unwrap();
    let worker = world.worker(&[]).await;
    let tasks = world.send_all([("start", json!({"service_id": "web"})), ("stop", json!({"service_id": "web"}))]).await;
    stranger.next().await.unwrap().unwrap();

    until_named(&world, &worker, INTAKE, "its active consumer takes none in").await;
    channel.close(200, "".into()).await.unwrap();
    world.outcome(&tasks[1]).await.is("succeeded");
    until_well(&world, &worker).await;
}

#[tokio::test]
async fn a_task_that_waits_for_a_lock() {
    let (world, worker) =
        world_with_worker(&format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}")).await;
    let open = world.begin("update towline.http_rules set path = '/new'").await;
    let start = world.send("start", "web").await;
    until_named(&world, &worker, LOCK, &format!("task {start} waits for a lock that session {} ", open.pid)).await;
    open.commit().await;
    world.outcome(&start).await.is("succeeded").cost_no_attempt();
    until_well(&world, &worker).await;
}

#[tokio::test]
async fn a_running_task_whose_row_is_locked() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {GATED}}}")).await;
    world.define_other_tenant().await;
    let worker = world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let start = world.send("start", "web").await;
    world.progress(&start, "ready 0/1").await;
    let open = world.begin("select from towline.tasks for update").await;
    world.open_gate("web").await;
    until_named(&world, &worker, LOCK, &format!("task {start} waits for a lock that session {} ", open.pid)).await;
    world.run("start", "other").await.is("succeeded");
    open.commit().await;
    world.outcome(&start).await.is("succeeded");
    until_well(&world, &worker).await;
}

#[tokio::test]
async fn a_ledger_that_is_locked_whole() {
    let (world, worker) = world_with_worker("").await;
    let open = world.begin("lock table towline.tasks").await;
    until_named(&world, &worker, LOCK, &format!("session {} ", open.pid)).await;
    open.commit().await;
    until_well(&world, &worker).await;
}

#[tokio::test]
async fn a_task_that_could_not_be_promoted_is_named_and_then_rescued() {
    let (world, worker) = world_with_worker(&format!("{{id: web, {GATED}}}")).await;
    let start = world.send("start", "web").await;
    let behind = world.send("refreshhpa", "web").await;
    until("both are recorded", async || world.task(&behind).await).await;
    let open = world.begin(&format!("select from towline.tasks where id = '{behind}' for update")).await;
    world.open_gate("web").await;
    world.outcome(&start).await.is("succeeded");
    world.send("apply_rule", "web").await;
    world.run("start", "other").await.is("succeeded");

    until_named(&world, &worker, TURN, &format!("task {behind} should be runnable, but session {} ", open.pid)).await;
    assert_has(&world.cli(&format!("task {behind}")).await.ok(), "stalled: it should be runnable, but session");
    open.commit().await;
    world.outcome(&behind).await.is("skipped");
    assert_eq!(worker.metric("towline_overlooked_tasks_total").await, 1.0);
    until_well(&world, &worker).await;
}

#[tokio::test]
async fn tasks_behind_one_that_was_ended_by_hand_are_rescued() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}, depends_on: [db]}}, {{id: db, {STUCK}}}")).await;
    let first = world.worker(&[]).await;
    let group = world.send_with("group_start", json!({"tenant_id": world.name})).await;
    until_equal(async || world.objects("pods", "db").await.len(), 1).await;
    world.end_worker(&first, "TERM").await;
    world.sql("update towline.tasks set state = 'skipped', finished_at = now() where service_id = 'db'").await;
    let overlooked = text(&world.value("select id from towline.tasks where service_id = 'web'").await);
    assert_has(&fault(&world, "turns").await.unwrap(), &overlooked);

    let worker = world.worker(&[]).await;
    world.outcome(&group).await.is("succeeded");
    assert_has(&worker.log(), &format!("task {overlooked} should have been runnable"));
}

#[tokio::test]
async fn a_backlog_under_a_tenants_cap_hides_no_other_stall() {
    let world = World::new().await;
    world
        .sql(
            "insert into towline.tenants (id, namespace, max_tasks) values ('a', 'NAME-a', 1);
             insert into towline.tasks (id, type, scope, service_id, tenant_id, body, digest, state, lease_until)
             values ('held', 'start', 'service', 'held', 'a', '{}', '', 'running', 'infinity');
             insert into towline.tasks (id, type, scope, service_id, tenant_id, body, digest, runnable_at)
             select n::text, 'start', 'service', n::text, 'a', '{}'::jsonb, '', now() - interval '1 min'
             from generate_series(1, 30) n
             union all select 'locked', 'start', 'service', 'x', 'b', '{}', '', now()",
        )
        .await;
    let open = world.begin("select from towline.tasks where id = 'locked' for update").await;
    let worker = world.worker(&[]).await;
    worker.until_logged(&format!("task locked waits for a lock that session {}", open.pid)).await;
}

/// A lock is found first and its holder afterwards, by when a short transaction may be over.
#[tokio::test]
async fn a_holder_that_has_just_committed_or_gone_is_no_stall() {
    let world = World::new().await;
    let young = world.begin("select 1").await;
    let idle = world.begin("commit").await;
    for pid in [young.pid, idle.pid, i32::MAX] {
        assert_eq!(world.value(&format!("select towline.describe_lasting({pid})")).await, Value::Null);
    }
    assert_eq!(world.value("select towline.describe_lasting(0)").await, "a prepared transaction");
}

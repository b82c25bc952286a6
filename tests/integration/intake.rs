//! Nothing that one publisher sends keeps another tenant's task out. The benchmark section
//! `floods` has the same cases at full size, with their times and memory.

use lapin::BasicProperties;

use crate::support::*;

#[tokio::test]
async fn a_message_that_the_database_refuses_is_rejected_alone() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.sql("alter table towline.tasks add constraint no_offender check (body ->> 'deploy_version' <> 'bad')").await;
    let body = |at: usize| json!({"service_id": "web", "deploy_version": if at == 37 { "bad" } else { "good" }});
    let published = world.send_all((0..60).map(|at| ("restart", body(at)))).await;
    let mut enqueued = Vec::new();
    for at in 0..60 {
        enqueued.push(world.enqueue("restart", body(at)).await);
    }
    world.worker(&[]).await;

    for ids in [published, enqueued] {
        world.outcome(&ids[59]).await.is("skipped");
        world.outcome(&ids[37]).await.is("rejected/bad_message").says("no_offender");
        let recorded = world.column("select id from towline.tasks order by seq").await;
        assert_eq!(Vec::from_iter(recorded.iter().map(text).filter(|id| ids.contains(id))), ids);
    }
    assert_eq!(world.value("select count(*) from towline.tasks where state = 'rejected'").await, 2);
    assert_has(&header(&world.take("dead").await, "x-towline-reason"), "the database refused it");
}

#[tokio::test]
async fn a_group_past_a_limit_is_rejected_with_that_limit() {
    let world = World::with("").await;
    world.define_other_tenant().await;
    world.define_many("s", 10_001).await;
    // These are 100,128 pairs. Their trigger would take most of the test's time.
    world
        .sql(
            "set local session_replication_role = replica;
             insert into towline.dependencies
             select 's' || a, 's' || b from generate_series(1, 448) a, generate_series(1, a - 1) b",
        )
        .await;
    let tasks = [
        ("group_stop", json!({"tenant_id": world.name})),
        ("group_stop", json!({"services": [{"service_id": "s448"}, {"service_id": "s1"}]})),
        ("start", json!({"service_id": "other"})),
    ];
    let ids = world.send_all(tasks).await;
    world.outcome(&ids[0]).await.is("rejected/bad_message").says("over 10000 members");
    world.outcome(&ids[1]).await.is("rejected/bad_message").says("over 100000 dependencies");
    world.outcome(&ids[2]).await.is("succeeded");
    assert_eq!(world.value("select count(*) from towline.tasks").await, 3);
}

#[tokio::test]
async fn a_tenants_backlog_does_not_stand_before_another_tenants_task() {
    let world = World::new().await;
    world.define_other_tenant().await;
    let hourglass = world.define_hourglass(500).await;
    world.send_with("group_stop", hourglass).await;
    let other = world.send("start", "other").await;
    world.worker(&[("TOWLINE_MAX_TASKS", "2")]).await;
    world.outcome(&other).await.is("succeeded");
    let overtaken = format!(
        "select count(*) from towline.tasks
         where started_at < (select started_at from towline.tasks where id = '{other}')"
    );
    assert!(world.value(&overtaken).await.as_i64().unwrap() < 100);
}

#[tokio::test]
async fn many_groups_and_bad_messages_are_taken_in_by_a_distant_database() {
    let world = World::new().await;
    world.define_other_tenant().await;
    // The members don't exist, which spares the other tests' API server.
    world
        .sql(
            "select towline.enqueue('group_stop',
                                    jsonb_build_object('services', array[jsonb_build_object('service_id', 's' || n)]))
             from generate_series(1, 400) n",
        )
        .await;
    let enqueued = world.enqueue("start", json!({"service_id": "other"})).await;
    world.publish_all(&vec![(b"junk".to_vec(), BasicProperties::default()); 1500]).await;
    let published = world.send("refreshhpa", "other").await;
    let (_proxy, url) = world.distant_database().await;
    world.worker(&[("DATABASE_URL", &url)]).await;

    world.outcome(&enqueued).await.is("succeeded");
    world.outcome(&published).await.is("skipped");
    assert_eq!(world.value("select count(*) from towline.tasks").await, 802);
    until_equal(async || world.value("select count(*) from towline.dead_letters").await, 1500).await;
}

/// Publishes tasks without ids, whose `event_id` counts up. Together they are more than intake holds.
async fn publish_bulky_tasks(world: &World) -> Vec<String> {
    let numbers = Vec::from_iter((0..100).map(|number: u32| number.to_string()));
    let message = |number: &String| {
        let task = json!({"type": "refreshhpa", "body": {"service_id": "web", "event_id": number}});
        ((task.to_string() + &" ".repeat(1_000_000)).into_bytes(), BasicProperties::default())
    };
    for part in numbers.chunks(10) {
        world.publish_all(&Vec::from_iter(part.iter().map(message))).await;
    }
    numbers
}

#[tokio::test]
async fn more_bytes_than_intake_holds_are_taken_in_once_and_in_order() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let numbers = publish_bulky_tasks(&world).await;
    let huge = (vec![b' '; 16 << 20], BasicProperties::default());
    world.publish_all(&[huge.clone(), huge.clone(), huge]).await;
    let worker = world.worker(&[]).await;

    until_equal(async || world.queue("dead").await, Some((3, 0))).await;
    assert_eq!(world.column("select event_id from towline.tasks order by seq").await, numbers);
    assert!(!worker.log().contains("is unavailable"), "{}", worker.log());
}

#[tokio::test]
async fn an_intake_that_was_deposed_while_it_was_full_records_nothing_more() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let numbers = publish_bulky_tasks(&world).await;
    let broker = tcp_proxy::TcpProxy::to(5672).await;
    let hold_up = world.begin("lock table towline.intake in exclusive mode").await;
    let url = format!("amqp://guest:guest@127.0.0.1:{}/%2f", broker.port);
    let deposed = world.worker(&[("AMQP_URL", &url)]).await;
    until_true("it holds all that it can", async || broker.bytes_from_server() > 37_000_000).await;
    deposed.signal("STOP").await;
    broker.set(tcp_proxy::Line::Down);
    hold_up.commit().await;

    world.worker(&[]).await;
    let recorded = async || world.column("select event_id from towline.tasks order by seq").await;
    until_equal(&recorded, numbers.clone()).await;
    deposed.signal("CONT").await;
    deposed.until_lacking("can't use the broker").await;
    assert_eq!(recorded().await, numbers);
}

#[tokio::test]
async fn the_inbox_is_read_in_bounded_batches_whatever_it_holds() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let enqueue = async |padding: &str| {
        let body = format!("jsonb_build_object('service_id', 'web', 'padding', {padding})");
        text(&world.value(&format!("select towline.enqueue('refreshhpa', {body})")).await)
    };
    let mut large = Vec::new();
    for _ in 0..10 {
        large.push(enqueue("repeat('x', 950000)").await);
    }
    assert_eq!(world.value("select count(*) from towline.read_inbox(500, 2000000, 1048576)").await, 3);
    let bad = [
        (enqueue("repeat('x', 50000000)").await, "the limit is 1 MiB"),
        (enqueue("array_fill(1e100000, '{20000}')").await, "out of range"),
        (enqueue("array_fill(1e-16000, '{20000}')").await, "out of range"),
        (enqueue("(repeat('[', 5000) || repeat(']', 5000))::jsonb").await, "recursion limit"),
    ];
    let last = enqueue("0").await;
    world.worker(&[]).await;

    for (id, cause) in bad {
        world.outcome(&id).await.is("rejected/bad_message").says(cause);
    }
    for id in large.iter().chain([&last]) {
        world.outcome(id).await.is("skipped");
    }
}

use lapin::{
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};

use crate::support::*;

#[tokio::test]
async fn a_subscriber_whose_queue_is_full_costs_the_others_two_repeats_and_no_more() {
    let world = World::new().await;
    world.listen(Some("skipped.#")).await;
    let channel = world.channel().await;
    let mut arguments = FieldTable::default();
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(0));
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    let full = channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), arguments).await.unwrap();
    let exchange = format!("{}.events", world.name).into();
    channel
        .queue_bind(full.name().clone(), exchange, "skipped.#".into(), Default::default(), Default::default())
        .await
        .unwrap();
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;

    let task = world.run("stop", "web").await.is("skipped");
    worker.until_logged("a subscriber's queue keeps refusing 1 event").await;
    assert_eq!(worker.metric("towline_refused_events_total").await, 1.0);
    until_equal(async || world.value("select count(*) from towline.outbox").await, 0).await;
    for _ in 0..3 {
        assert_eq!(body(&world.take("listener").await)["id"], task.id);
    }
}

#[tokio::test]
async fn a_user_that_lacks_a_permission_is_told_which_and_nothing_is_recorded_twice() {
    let mut world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let user = world.name.clone();
    let (own, least) = (format!(r"^{user}\."), format!(r"^({user}\..*|amq\.default)$"));
    rabbitmqctl(&["add_user", &user, "secret"]).await;
    world.env.insert("AMQP_URL".into(), format!("amqp://{user}:secret@127.0.0.1/%2f"));
    rabbitmqctl(&["set_permissions", &user, &own, &least, &format!(r"^{user}\.(tasks|dead)$")]).await;
    assert_has(&world.cli("doctor").await.exits(1), &format!("no read permission for {user}.work"));
    rabbitmqctl(&["set_permissions", &user, &own, r"^amq\.default$", &own]).await;
    assert_has(&world.cli("doctor").await.exits(1), &format!("no write permission for {user}.events"));

    rabbitmqctl(&["set_permissions", &user, &own, &own, &own]).await;
    let nameless = json!({"type": "start", "body": {"service_id": "web"}}).to_string();
    world.publish_all(&[(b"junk".to_vec(), Default::default()), (nameless.into_bytes(), Default::default())]).await;
    let worker = world.unready_worker(&[]).await;
    worker.until_lacking("no write permission for amq.default").await;
    worker.until_logged("a bad message can't go to the dead queue").await;
    assert_has(&world.cli("doctor").await.exits(1), "no write permission for amq.default");
    world.run("stop", "web").await.is("succeeded");

    rabbitmqctl(&["set_permissions", &user, &own, &least, &own]).await;
    assert_eq!(world.take("dead").await.data, b"junk");
    until_equal(async || world.cli("doctor").await.code, 0).await;
    assert_eq!(world.column("select type from towline.tasks order by seq").await, ["start", "stop"]);
    assert_eq!(world.queue("dead").await, Some((0, 0)));
}

async fn limit_deliveries(world: &World) {
    let queues = format!(r"^{}\.", world.name);
    rabbitmqctl(&["set_policy", "--apply-to", "queues", &world.name, &queues, r#"{"delivery-limit": 3}"#]).await;
}

#[tokio::test]
async fn an_intake_that_fails_spends_no_deliveries_even_on_a_queue_that_the_release_declared() {
    let mut world = World::released(Released::Schema7).await;
    world.install_current();
    world.cli("migrate").await.ok();
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    assert_has(&world.cli("doctor").await.stdout, "has no dead-lettering");
    limit_deliveries(&world).await;
    // A sequence counts the tries, because it isn't rolled back with them.
    world
        .sql(
            "create sequence public.tries; grant all on public.tries to public;
             alter table towline.tasks add constraint closed check (nextval('public.tries') < 0) not valid",
        )
        .await;
    tokio::join!(world.worker(&[]), world.worker(&[]));
    let task = world.send("start", "web").await;
    until_equal(async || world.value("select last_value > 8 from public.tries").await, true).await;
    world.sql("alter table towline.tasks drop constraint closed").await;
    world.outcome(&task).await.is("succeeded");
}

#[tokio::test]
async fn what_the_broker_gives_up_on_is_a_dead_letter_that_outlasts_being_listed() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    limit_deliveries(&world).await;
    let task = world.send("start", "web").await;
    until_true("the broker gives up", async || {
        let (channel, queue) = (world.channel().await, format!("{}.tasks", world.name));
        channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await.unwrap();
        channel.close(200, "".into()).await.unwrap();
        world.queue("dead").await == Some((1, 0))
    })
    .await;
    for _ in 0..6 {
        until_equal(async || world.queue("dead").await, Some((1, 0))).await;
        assert_has(&world.cli("dead list").await.ok(), "the broker gave up on it: delivery_limit");
    }

    world.worker(&[]).await;
    assert_has(&world.cli("dead replay").await.ok(), "replayed 1 letter");
    world.outcome(&task).await.is("succeeded");
}

#[tokio::test]
async fn an_ack_timeout_does_not_disturb_the_task() {
    let world = World::new().await;
    rabbitmqctl(&[
        "set_policy",
        "--apply-to",
        "queues",
        &world.name,
        &format!("^{}.work$", world.name),
        r#"{"consumer-timeout": 1000}"#,
    ])
    .await;
    world.define(&format!("{{id: web, {GATED}}}")).await;
    world.worker(&[]).await;
    let start = world.send("start", "web").await;
    let timed_out = || {
        std::fs::read_to_string(stack_file("rabbitmq.log"))
            .unwrap()
            .lines()
            .any(|line| line.contains("timed out") && line.contains(&world.name))
    };
    until_true("the broker closes the channel", async || timed_out()).await;
    world.progress(&start, "probe failed").await;
    world.exec("web", None, "touch /tmp/go").await;
    assert_eq!(world.outcome(&start).await.is("succeeded").lease, 1);
    until_equal(async || world.queue("work").await, Some((0, 1))).await;
}

use crate::support::*;

#[tokio::test]
async fn a_memory_alarm_delays_events_and_no_task() {
    let world = World::alone().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.listen(Some("succeeded.#")).await;
    let worker = world.worker(&[]).await;
    rabbitmqctl(&["set_vm_memory_high_watermark", "0.0001"]).await;
    let during = std::panic::AssertUnwindSafe(async {
        for kind in ["start", "stop"] {
            let task =
                text(&world.value(&format!(r#"select towline.enqueue('{kind}', '{{"service_id": "web"}}')"#)).await);
            world.outcome(&task).await.is("succeeded").cost_no_attempt();
            worker.until_lacking("alarm").await;
        }
    });
    let result = futures::FutureExt::catch_unwind(during).await;
    rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    result.unwrap();
    worker.until_ready().await;
    world.event("succeeded.stop.web").await;
}

#[tokio::test]
async fn an_ack_timeout_does_not_disturb_the_task() {
    let world = World::alone().await;
    rabbitmqctl(&[
        "set_policy",
        "--apply-to",
        "queues",
        &world.name,
        &format!("^{}.work$", world.name),
        r#"{"consumer-timeout": 1000}"#,
    ])
    .await;
    world
        .define("{id: web, image: localhost/pause:1, probes: {readiness: {command: [test, -e, /tmp/go], period: 1}}}")
        .await;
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

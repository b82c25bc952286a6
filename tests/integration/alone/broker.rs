use crate::support::*;

#[tokio::test]
async fn a_memory_alarm_delays_events_and_no_task() {
    let world = World::new().await;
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

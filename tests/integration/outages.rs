//! A worker outlives the loss of any server, and loses no task to it.

use crate::support::{api_proxy::*, tcp_proxy::*, *};

/// Cuts a line while one task waits for its pod and another arrives.
async fn outlives(need: &str, fault: Line, pick: fn(&Lines) -> &TcpProxy) {
    let world = World::new().await;
    world.define(&format!("{{id: gated, {GATED}}}, {{id: web, {IDLE}}}")).await;
    world.listen(Some("succeeded.#")).await;
    let lines = Lines::new(&world).await;
    pick(&lines).set(Line::Down);
    let worker = world.unready_worker(&[&lines.env()[..], &[("TOWLINE_MAX_ATTEMPTS", "1")]].concat()).await;
    worker.until_logged(&format!("{need} is unavailable")).await;
    pick(&lines).set(Line::Up);
    worker.until_ready().await;

    let waiting = world.send("start", "gated").await;
    world.progress(&waiting, "probe failed").await;
    pick(&lines).set(fault);
    worker.until_lacking(need).await;
    let arriving = world.send("start", "web").await;
    world.exec("gated", None, "touch /tmp/go").await;
    match need {
        // Tasks go on without a broker, and their events wait.
        "broker" => _ = world.outcome(&waiting).await,
        "database" => {
            until_equal(async || world.value("select lease_until < now() from towline.tasks").await, true).await
        }
        _ => until_equal(async || world.queue("work").await.unwrap().0, 1).await,
    }
    assert!(world.inventory("web").await.is_empty() && world.try_take("listener").await.is_none());

    pick(&lines).set(Line::Up);
    for task in [waiting, arriving] {
        world.outcome(&task).await.is("succeeded").cost_no_attempt();
    }
    let mut announced = std::collections::BTreeSet::new();
    while announced.len() < 2 {
        announced.insert(world.take("listener").await.routing_key.to_string());
    }
    worker.until_ready().await;
    assert_eq!(world.queue("dead").await, Some((0, 0)));
    assert!(worker.log().lines().count() < 50, "{}", worker.log());
}

#[tokio::test]
async fn the_broker_goes_down() {
    outlives("broker", Line::Down, |lines| &lines.broker).await;
}

#[tokio::test]
async fn the_broker_goes_silent() {
    outlives("broker", Line::Silent, |lines| &lines.broker).await;
}

#[tokio::test]
async fn the_database_goes_down() {
    outlives("database", Line::Down, |lines| &lines.database).await;
}

#[tokio::test]
async fn the_database_goes_silent() {
    outlives("database", Line::Silent, |lines| &lines.database).await;
}

/// This is also the store that isn't ready: it delays a task, and doesn't lose it.
#[tokio::test]
async fn the_api_server_goes_down() {
    outlives("cluster", Line::Down, |lines| &lines.cluster).await;
}

#[tokio::test]
async fn the_api_server_goes_silent() {
    outlives("cluster", Line::Silent, |lines| &lines.cluster).await;
}

#[tokio::test]
async fn deleted_queues_come_back() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    let channel = world.channel().await;
    channel.exchange_delete(format!("{}.events", world.name).into(), Default::default()).await.unwrap();
    for queue in ["dead", "work", "tasks"] {
        channel.queue_delete(format!("{}.{queue}", world.name).into(), Default::default()).await.unwrap();
    }
    for queue in ["tasks", "work"] {
        until_equal(async || world.queue(queue).await, Some((0, 1))).await;
    }
    world.listen(Some("succeeded.#")).await;
    world.run("start", "web").await.is("succeeded");
    world.event("succeeded.start.web").await;
    world.channel().await.queue_delete(format!("{}.dead", world.name).into(), Default::default()).await.unwrap();
    world.publish("junk", Default::default()).await;
    assert_eq!(world.take("dead").await.data, b"junk");
}

#[tokio::test]
async fn an_outcome_is_announced_even_if_its_worker_died_first() {
    let world = World::new().await;
    world.listen(Some("failed.#")).await;
    let lines = Lines::new(&world).await;
    lines.broker.set(Line::Down);
    let mute = world.unready_worker(&lines.env()).await;
    let task = text(&world.value(r#"select towline.enqueue('start', '{"service_id": "nobody"}')"#).await);
    world.outcome(&task).await;
    mute.signal("KILL").await;
    world.worker(&[]).await;
    assert_eq!(body(&world.event("failed.start.nobody").await)["id"], task);
}

#[tokio::test]
async fn a_store_that_lags_does_not_hide_a_route_from_its_removal() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {WEB}, replicas: 0}}")).await;
    let proxy = ApiProxy::new(&world).await;
    world.worker(&proxy.env()).await;
    world.run("start", "web").await.is("succeeded");
    proxy.set(Meddling::StallWatches);
    world.sql("insert into towline.http_rules (service_id, domain, port) values ('web', 'NAME.test', 8080)").await;
    world.run("apply_rule", "web").await.is("succeeded");
    world.sql("delete from towline.http_rules").await;
    world.run("apply_rule", "web").await.is("succeeded");
    assert_eq!(world.inventory("web").await, ["deployments", "services"]);
}

#[tokio::test]
async fn an_expired_watch_lists_again_and_finds_what_was_deleted() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}, ports: [{{port: 1}}]}}")).await;
    let proxy = ApiProxy::new(&world).await;
    world.worker(&proxy.env()).await;
    world.run("start", "web").await.is("succeeded");
    let mirrored = async || world.column("select kind from towline.resources order by 1").await;
    until_equal(&mirrored, ["Deployment", "Service"]).await;
    proxy.set(Meddling::StallWatches);
    world.kubectl("delete service web").await;
    proxy.expire("services");
    proxy.set(Meddling::None);
    until_equal(&mirrored, ["Deployment"]).await;
    // The default accounts are listed whenever the store has become ready again, on their own time.
    let lists = Vec::from_iter(proxy.requests().into_iter().filter(|request| !request.ends_with("/serviceaccounts")));
    assert_eq!(lists, ["GET /api/v1/services"]);
    world.run("rolling_upgrade", "web").await.is("succeeded");
    assert_eq!(world.inventory("web").await, ["deployments", "services"]);
}

#[tokio::test]
async fn a_write_that_an_outage_cuts_off_queues_no_converge() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let proxy = ApiProxy::new(&world).await;
    let line = TcpProxy::to(proxy.port).await;
    let kubeconfig = world.kubeconfig(&format!("http://127.0.0.1:{}", line.port), None);
    world.worker(&[("KUBECONFIG", &kubeconfig)]).await;
    proxy.set(Meddling::HoldBefore(0));
    let start = world.send("start", "web").await;
    proxy.until_holding().await;

    line.set(Line::Down);
    world.progress(&start, "paused").await;
    proxy.drop_held();
    line.set(Line::Up);
    world.outcome(&start).await.is("succeeded").cost_no_attempt();
    assert_eq!(world.column("select type from towline.tasks").await, ["start"]);
}

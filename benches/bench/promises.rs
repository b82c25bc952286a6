//! The time limits that the guarantees state. The tests show that these things happen; this
//! shows how soon. Looking takes up to 0.1 s, which is included.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::Relaxed},
};

use crate::{
    measure::*,
    support::{registry::Registry, *},
};

async fn time(what: &str, work: impl Future) {
    let began = now();
    work.await;
    report(what, format!("{:.1} s", now() - began));
}

pub async fn run() {
    tokio::join!(takeover("KILL"), takeover("STOP"), diagnosis(), changes());
    failing_canary().await;
}

async fn takeover(signal: &str) {
    let world = World::new().await;
    world.define(&format!("{{id: web, {STUCK}}}, {{id: next, {IDLE}}}")).await;
    let first = world.worker(&[]).await;
    let task = world.send("start", "web").await;
    world.progress(&task, "ready 0/1").await;
    let second = world.worker(&[]).await;
    first.signal(signal).await;
    let (resumed, served, led) = ["its task is resumed", "a new task has ended", "another worker leads"]
        .map(|what| format!("after SIG{signal}, {what}"))
        .into();
    let leaders = format!("select count(*) from towline.leaders where worker_id = '{}'", second.id);
    tokio::join!(
        time(&resumed, until_equal(async || world.task(&task).await.unwrap().lease, 2)),
        time(&served, world.run("start", "next")),
        time(&led, until_equal(async || world.value(&leaders).await, 2)),
    );
    second.signal("TERM").await;
    time("after SIGTERM, a busy worker has exited", world.exit_of(&second)).await;
}

async fn diagnosis() {
    let world = World::with("{id: crash, image: localhost/crash:1}").await;
    let registry = Registry::new(&world).await;
    world.define(&format!("{{id: pull, image: '{}'}}", registry.image("missing:1"))).await;
    tokio::join!(
        time("a crash loop has failed, from the publish", async {
            world.run("start", "crash").await.is("failed/crash_loop")
        }),
        time("a missing image has failed, from the publish", async {
            world.run("start", "pull").await.is("failed/image_pull")
        }),
    );
}

/// It ends with the first hundred requests in a row that the stable side answers.
async fn failing_canary() {
    let world = World::new().await;
    let web = |fields: &str| {
        format!("{{id: web, ports: [{{port: 8080, outer: true}}], http_rules: [{{domain: NAME.test}}], {fields}}}")
    };
    world.define(&web("image: localhost/web:1")).await;
    world.worker(&GATEWAY).await;
    world.run("start", "web").await.is("succeeded");
    let script = "httpd -p 8080 -h /www; until [ -e /tmp/die ]; do sleep 0.1; done; exit 1";
    world.define(&web(&format!("image: localhost/web:2, command: [sh, -c, '{script}']"))).await;
    world.run_with("canary", json!({"service_id": "web", "weight": 50})).await.is("succeeded");
    world.kubectl("exec deploy/web-canary -- touch /tmp/die").await;
    let domain = format!("{}.test", world.name);
    let is_out = async || {
        let answers = futures::future::join_all((0..100).map(|_| get(INGRESS, Some(&domain)))).await;
        answers.iter().all(|(_, body)| body == "v1")
    };
    time("a canary that has crashed is out of traffic", until_true("it is out", is_out)).await;
}

async fn changes() {
    let status = Arc::new(AtomicU16::new(200));
    let answer = status.clone();
    let port = serve(
        OUTSIDE_IP,
        axum::Router::new().fallback(async move || http::StatusCode::from_u16(answer.load(Relaxed)).unwrap()),
    )
    .await;
    let world = World::with(&format!(
        "{{id: stuck, {STUCK}}}, {{id: web, {WEB}, plugins: [{{id: p, image: localhost/pause:1}}]}},
         {{id: far, kind: third_party, ports: [{{port: {port}}}], endpoints: [{{address: {OUTSIDE_IP}}}],
           probes: {{readiness: {{http: /, period: 2}}}}}}"
    ))
    .await;
    let stuck = world.send("start", "stuck").await;
    world.run("start", "web").await.is("succeeded");
    world.run("start", "far").await.is("succeeded");
    world.send("stop", "stuck").await;
    time("a waiting task has made way for a stop", world.outcome(&stuck)).await;

    world.sql("update towline.plugins set config = '1'").await;
    world.send("apply_plugin_config", "web").await;
    time(
        "a plugin has its new config",
        until_equal(async || world.exec("web", Some("plugin-p"), "cat /etc/towline/plugin/*").await, "1"),
    )
    .await;
    status.store(500, Relaxed);
    let in_traffic = async || world.object("endpointslices", "far").await["endpoints"][0]["conditions"]["ready"].take();
    time("a failing endpoint is out (period 2 s, threshold 3)", until_equal(in_traffic, false)).await;
}

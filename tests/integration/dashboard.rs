//! The dashboard in a real browser, and the API, metrics and traces beside it.

use std::sync::{Arc, Mutex};

use lapin::{BasicProperties, types::AMQPValue};

use crate::support::{browser::Browser, *};

const HOSTILE: &str = r#""><img src=x onerror="document.title='pwned'"><script>document.title='pwned'</script>"#;

#[tokio::test]
async fn the_dashboard_follows_a_deploy_and_a_failure_and_keeps_text_as_text() {
    let world = World::new().await;
    world
        .define(&format!(
            "{{id: db, {WEB}}}, {{id: web, {WEB}, depends_on: [db], http_rules: [{{domain: NAME.test}}]}}"
        ))
        .await;
    let worker = world.worker(&[]).await;
    let browser = Browser::new(&world).await;
    browser.open(&format!("{}/services", worker.url)).await;
    browser.until_showing(&["undeploy"]).await;
    browser.script("window.neverReloaded = true; document.querySelector('input').focus()").await;
    browser.press("we").await;
    world.run_with("group_upgrade", json!({"tenant_id": world.name})).await.is("succeeded");
    until_equal(async || browser.script("return document.querySelectorAll('td .badge.good').length").await, 2).await;
    assert_eq!(
        browser.script("return [window.neverReloaded, document.activeElement.value]").await,
        json!([true, "we"])
    );

    // From here to the service's page by keyboard alone.
    browser.press(Browser::ENTER).await;
    until_equal(async || browser.script("return document.querySelectorAll('tbody tr').length").await, 1).await;
    for _ in 0..20 {
        if browser.script("return document.activeElement.textContent").await != "web" {
            browser.press(Browser::TAB).await;
        }
    }
    browser.press(Browser::ENTER).await;
    browser.until_showing(&["Ready", &format!("http://{}.test/", world.name), "Releases"]).await;
    assert_eq!(
        browser.script("return [...document.querySelectorAll('.graph .name')].map(it => it.textContent)").await,
        json!(["web", "db"])
    );

    let crashing = json!({
        "id": "web",
        "image": "localhost/pause:1",
        "version": HOSTILE,
        "command": ["sh", "-c", "echo \"$0\"; exit 3", HOSTILE],
    });
    world.define(&crashing.to_string()).await;
    let id = format!("a/b?{HOSTILE}");
    let body = json!({"service_id": "web", "event_id": HOSTILE, "configs": {HOSTILE: HOSTILE}});
    world
        .publish(
            json!({"id": id, "type": "rolling_upgrade", "user": HOSTILE, "body": body}),
            BasicProperties::default(),
        )
        .await;
    world.publish(json!({"id": HOSTILE, "type": HOSTILE}), BasicProperties::default()).await;
    browser.until_showing(&["rolling_upgrade is running"]).await;
    browser.script("document.querySelector('.notice a').click()").await;
    browser.until_showing(&["crash_loop", "rolled back to release 1", "Timeline"]).await;
    assert_eq!(browser.script("return document.querySelector('.notice pre').textContent").await, HOSTILE);

    let pages = [
        ("", "Latest tasks"),
        ("tasks", "failed"),
        ("services/web", "automatic_rollback to 1"),
        ("dead-letters", "unknown type"),
        ("workers", &worker.id),
    ];
    for (path, part) in pages {
        assert_eq!(
            browser
                .script("return [document.querySelectorAll('main img, main script').length, document.title == 'pwned']")
                .await,
            json!([0, false])
        );
        browser.open(&format!("{}/{path}", worker.url)).await;
        browser.until_showing(&[part]).await;
    }
}

#[tokio::test]
async fn the_api_pages_and_serves_all_that_its_description_lists() {
    let world = World::with(&format!("{{id: web, {IDLE}, env: [{{name: A, value: hunter2, secret: true}}]}}")).await;
    let worker = world.worker(&[]).await;
    let start = world.run("start", "web").await;
    world
        .sql(
            "insert into towline.services (id, tenant_id, image)
             select 's' || n, 'NAME', 'a' from generate_series(1, 2500) n",
        )
        .await;
    let fetch = async |path: &str| {
        let (status, body) = get(&format!("{}/api/v1{path}", worker.url), None).await;
        assert!(!body.contains("hunter2"));
        (status, serde_json::from_str::<Value>(&body).unwrap())
    };
    for path in fetch("/openapi.json").await.1["paths"].as_object().unwrap().keys() {
        assert_eq!(
            fetch(&path.replace("services/{id}", "services/web").replace("{id}", &start.id)).await.0,
            200,
            "{path}"
        );
    }
    let mut seen = vec![String::new()];
    for _ in 0..4 {
        let (_, page) = fetch(&format!("/services?limit=5000&after={}", seen.last().unwrap())).await;
        seen.extend(page.as_array().unwrap().iter().map(|service| text(&service["service_id"])));
    }
    assert!(seen.len() == 2502 && seen.is_sorted());
    assert_eq!((fetch("/tasks/%00").await.0, fetch("/tasks?state=odd").await.0), (404, 400));
}

#[tokio::test]
async fn beyond_loopback_only_probes_and_metrics_answer_without_the_token() {
    let world = World::new().await;
    let local = world.worker(&[]).await;
    assert_eq!((get(&local.url, None).await.0, get(&local.url, Some("evil.test")).await.0), (200, 403));
    let address = format!("{NODE_IP}:0");
    for (token, refusal) in [("", 403), ("t0ken", 401)] {
        let worker = world.worker(&[("TOWLINE_HTTP_ADDR", &address), ("TOWLINE_HTTP_TOKEN", token)]).await;
        for (path, expected) in [("/", refusal), ("/api/v1/tasks", refusal), ("/livez", 200), ("/metrics", 200)] {
            assert_eq!(get(&format!("{}{path}", worker.url), Some("localhost")).await.0, expected, "{path}");
        }
        let authorised = http_client().build().unwrap().get(&worker.url).bearer_auth("t0ken").send().await.unwrap();
        assert_eq!(authorised.status().is_success(), !token.is_empty());
    }
}

#[tokio::test]
async fn alerts_and_the_grafana_dashboard_use_only_metrics_that_exist() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    until_equal(async || worker.metric(r#"towline_tasks_total{type="start",outcome="succeeded"}"#).await, 1.0).await;
    until_true("the mirror has written", async || worker.metric("towline_mirror_lag_seconds_count").await > 0.0).await;
    let (_, metrics) = get(&format!("{}/metrics", worker.url), None).await;
    assert!(!metrics.contains("web") && !metrics.contains(&world.name));
    let used = ["alerts.yml", "grafana.json"]
        .map(|file| std::fs::read_to_string(repository_file(&format!("deploy/monitoring/{file}"))).unwrap())
        .concat();
    // Only a worker that has put something back, and one of several clusters, have these. Their tests read them.
    let absent = ["towline_requeues_total", "towline_cluster_silent"];
    for name in used
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("towline_") && !absent.contains(word))
    {
        assert_has(&metrics, &format!("\n{name}"));
    }
}

#[tokio::test]
async fn a_trace_continues_through_both_queues_to_the_outcome() {
    let traceparent = format!("00-{}-{}-01", "61".repeat(16), "62".repeat(8));
    let exported = Arc::<Mutex<Vec<u8>>>::default();
    let collector = exported.clone();
    let collect = axum::routing::post(async move |body: axum::body::Bytes| collector.lock().unwrap().extend(body));
    let endpoint =
        format!("http://127.0.0.1:{}", serve("127.0.0.1", axum::Router::new().route("/v1/traces", collect)).await);
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.listen(Some("#")).await;
    // It can take tasks in, but not run them, so the ticket stays in the queue.
    world.unready_worker(&[("KUBECONFIG", &world.kubeconfig("https://127.0.0.1:1", None))]).await;
    // A ticket is dropped while the worker can't publish yet, and a dead letter shows that it can.
    world.publish("no task", BasicProperties::default()).await;
    world.take("dead").await;
    let headers =
        std::collections::BTreeMap::from([("traceparent".into(), AMQPValue::LongString(traceparent.clone().into()))]);
    world
        .publish(
            json!({"type": "start", "body": {"service_id": "web"}}),
            BasicProperties::default().with_headers(headers.into()),
        )
        .await;
    assert_eq!(header(&world.take("work").await, "traceparent"), traceparent);

    world.worker(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)]).await;
    assert_eq!(header(&world.event("succeeded.start.web").await, "traceparent"), traceparent);
    // In protobuf the ids are raw bytes, which these two spell as letters.
    let has_span = |bytes: &[u8]| {
        [&"a".repeat(16), &"b".repeat(8), "task"].iter().all(|part| String::from_utf8_lossy(bytes).contains(part))
    };
    until_true("the span is exported", async || has_span(&exported.lock().unwrap())).await;
}

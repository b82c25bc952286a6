use super::Neighbour;
use crate::support::*;

async fn api(port: u16, path: &str, query: &str) -> Value {
    let url = reqwest::Url::parse_with_params(&format!("http://127.0.0.1:{port}/api/v1/{path}"), [("query", query)]);
    let (_, answer) = get(url.unwrap().as_str(), None).await;
    serde_json::from_str::<Value>(&answer).unwrap_or_default()["data"].take()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[tokio::test]
async fn every_alert_and_every_query_of_the_dashboard_works_on_what_is_scraped() {
    let mut world = World::new().await;
    world.add_second_cluster().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    let settings = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [repository_file("deploy/monitoring/alerts.yml")],
        "scrape_configs": [{
            "job_name": "towline",
            "static_configs": [{"targets": [worker.url.replace("http://", "")]}],
        }],
    });
    let port = free_port();
    let args = [
        format!("--config.file={}", world.write_file("prometheus.yml", &settings.to_string())),
        format!("--storage.tsdb.path={}", world.folder.join("samples").display()),
        format!("--web.listen-address=127.0.0.1:{port}"),
    ];
    let _prometheus = Neighbour::start(&world, "prometheus", &args.each_ref().map(String::as_str), port).await;
    let has_samples = async |query: &str| each(&api(port, "query", query).await["result"]).next().is_some();
    until_true("the worker is scraped", async || has_samples("towline_ready == 1").await).await;
    world.run("start", "web").await.is("succeeded");
    world.publish("junk", Default::default()).await;

    let dashboard = std::fs::read_to_string(repository_file("deploy/monitoring/grafana.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let queries = Vec::from_iter(each(&dashboard["panels"]).flat_map(|panel| each(&panel["targets"])));
    assert!(queries.len() > 10);
    for query in queries {
        let query = text(&query["expr"]).replace("$__rate_interval", "1m");
        // A worker that has put nothing back has no such sample, so that query is only seen to be valid.
        let query = if query.contains("towline_requeues_total") { format!("{query} or vector(0)") } else { query };
        until_true(&format!("{query} has samples"), async || has_samples(&query).await).await;
    }

    let troubles = async || {
        let groups = api(port, "rules", "").await;
        let rules = each(&groups["groups"]).flat_map(|group| each(&group["rules"]));
        let noteworthy = rules.filter(|rule| rule["health"] != "ok" || rule["state"] != "inactive");
        Vec::from_iter(noteworthy.map(|rule| format!("{} is {}", text(&rule["name"]), text(&rule["state"]))))
    };
    until_equal(&troubles, ["TowlineDeadLetters is firing"]).await;
    let in_second = [("TOWLINE_CLUSTER_ID", "us"), ("KUBECONFIG", &StackCluster::Second.kubeconfig())];
    world.worker(&in_second).await.signal("KILL").await;
    until_equal(&troubles, ["TowlineClusterSilent is firing", "TowlineDeadLetters is firing"]).await;
    worker.signal("KILL").await;
    until_equal(&troubles, ["TowlineHasNoReadyWorker is pending", "TowlineDeadLetters is firing"]).await;
}

#[tokio::test]
async fn the_manuals_check_judges_a_canary_by_its_metrics() {
    let world = World::new().await;
    let began = std::time::Instant::now();
    let metrics = async move || {
        let ticks = began.elapsed().as_millis();
        let line = |(namespace, code, rate)| {
            format!(
                "http_requests_total{{namespace={namespace:?},pod=\"web-canary-a\",code=\"{code}\"}} {}\n",
                ticks * rate
            )
        };
        String::from_iter([("bad", 200, 9), ("bad", 500, 1), ("good", 200, 999), ("good", 500, 1)].map(line))
    };
    let exporter = serve("127.0.0.1", axum::Router::new().route("/metrics", axum::routing::get(metrics))).await;
    let settings = json!({
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "app", "static_configs": [{"targets": [format!("127.0.0.1:{exporter}")]}]}],
    });
    let port = free_port();
    let args = [
        format!("--config.file={}", world.write_file("prometheus.yml", &settings.to_string())),
        format!("--storage.tsdb.path={}", world.folder.join("samples").display()),
        format!("--web.listen-address=:{port}"),
    ];
    let _prometheus = Neighbour::start(&world, "prometheus", &args.each_ref().map(String::as_str), port).await;
    world.worker(&[]).await;
    let has_rates = async || each(&api(port, "query", "rate(http_requests_total[5m])").await["result"]).count() > 0;
    until_true("the app is scraped twice", has_rates).await;

    let page = std::fs::read_to_string(repository_file("docs/checks.md")).unwrap();
    let example = page.rsplit("```yaml\n").next().unwrap().split("```").next().unwrap();
    let example = example.replace("prometheus.monitoring:9090", &format!("{NODE_IP}:{port}"));
    for (namespace, outcome) in [("bad", "failed/check_failed"), ("good", "succeeded")] {
        let fields: Value = serde_saphyr::from_str(&example.replace("acme", namespace)).unwrap();
        world
            .define(&format!("{{id: web, {WEB}, settle_seconds: 0, check_command: {}}}", fields["check_command"]))
            .await;
        world.run("rolling_upgrade", "web").await.is(outcome);
    }
}

//! What services have used: as the leader records it, and as it is rolled up.

use std::{collections::BTreeMap, time::Instant};

use crate::support::*;

const MEASURES: [&str; 4] = ["pod_seconds", "cpu_seconds", "memory_gib_seconds", "storage_gib_seconds"];

async fn used(world: &World, bounds: &str) -> [f64; 4] {
    let sums = MEASURES.map(|measure| format!("coalesce(sum({measure}), 0)")).join(", ");
    serde_json::from_value(world.value(&format!("select array[{sums}] from towline.usage({bounds})")).await).unwrap()
}

/// The seconds for which each pod has been on a node, by a watch that no kill disturbs. It ends with the last pod.
async fn true_pod_seconds(world: &World) -> f64 {
    let server = world.kubectl("config view -o jsonpath={..server}").await;
    let client = trusting_the_stack().build().unwrap();
    let watch_from = async |version: &str| {
        let url = format!("{server}{}?watch=true&resourceVersion={version}", world.path("pods"));
        client.get(url).bearer_auth(admin_token()).send().await.unwrap()
    };
    let (mut watch, mut version) = (watch_from("0").await, "0".to_owned());
    let (mut lives, mut unread) = (BTreeMap::<String, (Instant, Option<Instant>)>::new(), Vec::new());
    while lives.is_empty() || lives.values().any(|(_, end)| end.is_none()) {
        match watch.chunk().await.unwrap() {
            Some(chunk) => unread.extend(chunk),
            // A busy API server ends watches.
            None => watch = watch_from(&version).await,
        }
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let event: Value = serde_json::from_slice(&Vec::from_iter(unread.drain(..=end))).unwrap();
            let pod = &event["object"];
            version = text(&pod["metadata"]["resourceVersion"]);
            if pod["spec"]["nodeName"].is_string() {
                let (_, end) = lives.entry(text(&pod["metadata"]["uid"])).or_insert((Instant::now(), None));
                if event["type"] == "DELETED" || matches!(&*text(&pod["status"]["phase"]), "Succeeded" | "Failed") {
                    end.get_or_insert_with(Instant::now);
                }
            }
        }
    }
    lives.values().map(|(start, end)| (end.unwrap() - *start).as_secs_f64()).sum()
}

#[tokio::test]
async fn the_record_is_within_two_percent_of_the_truth_though_leaders_are_killed() {
    let world = World::new().await;
    let fields = "replicas: 2, cpu: 50, memory: 32, settle_seconds: 0, drain_seconds: 0";
    world.define(&format!("{{id: web, {WEB}, {fields}}}")).await;
    let life = async {
        let mut worker = world.worker(&[]).await;
        world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
        // The kubelet's own second or so at each end of a life must be a small share of it.
        for seconds in [50.0, 100.0, 150.0, 200.0, 250.0, 300.0] {
            until_true("the pods have run on", async || used(&world, "null, null").await[0] > seconds).await;
            world.end_worker(&worker, "KILL").await;
            worker = world.worker(&[]).await;
        }
        until_true("the last leader counts", async || used(&world, "null, null").await[0] > 330.0).await;
        world.cli("delete web --wait").await.ok();
    };
    let (truth, ()) = tokio::join!(true_pod_seconds(&world), life);
    until_equal(
        async || {
            world.value("select sum(pods) from towline.usage_lives where ended_at is null").await.as_i64().unwrap_or(0)
        },
        0,
    )
    .await;
    let [pods, cpu, memory, _] = used(&world, "null, null").await;
    eprintln!("recorded {pods:.1} of {truth:.1} pod seconds");
    assert!(pods <= truth && pods >= 0.98 * truth, "recorded {pods} of {truth}");
    assert!((cpu - pods * 0.05).abs() < 1e-6 && (memory - pods / 32.0).abs() < 1e-6);
    assert_eq!(world.value("select count(*) from towline.usage_lives where pods > 0").await, 2);
}

#[tokio::test]
async fn jobs_canaries_and_claims_count_and_an_end_that_nobody_saw_counts_to_the_last_sight() {
    let world = World::new().await;
    let fields = "settle_seconds: 0, drain_seconds: 0";
    world
        .define(&format!(
            "{{id: web, {WEB}, {fields}}},
             {{id: db, {WEB}, {fields}, volumes: [{{name: data, path: /data, size: 2Gi}}]}}"
        ))
        .await;
    let worker = world.worker(&[]).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.sql("update towline.services set image = 'localhost/web:2'").await;
    world.run_with("canary", json!({"service_id": "web", "weight": 50})).await.is("succeeded");
    world.run_with("run", json!({"service_id": "web", "command": ["sleep", "3"]})).await.is("succeeded");
    let lives =
        "select concat_ws(' ', service_id, pods, storage_gib, ended_at is null) from towline.usage_lives order by 1";
    until_equal(async || world.column(lives).await, ["db 0 2 t", "db 1 0 t", "web 1 0 f", "web 1 0 t", "web 1 0 t"])
        .await;
    let listed = world.cli_json(&format!("usage --tenant {}", world.name)).await;
    assert_eq!([&listed[0]["service_id"], &listed[1]["service_id"]], ["db", "web"]);

    world.end_worker(&worker, "KILL").await;
    let at_last_sight = used(&world, "null, null").await;
    world.kubectl("delete deployments,persistentvolumeclaims --all --cascade=foreground").await;
    world.worker(&[]).await;
    until_equal(async || world.value("select count(*) from towline.usage_lives where ended_at is null").await, 0).await;
    assert_eq!(
        used(&world, "null, null").await.map(|sum| (sum * 1e3).round()),
        at_last_sight.map(|sum| (sum * 1e3).round())
    );
}

#[tokio::test]
async fn rolling_up_changes_no_bill_and_leaves_a_row_a_day() {
    let world = World::new().await;
    // A job of 20 s every 97 s, a pod of 8 hours, and one that is past the retention.
    world
        .sql(
            "insert into towline.usage_lives
             select n, 'acme', 'cron', start, start + length, 1, 0.25, 0.5, 0, 1
             from (select n, date_trunc('day', now(), 'UTC') - interval '120 h' + n * interval '97 s', interval '20 s'
                   from generate_series(0, 2600) n
                   union all values (-1, now() - interval '90 h', interval '8 h'),
                                    (-2, now() - interval '500 days', interval '8 h')) lives (n, start, length)",
        )
        .await;
    let bound = |age: &str| format!("date_trunc('day', now(), 'UTC') - interval '{age}'");
    let periods =
        [("130 h", "0 h"), ("114 h 30 min", "66 h 45 min"), ("96 h", "72 h"), ("100 h", "99 h"), ("0 h", "99 h")];
    let bills = async || {
        let mut bills = Vec::new();
        for (since, until) in periods {
            bills.push(
                used(&world, &format!("{}, {}", bound(since), bound(until))).await.map(|sum| (sum * 20.0).round()),
            );
        }
        bills
    };
    let before = bills().await;
    assert_eq!(before[0][0] / 20.0, 2601.0 * 20.0 + 8.0 * 3600.0);

    world.worker(&[]).await;
    let rows = "select array[(select count(*) from towline.usage_lives), (select count(*) from towline.usage_days)]";
    until_equal(async || world.value(rows).await, json!([1, 3])).await;
    assert_eq!(bills().await, before);
}

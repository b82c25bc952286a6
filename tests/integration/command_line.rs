//! The commands that people use, where no other test covers them.

use crate::support::*;

#[tokio::test]
async fn waiting_says_when_no_worker_is_running() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let printed = world.folder.join("printed");
    let mut command = tokio::process::Command::from(world.command(&[]));
    let mut waiting = command
        .args(["start", "web", "--wait"])
        .stdout(std::fs::File::create(&printed).unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until_true("it says so", async || std::fs::read_to_string(&printed).unwrap().contains("no worker is running"))
        .await;
    world.worker(&[]).await;
    assert!(waiting.wait().await.unwrap().success());
    let printed = std::fs::read_to_string(&printed).unwrap();
    assert!(printed.contains("web: succeeded: started") && !printed.contains('\u{1b}'), "{printed}");
}

#[tokio::test]
async fn send_checks_a_file_and_tasks_filters_what_came_of_it() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    let task = |id: &str, service: &str| {
        let body = json!({"service_id": service});
        json!({"id": id, "type": "start", "user": "\u{1b}[2Jmia", "body": body})
    };
    let bad = format!("[{}, {{\"type\": \"start\"}}]", task("never", "web"));
    assert_has(
        &world.cli_with("send -", &[], bad.as_bytes()).await.exits(1),
        "nothing was sent: task 2: missing field `body`",
    );
    let lines = format!("\u{feff}{}\r\n{}\r\n", task("one", "web"), task("two", "nobody"));
    assert_has(
        &world.cli_with("send - --wait", &[], lines.as_bytes()).await.exits(1),
        "nobody: failed (service_not_found)",
    );

    assert_has(&world.cli("task mistyped --wait").await.exits(1), "no task has the id mistyped");
    let reused = task("one", "other").to_string();
    assert_has(&world.cli_with("send - --wait", &[], reused.as_bytes()).await.exits(1), "other content");

    let ids = async |filter: &str| {
        Vec::from_iter(
            world.cli_json(&format!("tasks {filter}")).await.as_array().unwrap().iter().map(|task| text(&task["id"])),
        )
    };
    assert_eq!(ids("--since 1h").await, ["two", "one"]);
    assert_eq!(ids("--service web").await, ["one"]);
    assert_eq!(ids("--state failed --since 2020-01-01").await, ["two"]);
    assert_eq!(ids("--until 1h").await, [""; 0]);
    let shown = world.cli("task one").await.ok();
    assert!(shown.contains(r"\u{1b}[2Jmia") && shown.contains("ATTEMPT"), "{shown}");
    assert_has(&world.cli("cancel one").await.exits(1), "already ended");
    assert_has(&world.cli("task never").await.exits(1), "no task has the id");
    world.cli("scale web many").await.exits(2);
    assert_has(&world.cli("completions bash").await.ok(), "rollback");
    assert_has(&world.cli("start web --config cpulimit=500 --wait").await.ok(), "ignored configs: cpulimit");
}

#[tokio::test]
async fn doctor_gives_a_remedy_for_each_fault() {
    let world = World::unmigrated().await;
    let faults = async |env: &[(&str, &str)]| {
        let checks: Vec<Value> = serde_json::from_str(&world.cli_with("doctor --json", env, b"").await.stdout).unwrap();
        Vec::from_iter(
            checks
                .iter()
                .filter(|check| check["ok"] == false && check["remedy"].is_string())
                .map(|check| text(&check["name"])),
        )
    };
    assert_eq!(faults(&[]).await, ["queues", "schema"]);
    world.cli("migrate").await.ok();
    assert_has(&world.cli("doctor").await.exits(1), "no worker is running");
    world.worker(&[]).await;
    until_equal(async || faults(&[]).await, [""; 0]).await;

    world.create_namespace(json!({})).await;
    world.kubectl("create serviceaccount nobody").await;
    let powerless = world.kubeconfig(API_SERVER, Some(world.kubectl("create token nobody").await.trim()));
    assert_eq!(
        faults(&[("KUBECONFIG", &powerless), ("AMQP_URL", "amqp://127.0.0.1:1")]).await,
        ["broker", "permissions", "collisions"]
    );
}

#[tokio::test]
async fn ready_says_what_a_worker_lacks() {
    let world = World::new().await;
    let ask = async |worker: &Worker, code| {
        let printed =
            world.cli(&format!("ready --json --http-addr {}", worker.url.trim_start_matches("http://"))).await;
        assert_eq!(printed.code, code);
        serde_json::from_str::<Value>(&printed.stdout).unwrap()
    };
    assert_eq!(ask(&world.worker(&[]).await, 0).await, json!({"ready": true, "missing": []}));
    let cut_off = world.unready_worker(&[("AMQP_URL", "amqp://127.0.0.1:1")]).await;
    assert_has(&ask(&cut_off, 1).await["missing"].to_string(), "broker");
}

//! The examples and schemas that publishers start from.

use crate::support::*;

/// Debian's, which has Debian's pika and jsonschema.
const PYTHON: &str = "/usr/bin/python3";

pub async fn conforms(world: &World, schema: &str, instance: &Value) -> bool {
    let file = world.folder.join("instance.json");
    std::fs::write(&file, instance.to_string()).unwrap();
    let mut check = tokio::process::Command::new(PYTHON);
    check
        .args(["-m", "jsonschema", "--instance"])
        .args([file, repository_file(&format!("docs/schemas/{schema}.json"))]);
    check.output().await.unwrap().status.success()
}

#[tokio::test]
async fn the_examples_work_and_real_events_match_their_schemas() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.listen(Some("#")).await;
    let [python, sql, grants] = ["publish.py", "publish.sql", "grants.sql"]
        .map(|name| repository_file(&format!("examples/publishers/{name}")).display().to_string());
    assert_has(
        &run("env", &[&format!("TOWLINE_POOL={}", world.name), PYTHON, &python, "web"]).await,
        "succeeded: started",
    );
    assert!(conforms(&world, "event", &body(&world.event("succeeded.start.web").await)).await);

    let deno =
        [&*stack_setting("TOWLINE_DENO"), "run", "--cached-only", "--no-lock", "--allow-all", "publish.ts", "web"];
    let folder = repository_file("examples/publishers").display().to_string();
    let settings = ["-C", &folder, &format!("TOWLINE_POOL={}", world.name), "DENO_NO_UPDATE_CHECK=1"];
    assert_has(&run("env", &[&settings[..], &deno].concat()).await, "skipped: the service is already running");

    world.sql("create role NAME").await;
    let [tenant, role, as_role] = ["-vtenant=", "-vrole=", "-cset role "].map(|flag| format!("{flag}{}", world.name));
    let task =
        run("psql", &[&superuser_url(&world.name), "-qAtX", &tenant, &role, "-f", &grants, &as_role, "-f", &sql]).await;
    world.outcome(task.trim()).await.is("succeeded");
    assert!(conforms(&world, "status-event", &body(&world.event("status.running.hello").await)).await);
}

#[tokio::test]
async fn a_sql_example_that_fails_says_so_in_its_exit_status() {
    let world = World::new().await;
    for (example, mistake) in [("grants.sql", "-vrole=missing"), ("publish.sql", "-vtenant=no id")] {
        let mut psql = tokio::process::Command::new("psql");
        psql.args([&world.env["DATABASE_URL"], "-qX", mistake, "-f"]);
        psql.arg(repository_file(&format!("examples/publishers/{example}")));
        // That is psql's status for an error in a script.
        assert_eq!(psql.output().await.unwrap().status.code(), Some(3), "{example}");
    }
}

#[tokio::test]
async fn the_schemas_tell_good_input_from_bad() {
    let world = World::new().await;
    let shop: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(repository_file("examples/shop.yaml")).unwrap()).unwrap();
    assert!(conforms(&world, "definition", &shop).await);
    assert!(!conforms(&world, "definition", &json!({"services": [{"id": "a", "replica": 1}]})).await);
    let task = |body: Value| json!({"id": "7f3a", "type": "start", "user": "mia", "body": body});
    assert!(conforms(&world, "task", &task(json!({"service_id": "web", "event_id": "e1", "configs": null}))).await);
    assert!(!conforms(&world, "task", &task(json!({}))).await);
}

//! `service_gc`, `delete_tenant` and registry credentials.

use base64::Engine;
use reqwest::Method;

use crate::support::*;

async fn namespace_status(name: &str) -> u16 {
    api(Method::GET, &format!("/api/v1/namespaces/{name}"), None).await.0
}

#[tokio::test]
async fn clean_up_leaves_the_neighbouring_service_tenant_and_pool_alone() {
    let full = format!(
        "{WEB}, kind: stateful, volumes: [{{name: v, path: /v}}], env: [{{name: A, secret: true}}],
         http_rules: [{{domain: NAME.test}}]"
    );
    let world = World::with(&format!("{{id: web, {full}}}, {{id: next, {IDLE}, depends_on: [web]}}")).await;
    let (other_pool, other_tenant) = (World::new().await, format!("{}-b", world.name));
    world.define_file(&format!("tenant: {{id: {other_tenant}}}\nservices: [{{id: far, {IDLE}}}]")).await.ok();
    other_pool.define_file(&world.file(&format!("{{id: web, name: theirs, {IDLE}}}, {{id: next, {IDLE}}}"))).await.ok();
    other_pool.worker(&[]).await;
    for (pool, service) in [(&world, "web"), (&world, "next"), (&world, "far"), (&other_pool, "web")] {
        pool.run("start", service).await.is("succeeded");
    }
    other_pool.run("start", "next").await.is("failed/not_ours").says("another pool");

    assert_has(&world.cli("delete web").await.exits(1), "depend on it: next");
    world.sql("delete from towline.dependencies").await;
    world.cli("delete web --wait").await.ok();
    assert_eq!(world.inventory("").await, ["deployments", "deployments", "services", "services"]);
    assert_eq!(world.value("select count(*) from towline.releases where service_id = 'web'").await, 0);
    until_equal(async || world.status("web").await, "").await;

    assert_has(
        &world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok(),
        "another pool or tenant has objects in it",
    );
    assert_eq!([world.inventory("").await, other_pool.inventory("").await], [["deployments", "services"]; 2]);
    assert_has(&world.cli(&format!("delete --tenant {other_tenant} --wait")).await.ok(), "deleted namespace");
    assert_eq!((namespace_status(&other_tenant).await, namespace_status(&world.name).await), (404, 200));
}

#[tokio::test]
async fn only_a_task_deletes_and_only_what_is_ours() {
    let world = World::with(&format!("{{id: a, {IDLE}}}, {{id: b, {IDLE}}}")).await;
    world.create_namespace(json!({})).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.sql("delete from towline.tenants; delete from towline.service_states").await;
    world.worker(&[]).await;
    world.run("converge", "a").await.is("skipped");
    world.run_with("service_gc", json!({"service_id": "a", "tenant_id": "other"})).await.is("rejected/wrong_tenant");
    assert_eq!(world.inventory("").await.len(), 4);

    world.run_with("service_gc", json!({"service_id": "a", "tenant_id": world.name})).await.is("succeeded");
    assert_eq!(name(&world.object("deployments", "").await), "b");
    world.run_with("delete_tenant", json!({"tenant_id": world.name})).await.is("succeeded");
    assert!(world.inventory("").await.is_empty());
    assert_eq!(
        api(Method::GET, &format!("/api/v1/namespaces/{}", world.name), None).await.1["status"]["phase"],
        "Active"
    );
}

#[tokio::test]
async fn a_tenants_task_runs_between_its_earlier_and_later_tasks() {
    let world = World::new().await;
    world.define(&format!("{{id: a, {WEB}}}, {{id: b, {IDLE}}}")).await;
    let tasks = [
        ("start", json!({"service_id": "a"})),
        ("delete_tenant", json!({"tenant_id": world.name})),
        ("start", json!({"service_id": "b"})),
    ];
    let ids = world.send_all(tasks).await;
    world.worker(&[]).await;
    world.outcome(&ids[2]).await.is("succeeded");
    let overlaps =
        "select count(*) from towline.tasks a join towline.tasks b on a.seq < b.seq and a.finished_at > b.started_at";
    assert_eq!(world.value(overlaps).await, 0);
    assert_eq!(name(&world.object("deployments", "").await), "b");
}

#[tokio::test]
async fn registry_credentials_become_the_pods_pull_secret_and_leave_the_ledger() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    let task = async |action: &str, id: &str| {
        let body = json!({
            "tenant_id": world.name,
            "action": action,
            "secret_id": id,
            "domain": format!("{id}.test"),
            "username": "ci",
            "password": "hunter2",
        });
        world.run_with("apply_registry_auth_secret", body).await.is("succeeded")
    };
    let auths = async || {
        let encoded = text(&world.object("secrets", "").await["data"][".dockerconfigjson"]);
        let decoded = base64::engine::general_purpose::STANDARD.decode(encoded).unwrap();
        serde_json::from_slice::<Value>(&decoded).unwrap()["auths"].take()
    };
    let first = task("apply", "a").await;
    task("apply", "b").await;
    let entry = json!({"username": "ci", "password": "hunter2", "auth": "Y2k6aHVudGVyMg=="});
    assert_eq!(auths().await, json!({"a.test": entry, "b.test": entry}));
    world.run("start", "web").await.is("succeeded");
    let (secret, workload) = (world.object("secrets", "").await, world.object("deployments", "web").await);
    assert_eq!(secret["type"], "kubernetes.io/dockerconfigjson");
    assert_eq!(workload["spec"]["template"]["spec"]["imagePullSecrets"], json!([{"name": name(&secret)}]));

    task("delete", "a").await;
    assert_eq!(auths().await, json!({"b.test": entry}));
    task("delete", "b").await;
    assert_eq!(world.inventory("").await, ["deployments", "services"]);
    assert_has(&world.cli(&format!("retry {}", first.id)).await.exits(1), "erased");
    let dump = run("pg_dump", &[&world.env["DATABASE_URL"]]).await;
    assert!(dump.contains("a.test") && !(dump + &world.logs()).contains("hunter2"));
}

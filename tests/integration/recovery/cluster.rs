//! A cluster whose etcd is emptied, or goes back to a snapshot.

use super::{control_plane::ControlPlane, *};

async fn with_own_cluster() -> (World, ControlPlane) {
    let mut world = World::new().await;
    let plane = ControlPlane::new(&world).await;
    world.env.insert("KUBECONFIG".into(), plane.kubeconfig.clone());
    world.env.insert("REGISTRY_PASSWORD".into(), "hunter2".into());
    (world, plane)
}

async fn mirrored(world: &World, kind: &str) -> Vec<Value> {
    world.column(&format!("select name from towline.resources where kind = '{kind}' order by 1")).await
}

#[tokio::test]
async fn an_empty_etcd_under_a_running_worker_is_rebuilt_by_the_manual() {
    let (world, mut plane) = with_own_cluster().await;
    let worker = world.worker(&[REPAIR]).await;
    let services = format!(
        "{{id: db, {WEB}, replicas: 0, volumes: [{{name: data, path: /data}}]}},
         {{id: api, {WEB}, replicas: 0, depends_on: [db], http_rules: [{{domain: NAME.test}}]}},
         {{id: batch, {WEB}, replicas: 0}}"
    );
    deploy(&world, &acme(&world, &services)).await;
    world.run("stop", "batch").await.is("succeeded");
    world.define_other_tenant().await;
    world.run("start", "other").await.is("succeeded");
    let credentials = json!({"tenant_id": "acme", "domain": "registry.example", "username": "a", "password": "b"});
    world.run_with("apply_registry_auth_secret", credentials).await.is("succeeded");
    world.sql("update towline.services set image = 'never-released' where id = 'api'").await;

    // A worker that is set up for another cluster waits, and takes the pool nowhere, even during an outage.
    let shared_cluster = stack_setting("KUBECONFIG");
    let stranger = world.unready_worker(&[("KUBECONFIG", &shared_cluster)]).await;
    stranger.until_lacking("reaches another cluster").await;
    let report = until("the doctor names the stranger", async || {
        Some(world.cli("doctor").await.stdout).filter(|report| report.contains("FAULT identity"))
    });
    assert_has(fault(&report.await, "identity"), &stranger.id);

    world.define_file(&acme(&world, &format!("{{id: slow, {WEB}}}"))).await.ok();
    let under_way = world.send("start", "slow").await;
    world.progress(&under_way, "ready 0/1").await;
    plane.destroy();
    worker.until_lacking("cluster").await;
    let since = world.value("select beats from towline.continuity").await;
    let has_gone_on =
        format!("select beats > {since} + 4 and replaced_at is null from towline.continuity, towline.cluster_records");
    until_equal(async || world.value(&has_gone_on).await, true).await;
    world.end_worker(&stranger, "TERM").await;

    plane.start(0).await;
    worker.until_logged("the cluster was replaced: its namespace kube-system has another uid").await;
    plane.make_pod_ready(&world.name).await;
    world.outcome(&under_way).await.is("succeeded").cost_no_attempt();
    until_mirror_is_current(&world).await;
    assert_eq!(mirrored(&world, "Deployment").await, ["slow"]);
    until_in_doubt(&world, &["api", "batch", "db", "other"]).await;
    assert_only_reported(&world, &["api", "batch", "db", "other"]).await;
    assert_has(&world.cli("status").await.stderr, "the cluster was found replaced");
    assert_has(&world.cli("converge other --wait").await.ok(), "succeeded");
    assert_has(&world.cli("converge slow --wait").await.ok(), "registry credentials of tenant acme are gone for good");
    until_in_doubt(&world, &["api", "batch", "db"]).await;

    let mut manual = Manual::section(&world, "recovery", "A replaced cluster");
    let report = manual.step("doctor").await.exits(1);
    assert_has(fault(&report, "replacement"), "api, batch, db");
    assert_has(fault(&report, "credentials"), "acme");
    manual.step("apply_registry_auth_secret").await.ok();
    let preview = manual.step("--dry-run").await.ok();
    assert_has(&preview, "api: create Deployment api");
    assert!(!preview.contains("Deployment batch") && !preview.contains("slow:"), "{preview}");
    assert_eq!(plane.names("deployments").await, "other slow");
    let rebuilt = manual.step("converge --all").await.ok();
    assert!(!rebuilt.contains("registry credentials"), "{rebuilt}");
    until_in_doubt(&world, &[]).await;
    manual.step("doctor").await.ok();
    manual.finish();

    assert_eq!(plane.names("deployments").await, "api db other slow");
    let image = format!("get deployment api -n {} -o jsonpath={{..image}}", world.name);
    assert_eq!(plane.kubectl(&image).await, "localhost/web:1");
    assert_eq!(mirrored(&world, "Ingress").await.len(), 1);
    assert_eq!(world.status("batch").await, "closed");
    let is_in_order = "select db.finished_at < api.started_at from towline.tasks db, towline.tasks api
                       where (db.type, db.service_id, api.type, api.service_id)
                             = ('converge', 'db', 'converge', 'api')";
    assert_eq!(world.value(is_in_order).await, true);
}

#[tokio::test]
async fn a_snapshot_is_noticed_whether_or_not_its_versions_are_lower() {
    let (world, mut plane) = with_own_cluster().await;
    let worker = world.worker(&[REPAIR]).await;
    let file = |image: &str| {
        acme(&world, &format!("{{id: web, image: {image}, replicas: 0}}, {{id: calm, {IDLE}}}, {{id: old, {IDLE}}}"))
    };
    deploy(&world, &file("first")).await;
    plane.save_snapshot().await;
    deploy(&world, &file("second")).await;
    world.cli("delete old --wait").await.ok();
    let image = format!("get deployment web -n {} -o jsonpath={{..image}}", world.name);
    // An etcd of some age is far ahead of its last snapshot.
    plane.advance(1000).await;
    let has_seen_that = "select version > 1000 from towline.cluster_records";
    until_equal(async || world.value(has_seen_that).await, true).await;

    plane.go_back_to_snapshot().await;
    plane.start(0).await;
    worker.until_logged("the cluster was replaced: its resource versions went back").await;
    until_in_doubt(&world, &["old", "web"]).await;
    assert_only_reported(&world, &["web"]).await;
    assert_has(fault(&world.cli("doctor").await.exits(1), "orphans"), "old (tenant acme");
    world.run("start", "calm").await.is("skipped");
    world.run_with("group_converge", json!({"tenant_id": "acme"})).await.is("succeeded").says("2 of 2");
    assert_eq!(plane.kubectl(&image).await, "second");
    assert_eq!(plane.names("deployments").await, "calm old web");
    until_in_doubt(&world, &["old"]).await;

    // This time no worker runs, and the versions are moved forward, as Kubernetes advises.
    world.end_worker(&worker, "TERM").await;
    plane.go_back_to_snapshot().await;
    plane.start(1000).await;
    // A write of a status, as any controller may make first, gives an old spec a new version.
    let status = r#"{"status":{"collisionCount":1}}"#;
    plane.kubectl(&format!("patch deployment web calm -n {} --subresource status -p {status}", world.name)).await;
    let worker = world.worker(&[REPAIR]).await;
    worker.until_logged("Deployment web in namespace").await;
    until_in_doubt(&world, &["old", "web"]).await;
    assert_only_reported(&world, &["web"]).await;
    world.cli("converge --tenant acme --wait").await.ok();
    assert_eq!(plane.kubectl(&image).await, "second");

    // An orphan that is removed by hand frees its names.
    plane.kubectl(&format!("delete deployment,service old -n {}", world.name)).await;
    until_in_doubt(&world, &[]).await;
    world.cli("doctor").await.ok();
}

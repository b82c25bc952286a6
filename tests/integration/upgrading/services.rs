//! What a released version has put on the cluster runs on untouched, and can be changed and rolled back.

use std::collections::BTreeSet;

use super::*;

/// A service of every kind, which between them use most of a definition.
fn every_kind(web_image: &str) -> String {
    format!(
        "{{id: db, kind: stateful, image: localhost/web:1, ports: [{{port: 8080, alias: DB}}],
           volumes: [{{name: data, path: /data}}],
           env: [{{name: PW, value: example, secret: true}}, {{name: UNUSED, value: a}},
                 {{name: DB_URL, value: 'u:${{PW}}@${{DB_HOST}}', scope: outer}}]}},
         {{id: far, kind: third_party, ports: [{{port: 80, alias: FAR}}], endpoints: [{{address: {NODE_IP}}}]}},
         {{id: web, image: '{web_image}', ports: [{{port: 8080, outer: true}}], depends_on: [db, far], memory: 32,
           config_files: [{{path: /etc/app.conf, content: '${{DB_URL}} ${{FAR_PORT}}'}}],
           http_rules: [{{domain: NAME.test}}], tcp_rules: [{{port: 8080}}], autoscale: {{max: 2, memory_percent: 90}},
           plugins: [{{id: p, image: localhost/pause:1, config: {{level: 0.5, tags: [a]}}}}]}},
         {{id: closed, {WEB}, replicas: 0}}"
    )
}

async fn pods_of_every_kind(world: &World) -> [BTreeSet<String>; 2] {
    [world.pod_uids("db").await, world.pod_uids("web").await]
}

async fn services_of_every_kind_run_on(version: Released) {
    let mut world = World::released(version).await;
    let released = world.worker(&[]).await;
    for image in ["localhost/web:1", "localhost/web:2"] {
        world.define(&every_kind(image)).await;
        world.run_with("group_upgrade", json!({"tenant_id": world.name})).await.is("succeeded");
    }
    world.run("stop", "closed").await.is("succeeded");
    let pods = pods_of_every_kind(&world).await;
    world.end_worker(&released, "TERM").await;

    world.install_current();
    world.worker(&[]).await;
    assert_nothing_is_in_doubt(&world).await;
    assert!(!world.cli("status").await.ok().contains("SQL differs"));
    // Its route gets a Service with a name of its own. It may get a second replica, and schema 7 made no budgets.
    let changed = if version == Released::Schema7 { "disruption budget, routes" } else { "routes" };
    let upgrade = world.run("rolling_upgrade", "web").await.is("succeeded");
    upgrade.says(&format!("changed its {changed}; no pod was replaced"));
    for service in ["db", "far", "web"] {
        world.run("rolling_upgrade", service).await.is("skipped");
        until_equal(async || world.status(service).await, "running").await;
    }
    assert_eq!(world.status("closed").await, "closed");
    // What the released version wrote is judged too, and by then nothing else has drifted.
    world.kubectl("annotate deployments,statefulsets,ingresses,secrets,configmaps --all example.com/seen=yes").await;
    world.kubectl(r#"patch deployment web -p {"spec":{"revisionHistoryLimit":9}}"#).await;
    let drifted = "select concat(service_id, ': ', drift) from towline.service_status where drift is not null";
    let edited = "web: Deployment web was edited by kubectl-patch (revisionHistoryLimit)";
    until_equal(async || world.column(drifted).await, [edited]).await;
    assert_eq!(pods_of_every_kind(&world).await, pods);
    assert!(!world.cli("status").await.ok().contains("SQL differs"));

    assert_eq!(world.run("rollback", "web").await.is("succeeded").rolled_back_to, Some(1));
    until_page(INGRESS, Some(&format!("{}.test", world.name)), "v1").await;
    assert_eq!(world.pod_uids("db").await, pods[0]);
    world.run("start", "closed").await.is("succeeded");
}

#[tokio::test]
async fn services_of_every_kind_run_on_from_schema_7() {
    services_of_every_kind_run_on(Released::Schema7).await;
}

#[tokio::test]
async fn services_of_every_kind_run_on_from_schema_47() {
    services_of_every_kind_run_on(Released::Schema47).await;
}

#[tokio::test]
async fn sealed_secrets_a_canary_and_jobs_run_on_from_schema_47() {
    let (mut world, journal) = (World::released(Released::Schema47).await, Journal::new().await);
    let with_secret = |id: &str, version: u8| {
        format!(
            "{{id: {id}, image: localhost/web:{version}, ports: [{{port: 8080, outer: true}}], settle_seconds: 0,
               env: [{{name: PW, value: hunter-{id}-{version}, secret: true}}],
               http_rules: [{{domain: {id}.NAME.test}}]}}"
        )
    };
    let released = world.worker(&[]).await;
    world.deploy(&world.file(&with_secret("plain", 1))).await.ok();
    world.end_worker(&released, "TERM").await;

    world.use_keys(&[&new_key()]);
    let released = world.worker(&[]).await;
    let services = [
        with_secret("sealed", 1),
        migrating(&journal, "v1", "note $V"),
        format!("{{id: once, kind: job, image: localhost/web:1, command: {}}}", journal.command("note once")),
        "{id: yearly, kind: job, image: localhost/web:1, command: ['true'], schedule: '0 0 29 2 *'}".into(),
    ];
    world.deploy(&world.file(&services.join(", "))).await.ok();
    world.deploy(&world.file(&with_secret("sealed", 2))).await.ok();
    world.define(&with_secret("plain", 2)).await;
    world.run_with("canary", json!({"service_id": "plain", "weight": 50})).await.is("succeeded");
    let is_sealed = "select spec ? 'sealed' from towline.releases where service_id = 'plain' order by number";
    assert_eq!(world.column(is_sealed).await, [false, true]);
    let pods = async |world: &World| {
        [world.pod_uids("plain").await, world.pod_uids("sealed").await, world.pod_uids("migrating").await]
    };
    let before = pods(&world).await;
    let schedule = world.object("cronjobs", "yearly").await["metadata"]["generation"].take();
    world.end_worker(&released, "TERM").await;

    world.install_current();
    world.worker(&[]).await;
    world.run("rolling_upgrade", "sealed").await.is("succeeded").says("changed its routes; no pod was replaced");
    for service in ["sealed", "migrating", "once", "yearly"] {
        world.run("rolling_upgrade", service).await.is("skipped");
    }
    world.run_with("canary", json!({"service_id": "plain", "weight": 50})).await.is("skipped");
    let canary = "select canary -> 'weight' from towline.service_status where service_id = 'plain'";
    until_equal(async || world.value(canary).await, 50).await;
    assert_eq!(pods(&world).await, before);
    assert_eq!(world.object("cronjobs", "yearly").await["metadata"]["generation"], schedule);

    let with_secrets = json!({"service_id": "sealed", "secrets": true});
    let (promotion, rollback) = tokio::join!(world.run("promote", "plain"), world.run_with("rollback", with_secrets));
    promotion.is("succeeded");
    assert_eq!(rollback.is("succeeded").rolled_back_to, Some(1));
    assert_eq!(world.exec("plain", None, "echo $PW").await.trim(), "hunter-plain-2");
    assert_eq!(world.exec("sealed", None, "echo $PW").await.trim(), "hunter-sealed-1");
    assert_eq!([journal.count("v1"), journal.count("once")], [1, 1]);
}

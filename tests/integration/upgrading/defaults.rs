//! A running service loses no pod, route or connection to the defaults that have changed since it was released.

use super::*;

#[tokio::test]
async fn routes_that_collide_are_named_by_doctor_and_parted_with_no_request_lost() {
    let mut world = World::released(Released::Schema47).await;
    let released = world.worker(&[]).await;
    let deployments = world.colliding_tenants().map(async |file| world.deploy(&file).await.ok());
    futures::future::join_all(deployments).await;
    let [one, two] = ["one", "two"].map(|host| format!("{host}.{}.test", world.name));
    let pages = async || [get(INGRESS, Some(&one)).await, get(INGRESS, Some(&two)).await];
    until_true("one tenant answers both", async || matches!(pages().await, [a, b] if a == b && a.0 == 200)).await;
    let pods = world.pod_uids("").await;
    world.end_worker(&released, "TERM").await;

    world.install_current();
    world.worker(&[]).await;
    let found = world.doctors_faults().await.remove("collisions").unwrap();
    assert!(found.contains("of service prod-web") && found.contains("of service web"), "{found}");
    let part_them = async {
        for service in ["prod-web", "web"] {
            world.run("apply_rule", service).await.is("succeeded");
        }
        until_equal(async || pages().await.map(|(_, page)| page), ["v1", "v2"]).await;
    };
    let worse_answer = async || pages().await.into_iter().max().unwrap();
    assert_all_served(&under_requests(worse_answer, part_them).await);
    assert_eq!(world.pod_uids("").await, pods);
    assert!(!world.doctors_faults().await.contains_key("collisions"));
}

#[tokio::test]
async fn what_a_released_version_allowed_runs_on() {
    let mut world = World::released(Released::Schema47).await;
    world.env.remove(PLAIN_SECRETS);
    world.create_foreign_namespace(json!({})).await;
    let released = world.worker(&[]).await;
    let services = format!(
        "{{id: web, {WEB}, tolerations: [{{key: gpu}}], volumes: [{{name: data, path: /data}}],
           env: [{{name: PW, value: hunter2, secret: true}}, {{name: MODE, value: '${{NONE:fallback}}'}}]}},
         {{id: far, kind: third_party, ports: [{{port: 80}}], endpoints: [{{address: {NODE_IP}}}]}}"
    );
    world.deploy(&world.file(&services)).await.ok();
    let pods = world.pod_uids("web").await;
    world.end_worker(&released, "TERM").await;

    world.install_current();
    let keyless = world.worker(&[]).await;
    for service in ["web", "far"] {
        world.run("rolling_upgrade", service).await.is("skipped");
    }
    until_page(&world.service_url("web").await, None, "v1").await;
    until_equal(async || world.status("far").await, "running").await;
    let label = async || world.namespace().await["metadata"]["labels"]["towline/tenant-id"].take();
    until_equal(label, world.name.as_str()).await;
    let stored = "select jsonb_build_array(strategy, expand) from towline.services where id = 'web'";
    assert_eq!(world.value(stored).await, json!([null, true]));
    assert!(world.objects("networkpolicies", "").await.is_empty());
    // The mirror is a fault too, until the new leader has listed the cluster.
    until_equal(async || Vec::from_iter(world.doctors_faults().await.into_keys()), ["endpoints", "secrets"]).await;
    assert_has(&world.doctors_faults().await["endpoints"], &format!("{NODE_IP} of far"));
    assert_has(&world.cli("doctor").await.exits(1), &format!("`isolated: false`: {}", world.name));

    // The key comes with a rolling restart.
    world.use_keys(&[&new_key()]);
    world.worker(&[]).await;
    world.end_worker(&keyless, "TERM").await;
    until_true("all is sealed", async || !world.doctors_faults().await.contains_key("secrets")).await;
    assert!(!run("pg_dump", &[&world.env["DATABASE_URL"]]).await.contains("hunter2"));
    world.run("rolling_upgrade", "web").await.is("skipped");
    assert_eq!(world.pod_uids("web").await, pods);

    // Its next pod has all that this one has, and no longer runs beside it.
    world.sql("update towline.services set image = 'localhost/web:2', settle_seconds = 0 where id = 'web'").await;
    world.run("rolling_upgrade", "web").await.is("succeeded");
    assert_eq!(world.exec("web", None, "echo $PW $MODE").await, "hunter2 fallback\n");
    assert_eq!(world.object("deployments", "web").await["spec"]["strategy"]["type"], "Recreate");
    world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok();
    assert_eq!(world.namespace().await["status"]["phase"], "Active");
}

#[tokio::test]
async fn the_id_in_the_mirror_becomes_that_of_the_pools_cluster() {
    let mut world = World::released(Released::Schema47).await;
    let released = world.worker(&[("TOWLINE_CLUSTER_ID", "BCS-K8S-40000")]).await;
    world.deploy(&world.file(&format!("{{id: web, {IDLE}}}"))).await.ok();
    until_equal(async || world.value("select count(*) > 0 from towline.resources").await, true).await;
    world.end_worker(&released, "TERM").await;

    world.install_current();
    let forgetful = world.unready_worker(&[]).await;
    forgetful.until_lacking("the pool knows its cluster as BCS-K8S-40000").await;
    world.worker(&[("TOWLINE_CLUSTER_ID", "BCS-K8S-40000")]).await;
    world.run("restart", "web").await.is("succeeded");
    let named = "select id from towline.clusters union select cluster_id from towline.resources
                 union select cluster_id from towline.task_status union select cluster_id from towline.service_status";
    assert_eq!(world.column(named).await, ["BCS-K8S-40000"]);
    until_equal(async || world.queue("work").await, Some((0, 1))).await;
    assert_eq!(world.queue("work.BCS-K8S-40000").await, None);
}

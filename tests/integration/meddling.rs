//! Outcomes stay true in a cluster where others scale, delete and hold on to things.

use crate::support::*;

#[tokio::test]
async fn start_and_converge_measure_against_the_release_and_wait_for_its_pods() {
    let world = World::with(&format!("{{id: web, {WEB}, replicas: 2}}")).await;
    world.run("start", "web").await.is("succeeded");
    for task in ["start", "converge"] {
        world.kubectl("scale deployment/web --replicas=0").await;
        until_equal(async || world.objects("pods", "web").await.len(), 0).await;
        world.run(task, "web").await.is("succeeded").says("put back as it is").says("2 pods ready");
        assert_eq!(world.object("deployments", "web").await["status"]["readyReplicas"], 2);
    }
    world.run("converge", "web").await.is("skipped");
}

#[tokio::test]
async fn a_count_that_someone_lowers_during_a_wait_is_no_success() {
    let world = World::with(&format!("{{id: web, {STUCK}, timeout_seconds: 15}}")).await;
    let start = world.send("start", "web").await;
    world.progress(&start, "ready 0/1").await;
    world.kubectl("scale deployment/web --replicas=0").await;
    world.outcome(&start).await.is("timed_out/not_ready").says("someone else has set the count to 0");
}

#[tokio::test]
async fn an_old_pod_that_a_finalizer_holds_is_named_by_the_upgrade_and_by_a_stop() {
    let world = World::with(&format!("{{id: web, {WEB}, grace_seconds: 1, settle_seconds: 0}}")).await;
    world.run("start", "web").await.is("succeeded");
    let old = world.object("pods", "web").await;
    world.set_undeletable("pods", "web", true).await;
    let held =
        format!("{} on node {} (held by the finalizer example.com/hold)", name(&old), text(&old["spec"]["nodeName"]));

    world.sql("update towline.services set image = 'localhost/web:2', timeout_seconds = 25").await;
    let upgrade = world.run("rolling_upgrade", "web").await.is("timed_out/still_terminating");
    assert_eq!(upgrade.says(&held).says("the change is in force").rolled_back_to, None);
    assert_eq!(world.column("select good from towline.releases order by number").await, [true, true]);
    world.cli("scale web 2 --wait").await.ok();

    world.run("stop", "web").await.is("timed_out/still_terminating").says(&held);
    world.set_undeletable("pods", "web", false).await;
}

#[tokio::test]
async fn a_new_version_of_the_same_image_says_that_it_replaced_nothing() {
    let world = World::with(&format!("{{id: web, {WEB}, version: a}}")).await;
    world.run("start", "web").await.is("succeeded");
    let pods = world.pod_uids("web").await;
    world.sql("update towline.services set version = 'b'").await;
    world.run("rolling_upgrade", "web").await.is("succeeded").says("version (a to b); no pod was replaced");
    assert_eq!(world.pod_uids("web").await, pods);
}

#[tokio::test]
async fn what_had_to_be_made_anew_is_named_and_lost_data_above_all() {
    let parts = "volumes: [{name: data, path: /data}], http_rules: [{domain: NAME.test}]";
    let member = "kind: stateful, volumes: [{name: wal, path: /wal}]";
    let world = World::with(&format!("{{id: web, {WEB}, {parts}}}, {{id: db, {WEB}, {member}}}")).await;
    let all = json!({"tenant_id": world.name});
    world.run_with("group_start", all.clone()).await.is("succeeded");

    world.kubectl("delete ingresses --all").await;
    let says_so =
        async || world.run("start", "web").await.notes.concat().contains("`converge` makes them anew: Ingress");
    until_true("a start names the missing route", says_so).await;
    world.run("converge", "web").await.is("succeeded").says("made anew, because they were gone: Ingress");

    world.run_with("group_stop", all).await.is("succeeded");
    world.kubectl("delete services,persistentvolumeclaims --all").await;
    world.run("converge", "web").await.is("succeeded").says("data is lost").says("gone: Service web");
    assert_eq!(world.inventory("web").await, ["services"]);
    world.run("start", "web").await.is("succeeded").says("data is lost").says("data (claim data-");
    world.run("start", "db").await.is("succeeded").says("data is lost").says("wal (claim wal-");
}

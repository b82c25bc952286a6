//! A stateful service's members. The stack's controller has `MaxUnavailableStatefulSet` on, with
//! which it replaces no member while any is broken.

use crate::support::*;

#[tokio::test]
async fn a_broken_member_blocks_neither_the_way_back_nor_a_later_upgrade() {
    let crashing = "image: localhost/crash:1, ports: [{port: 8080, outer: true}]";
    let world = World::with(&format!("{{id: db, kind: stateful, {crashing}, replicas: 2, settle_seconds: 0}}")).await;
    world.run("start", "db").await.is("failed/crash_loop");
    world.sql("update towline.services set image = 'localhost/web:1'").await;
    world.run("rolling_upgrade", "db").await.is("succeeded").says("2 pods ready");

    world.sql("update towline.services set image = 'localhost/crash:1'").await;
    assert_eq!(world.run("rolling_upgrade", "db").await.is("failed/crash_loop").rolled_back_to, Some(2));
    assert_eq!(world.object("statefulsets", "db").await["status"]["readyReplicas"], 2);
}

#[tokio::test]
async fn members_leave_one_at_a_time() {
    let world = World::with(&format!(
        "{{id: db, kind: stateful, {WEB}, cpu: 50, autoscale: {{min: 3, max: 4, cpu_percent: 90}}}}"
    ))
    .await;
    world.run("start", "db").await.is("succeeded");
    world.sql("delete from towline.autoscaling").await;
    let scaling = world.send("refreshhpa", "db").await;

    let mut leavers = Vec::new();
    until_true("one member is left", async || {
        let pods = world.objects("pods", "db").await;
        let leaving =
            Vec::from_iter(pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()).map(name));
        assert!(leaving.len() <= 1, "{leaving:?}");
        leavers.extend(leaving);
        pods.len() == 1
    })
    .await;
    leavers.dedup();
    assert_eq!(leavers, ["db-2", "db-1"]);
    world.outcome(&scaling).await.is("succeeded");
    assert_eq!(world.objects("horizontalpodautoscalers", "db").await.len(), 0);
    world.run("rolling_upgrade", "db").await.is("skipped");
}

#[tokio::test]
async fn the_lowest_member_comes_back_with_the_new_template_when_only_it_is_broken() {
    let serve = "trap exit TERM; httpd -f -p 8080 & wait";
    let member = |script: &str| {
        format!("{{id: db, kind: stateful, {WEB}, replicas: 2, settle_seconds: 0, command: [sh, -c, '{script}']}}")
    };
    let world = World::with(&member(&format!("[ $(hostname) = db-0 ] && exit 1; {serve}"))).await;
    world.run("start", "db").await.is("failed/crash_loop");
    world.define(&member(serve)).await;
    world.run("rolling_upgrade", "db").await.is("succeeded").says("2 pods ready");
}

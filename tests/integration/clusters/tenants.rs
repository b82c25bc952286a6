//! Which cluster a tenant is in, and when that can change.

use super::*;

const MOVE: &str = "update towline.tenants set cluster = null where id = 'far'";

#[tokio::test]
async fn a_namespace_is_unique_in_its_cluster_and_a_domain_in_the_pool() {
    let TwoClusters { world, .. } = TwoClusters::new(&[]).await;
    world.define_file(&near(&world, &routed("blog"))).await.ok();
    assert_has(&world.define_file(&far(&world, &routed("shop"))).await.exits(1), "belongs to another tenant");
    world.define_file(&far(&world, "")).await.ok();
    assert_has(&world.define_file(&far(&world, "").replace("far", "rival")).await.exits(1), "another tenant");

    let refusal = world.define_file("tenant: {id: lost, cluster: mars}").await.exits(1);
    assert!(refusal.contains("tenant.cluster") && refusal.contains("no cluster has the id mars"), "{refusal}");
    let by_hand = world.try_sql("insert into towline.tenants (id, cluster) values ('lost', 'mars')").await;
    assert_has(&by_hand.unwrap_err(), "no cluster has the id mars");

    // A file that leaves the cluster out keeps it.
    world.define_file("tenant: {id: far}").await.ok();
    assert_eq!(world.column("select cluster from towline.tenants order by id").await, [json!("us"), Value::Null]);
}

#[tokio::test]
async fn a_tenant_moves_only_without_a_release_and_its_queued_tasks_follow() {
    let TwoClusters { world, us, .. } = TwoClusters::new(&[]).await;
    world.deploy(&far(&world, &idle(&["shop"]))).await.ok();
    world.run("stop", "shop").await.is("succeeded");
    assert_has(
        &world.try_sql(MOVE).await.unwrap_err(),
        "tenant far can't leave cluster us: service shop has a release",
    );
    // Nor does it get there by being deleted and defined again.
    let anew = "delete from towline.services; delete from towline.tenants;
                insert into towline.tenants (id, namespace) values ('far', 'NAME')";
    assert_has(&world.try_sql(anew).await.unwrap_err(), "tenant far can't leave cluster us");

    world.run("service_gc", "shop").await.is("succeeded");
    world.end_worker(&us, "TERM").await;
    let queued = [world.send("start", "shop").await, world.send("restart", "shop").await];
    until("the tasks are recorded", async || world.task(&queued[1]).await).await;
    world.sql(MOVE).await;
    for task in queued {
        world.outcome(&task).await.is("succeeded").cost_no_attempt();
    }
    assert_eq!([deployments(&world, First).await, deployments(&world, Second).await], [vec!["shop"], vec![]]);
}

#[tokio::test]
async fn a_task_that_races_its_tenants_move_lands_in_the_new_cluster() {
    let TwoClusters { world, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    let moving = world.begin(MOVE).await;
    let task = world.send("start", "shop").await;
    until("a worker has tried it", async || world.task(&task).await.filter(|task| task.lease > 0)).await;
    moving.commit().await;

    world.outcome(&task).await.is("succeeded").cost_no_attempt();
    assert_eq!([deployments(&world, First).await, deployments(&world, Second).await], [vec!["shop"], vec![]]);
}

#[tokio::test]
async fn a_suspended_tenant_moves_only_once_its_mark_is_gone_and_stays_suspended() {
    let TwoClusters { world, .. } = TwoClusters::new(&[]).await;
    let file = far(&world, &idle(&["shop"]));
    world.define_file(&file).await.ok();
    world.run_with("apply_tenant", json!({"tenant_id": "far"})).await.is("succeeded");
    world.cli("suspend far --wait").await.ok();
    until_equal(async || world.value("select count(marked_namespace) from towline.suspensions").await, 1).await;
    let moved = file.replace("cluster: us", "cluster: eu");
    assert_has(&world.define_file(&moved).await.exits(1), "the mark of a suspension");

    world.run_with("delete_tenant", json!({"tenant_id": "far"})).await.is("succeeded");
    let mark = format!("{}/{}.suspended", world.path("configmaps"), world.name);
    until_equal(async || Second.api(reqwest::Method::GET, &mark, None).await.0, 404).await;
    world.define_file(&moved).await.ok();
    world.run("start", "shop").await.is("failed/tenant_suspended");
}

#[tokio::test]
async fn deleting_a_tenant_leaves_the_namespace_of_that_name_in_another_cluster() {
    let TwoClusters { world, .. } = TwoClusters::new(&[]).await;
    world.deploy(&near(&world, &idle(&["blog"]))).await.ok();
    world.deploy(&far(&world, &idle(&["shop"]))).await.ok();
    world.run_with("suspend_tenant", json!({"tenant_id": "far"})).await.is("succeeded");
    let mark = format!("{}/{}.suspended", world.path("configmaps"), world.name);
    until_equal(async || Second.api(reqwest::Method::GET, &mark, None).await.0, 200).await;
    assert_eq!(First.api(reqwest::Method::GET, &mark, None).await.0, 404);

    world.cli("delete --tenant far --wait").await.ok();
    assert!(world.objects_in(Second, "services", "").await.is_empty());
    assert_eq!(world.namespace().await["status"]["phase"], "Active");
    world.run("rolling_upgrade", "blog").await.is("skipped");
}

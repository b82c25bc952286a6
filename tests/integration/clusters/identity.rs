//! Nothing is written to, or read from, another cluster than the one that is meant.

use super::*;

#[tokio::test]
async fn a_worker_with_another_clusters_kubeconfig_takes_no_task_and_says_why() {
    let TwoClusters { world, us, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    // With no worker left to stand by its cluster, an unknown one would count as its replacement.
    world.end_worker(&us, "TERM").await;
    world.sql("delete from towline.cluster_witnesses").await;
    let task = world.send("start", "shop").await;

    let astray = world.unready_worker(&[(CLUSTER_ID, "us")]).await;
    let reason = "this worker's TOWLINE_CLUSTER_ID is us, but its KUBECONFIG leads to cluster eu";
    astray.until_lacking(reason).await;
    until_doctor_finds(&world, "identity", reason).await;
    assert_eq!(page(&astray, "/api/v1/services/shop/logs").await.0, 503);
    assert_eq!(world.task(&task).await.unwrap().is("queued").lease, 0);

    worker_in_us(&world, &[]).await;
    world.outcome(&task).await.is("succeeded");
    assert_eq!([deployments(&world, First).await, deployments(&world, Second).await], [vec![], vec!["shop"]]);
    assert_eq!(world.value("select count(replaced_at) from towline.cluster_records").await, 0);
}

#[tokio::test]
async fn a_known_cluster_gets_a_new_id_only_by_being_renamed() {
    let TwoClusters { world, us, .. } = TwoClusters::new(&[]).await;
    world.deploy(&far(&world, &idle(&["shop"]))).await.ok();
    until_status(&world, "shop", "running").await;

    let west = world.unready_worker(&[(CLUSTER_ID, "west"), ("KUBECONFIG", &Second.kubeconfig())]).await;
    west.until_lacking("run `towline clusters rename us west`").await;
    assert_has(&world.cli("clusters rename us eu").await.exits(1), "there is a cluster with the id eu already");
    assert_has(&world.cli("clusters rename mars west").await.exits(1), "no cluster has the id mars");
    world.cli("clusters rename us west").await.ok();
    west.until_ready().await;
    us.until_lacking("the pool knows its cluster as west").await;

    world.run("restart", "shop").await.is("succeeded");
    let named = "select cluster from towline.tenants union select cluster_id from towline.resources
                 union select cluster_id from towline.task_status union select cluster_id from towline.service_status";
    assert_eq!(world.column(named).await, ["west"]);
    assert_eq!(world.queue("work.us").await, None);
    assert_eq!(world.queue("work.west").await, Some((0, 1)));
    world.channel().await.queue_delete(format!("{}.work.west", world.name).into(), Default::default()).await.unwrap();
}

#[tokio::test]
async fn commands_and_the_api_refuse_to_read_the_wrong_cluster() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    world.deploy(&near(&world, &idle(&["blog"]))).await.ok();
    let talker = "{id: shop, image: localhost/pause:1, settle_seconds: 0, \
                  command: [sh, -c, 'trap exit TERM; echo hello from us; sleep 600 & wait']}";
    world.deploy(&far(&world, talker)).await.ok();

    let in_us = [("KUBECONFIG", &*Second.kubeconfig())];
    for command in ["logs shop", "diff shop", "converge shop --dry-run", "converge --cluster us --dry-run"] {
        assert_has(&world.cli(command).await.exits(1), "this needs cluster us, and KUBECONFIG leads to cluster eu");
        world.cli_with(command, &in_us, b"").await.ok();
    }
    assert_has(&world.cli_with("diff blog", &in_us, b"").await.exits(1), "this needs cluster eu");
    assert_has(&world.cli("converge --all --dry-run").await.exits(1), "`--cluster` with one of these: eu, us");

    let (status, refusal) = page(&eu, "/api/v1/services/shop/logs").await;
    assert_eq!(status, 421);
    assert_has(&refusal, "shop is in cluster us");
    assert_has(&page(&us, "/api/v1/services/shop/logs").await.1, "hello from us");
}

#[tokio::test]
async fn a_copy_in_another_cluster_is_neither_its_status_nor_an_orphan() {
    let TwoClusters { world, eu, .. } = TwoClusters::new(&[("TOWLINE_DRIFT", "repair")]).await;
    world.deploy(&near(&world, &idle(&["blog"]))).await.ok();
    world.deploy(&far(&world, &idle(&["shop"]))).await.ok();
    until_status(&world, "shop", "running").await;

    // It is in a namespace of the same name, and wants a pod that it can't have.
    let mut copy = world.object("deployments", "shop").await;
    copy["metadata"] = json!({"name": "shop", "labels": copy["metadata"]["labels"]});
    copy["spec"]["replicas"] = 1.into();
    copy["spec"]["template"]["spec"]["nodeSelector"] = json!({"disk": "none"});
    world.create("deployments", copy).await;
    let copied_pods = "select count(*) from towline.resources where cluster_id = 'eu' and kind = 'Pod'";
    until_equal(async || world.value(copied_pods).await, 1).await;
    // A new leader looks for orphans, and judges every service.
    world.end_worker(&eu, "TERM").await;
    let eu = world.worker(&[("TOWLINE_DRIFT", "repair")]).await;
    let is_compared = format!(
        "select compared_in_term = term and not stale from towline.leaders join towline.cluster_records
         on number = cluster_number join towline.clusters using (number) where role = 'mirror' and worker_id = '{}'",
        eu.id
    );
    until_equal(async || world.value(&is_compared).await, true).await;

    let shown = world.cli_json("status shop").await;
    assert_eq!([&shown["status"], &shown["drift"], &shown["pods"]], [&json!("running"), &Value::Null, &json!([])]);
    assert_eq!(world.value("select count(doubted_after) from towline.service_states").await, 0);
    world.cli("delete shop --wait").await.ok();
    assert_eq!([deployments(&world, First).await, deployments(&world, Second).await], [vec!["blog", "shop"], vec![]]);
}

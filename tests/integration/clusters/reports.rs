//! What tells the clusters apart: in SQL, in events, on the command line and over HTTP.

use super::*;

#[tokio::test]
async fn every_report_names_the_cluster_and_can_keep_to_one() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    world.define_file(&near(&world, &idle(&["blog"]))).await.ok();
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    world.listen(Some("#")).await;
    let both = json!({"services": [{"service_id": "blog"}, {"service_id": "shop"}]});
    world.run_with("group_start", both).await.is("succeeded");
    assert_eq!(body(&world.event("status.running.shop").await)["cluster_id"], "us");
    until_status(&world, "blog", "running").await;

    let of_tasks = "select cluster_id from towline.task_status order by service_id";
    assert_eq!(world.column(of_tasks).await, [json!("eu"), json!("us"), Value::Null]);
    assert_eq!(world.column("select cluster_id from towline.service_status order by service_id").await, ["eu", "us"]);
    assert_has(&world.cli("status").await.ok(), "us       shop");

    for (cluster, service, tenant, worker) in [("eu", "blog", "near", &eu), ("us", "shop", "far", &us)] {
        for command in ["status", "tasks"] {
            assert_eq!(each(&world.cli_json(&format!("{command} --cluster {cluster}")).await, "service_id"), [service]);
        }
        let listed =
            async |what: &str, key| each(&answer(&eu, &format!("/api/v1/{what}?cluster={cluster}")).await, key);
        assert_eq!(listed("services", "service_id").await, [service]);
        assert_eq!(listed("tasks", "service_id").await, [service]);
        assert_eq!(listed("tenants", "id").await, [tenant]);
        assert_eq!(listed("workers", "id").await, [&*worker.id]);
    }
    for path in ["/", "/services", "/tasks", "/tenants"] {
        let (_, html) = page(&us, &format!("{path}?cluster=eu")).await;
        assert!(!html.contains("/shop") && !html.contains("/far"), "{html}");
        assert!(html.contains("/blog") || html.contains("/near"), "{html}");
    }
    assert_eq!(each(&answer(&us, "/api/v1/clusters").await, "id"), ["eu", "us"]);

    world.kubectl("delete deployment blog").await;
    until_true("the drift shows", async || world.cli("drift --cluster eu").await.stdout.contains("blog")).await;
    world.cli("drift --cluster us").await.ok();

    for command in ["status", "tasks", "converge", "drift", "usage"] {
        assert_has(&world.cli(&format!("{command} --cluster mars")).await.exits(1), "the id mars");
    }
    assert_eq!(page(&eu, "/api/v1/services?cluster=mars").await.0, 404);
}

#[tokio::test]
async fn an_autoscaler_gets_the_load_of_its_own_cluster() {
    let TwoClusters { world, eu, us, lines } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["b1", "b2"]))).await.ok();
    lines.cluster.set(Line::Down);
    us.until_lacking("cluster").await;

    world.send_all(["b1", "b2"].map(|id| ("start", json!({"service_id": id})))).await;
    until_equal(async || answer(&us, "/load").await, json!({"tasks": 2})).await;
    assert_eq!(answer(&eu, "/load").await, json!({"tasks": 0}));
    assert_eq!([eu.metric("towline_backlog").await, us.metric("towline_backlog").await], [0.0, 2.0]);
}

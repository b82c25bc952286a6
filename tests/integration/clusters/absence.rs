//! A cluster that is away holds up only its own tenants, and is shown as away.

use super::*;

#[tokio::test]
async fn a_cluster_that_is_cut_off_is_shown_as_silent_and_is_left_alone_when_it_is_back() {
    let TwoClusters { world, eu, us, lines } = TwoClusters::new(&[("TOWLINE_DRIFT", "repair")]).await;
    let with_pod = format!("{{id: shop, {WEB}, settle_seconds: 0}}, {}", idle(&["cart"]));
    world.deploy(&far(&world, &with_pod)).await.ok();
    world.deploy(&near(&world, &idle(&["blog"]))).await.ok();
    until_status(&world, "shop", "running").await;
    let pods = world.pod_uids("shop").await;
    let mirrored = "select name from towline.resources where cluster_id = 'us' order by 1";
    let records = world.column(mirrored).await;
    world.listen(Some("status.#")).await;

    lines.set_link(Line::Silent);
    until_status(&world, "shop", "stale").await;
    assert_eq!(world.status("blog").await, "running");
    let waiting = world.send("restart", "cart").await;
    world.run("restart", "blog").await.is("succeeded");

    until_equal(async || eu.metric(r#"towline_cluster_silent{cluster_id="us"}"#).await, 1.0).await;
    until_equal(async || eu.metric(r#"towline_stalls{kind="cluster"}"#).await, 1.0).await;
    assert_eq!(eu.metric(r#"towline_cluster_silent{cluster_id="eu"}"#).await, 0.0);
    assert_has(&until_doctor_finds(&world, "clusters", "cluster us has no ready worker").await, "it holds up 1 task");
    until_true("the dashboard says so", async || page(&eu, "/").await.1.contains("and is silent")).await;
    assert!(!page(&eu, "/?cluster=eu").await.1.contains("silent"));
    assert_has(&world.cli("clusters").await.ok(), "us       silent");
    assert_has(&world.cli("status").await.exits(0), "the mirror is stale for cluster us");
    assert_eq!(world.cli("status blog").await.stderr, "");
    assert_has(&world.cli(&format!("task {waiting}")).await.ok(), "cluster us has no ready worker");
    world.cli("drift --cluster eu").await.ok();
    world.cli("drift --cluster us").await.exits(1);

    lines.set_link(Line::Up);
    us.until_ready().await;
    world.outcome(&waiting).await.is("succeeded").cost_no_attempt();
    until_status(&world, "shop", "running").await;
    until_equal(async || eu.metric("towline_cluster_silent").await + eu.metric("towline_stalls").await, 0.0).await;
    assert_eq!(world.pod_uids("shop").await, pods);
    assert_eq!(world.column(mirrored).await, records);
    assert_eq!(world.value("select count(*) from towline.tasks where type = 'converge'").await, 0);
    while let Some(event) = world.try_take("listener").await {
        assert!(!event.routing_key.as_str().ends_with(".shop"), "{}", body(&event));
    }
}

#[tokio::test]
async fn tasks_wait_for_their_own_api_server_alone_and_can_be_cancelled() {
    let TwoClusters { world, us, lines, .. } = TwoClusters::new(&[]).await;
    world.define_file(&near(&world, &idle(&["a1", "a2"]))).await.ok();
    world.define_file(&far(&world, &idle(&["b1", "b2", "b3"]))).await.ok();
    lines.cluster.set(Line::Down);
    us.until_lacking("cluster").await;

    let group = |services: [&str; 2]| json!({"services": services.map(|id| json!({"service_id": id}))});
    let kept = world.send_with("group_start", group(["b1", "a1"])).await;
    let unwanted = world.send_with("group_start", group(["b2", "a2"])).await;
    let single = world.send("start", "b3").await;
    until_equal(async || deployments(&world, First).await, ["a1", "a2"]).await;
    world.run("stop", "a1").await.is("succeeded");
    world.run("start", "nobodys").await.is("failed/service_not_found");

    for task in [&unwanted, &single] {
        world.run_with("cancel", json!({"task_id": task})).await.is("succeeded");
        world.outcome(task).await.is("cancelled").cost_no_attempt();
    }
    lines.cluster.set(Line::Up);
    world.outcome(&kept).await.is("succeeded").says("2 of 2");
    assert_eq!(deployments(&world, Second).await, ["b1"]);
    assert_eq!(world.value("select sum(errors + cardinality(lapses)) from towline.tasks").await, 0);
}

#[tokio::test]
async fn a_task_that_is_cancelled_as_its_cluster_dies_ends_without_it() {
    let TwoClusters { world, us, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &format!("{{id: stuck, {WEB}, node_selector: {{disk: none}}}}"))).await.ok();
    let group = world.send_with("group_start", json!({"tenant_id": "far"})).await;
    until_equal(async || deployments(&world, Second).await, ["stuck"]).await;
    world.end_worker(&us, "KILL").await;

    world.cli(&format!("cancel {group}")).await.ok();
    world.outcome(&group).await.is("cancelled");
    let member = "select message from towline.tasks where service_id = 'stuck'";
    assert_has(&text(&world.value(member).await), "what it had changed stays");
}

#[tokio::test]
async fn the_events_of_a_cluster_that_has_lost_the_broker_are_relayed_by_another() {
    let TwoClusters { world, us, lines, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    world.listen(Some("succeeded.#")).await;
    lines.broker.set(Line::Down);
    us.until_lacking("broker").await;

    world.send("start", "shop").await;
    assert_eq!(body(&world.event("succeeded.start.shop").await)["cluster_id"], "us");
}

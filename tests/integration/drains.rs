//! Pods spread over the stack's two nodes, and leave one that is drained. No other test uses the second.

use reqwest::Method;

use crate::support::*;

const ANYWHERE: &str = "tolerations: [{key: stack/spare}]";

async fn nodes(world: &World, service: &str) -> Vec<String> {
    let mut nodes =
        Vec::from_iter(world.objects("pods", service).await.iter().map(|pod| text(&pod["spec"]["nodeName"])));
    nodes.sort();
    nodes
}

#[tokio::test]
async fn pods_spread_and_a_drain_loses_no_request_and_is_not_held_up_by_unhealthy_ones() {
    let world = World::new().await;
    world.worker(&[("TOWLINE_TOLERATIONS", "stack/*")]).await;
    world
        .define(&format!(
            "{{id: web, {WEB}, replicas: 4, spread: require, {ANYWHERE}, http_rules: [{{domain: NAME.test}}]}},
         {{id: usual, {WEB}, replicas: 2, {ANYWHERE}}},
         {{id: ill, {STUCK}, replicas: 2, spread: off, {ANYWHERE}, node_selector: {{kubernetes.io/hostname: node2}}}}"
        ))
        .await;
    world.kubectl("uncordon node2").await;
    world.send("start", "ill").await;
    let (web, usual) = tokio::join!(world.run("start", "web"), world.run("start", "usual"));
    _ = (web.is("succeeded"), usual.is("succeeded"));
    assert_eq!(nodes(&world, "web").await, ["node1", "node1", "node2", "node2"]);
    assert_eq!(nodes(&world, "usual").await, ["node1", "node2"]);
    until_equal(async || nodes(&world, "ill").await, ["node2", "node2"]).await;
    let host = format!("{}.test", world.name);
    until_page(INGRESS, Some(&host), "v1").await;

    let drain = async {
        let said = run("sh", &["-c", "kubectl drain node2 --timeout 55s 2>&1"]).await;
        let refusals = Vec::from_iter(said.lines().filter(|line| line.contains("disruption budget")));
        assert!(!refusals.is_empty() && refusals.iter().all(|line| line.contains("\"web-")), "{said}");
    };
    let answers = under_traffic(INGRESS, Some(&host), drain).await;
    world.kubectl("uncordon node2").await;
    assert_all_served(&answers);
    until_equal(async || nodes(&world, "web").await, ["node1"; 4]).await;

    // The budget follows the count, and goes with a stop.
    world.cli("scale usual 1 --wait").await.ok();
    assert_eq!(world.objects("poddisruptionbudgets", "usual").await.len(), 0);
    world.cli("scale usual 2 --wait").await.ok();
    assert_eq!(world.objects("poddisruptionbudgets", "usual").await.len(), 1);
    world.run("stop", "usual").await.is("succeeded");
    assert_eq!(world.objects("poddisruptionbudgets", "usual").await.len(), 0);

    // Zones become a constraint once a node is in one.
    let put_in_zone = async |zone: Value| {
        api(
            Method::PATCH,
            "/api/v1/nodes/node2",
            Some(json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}})),
        )
        .await
    };
    put_in_zone("a".into()).await;
    world.define(&format!("{{id: zoned, {IDLE}, spread: require}}")).await;
    let start = world.run("start", "zoned").await;
    put_in_zone(Value::Null).await;
    start.is("succeeded");
    let pod = world.object("deployments", "zoned").await["spec"]["template"]["spec"].take();
    assert_eq!(pod["topologySpreadConstraints"][1]["topologyKey"], "topology.kubernetes.io/zone");
}

#[tokio::test]
async fn pods_that_have_someone_elses_budget_get_no_second() {
    let world = World::with(&format!("{{id: covered, {WEB}, replicas: 2}}, {{id: other, {WEB}, replicas: 2}}")).await;
    world.create_namespace(json!({})).await;
    world.kubectl("create poddisruptionbudget mine --selector towline/service-id=covered --max-unavailable 1").await;
    world.run("start", "covered").await.is("succeeded").notes("its pods have someone else's: mine");
    world.run("start", "other").await.is("succeeded");
    assert_eq!(world.objects("poddisruptionbudgets", "covered").await.len(), 0);
    assert_eq!(world.objects("poddisruptionbudgets", "other").await.len(), 1);
    assert_has(&world.cli("diff covered").await.ok(), "nothing would change");
}

//! The name by which a service is found in DNS.

use crate::support::*;

#[tokio::test]
async fn a_service_without_ports_has_a_name_and_keeps_it_as_ports_come_and_go() {
    let web = |ports: &str| {
        format!("{{id: web, image: localhost/web:1, settle_seconds: 0, min_ready_seconds: 0, ports: [{ports}]}}")
    };
    let world = World::with(&format!("{}, {{id: other, {IDLE}}}", web(""))).await;
    world.run("start", "web").await.is("succeeded");
    let address = text(&world.object("pods", "web").await["status"]["podIP"]);
    let look_up = format!("nslookup web.{}.svc.cluster.local || true", world.name);
    until_true("it resolves", async || world.exec("web", None, &look_up).await.contains(&address)).await;

    world.define(&web("").replace("web:1", "web:2")).await;
    world.run_with("canary", json!({"service_id": "web", "weight": 0})).await.is("succeeded").says("web-canary");
    let ask = "wget -qO- web-canary:8080 || true";
    until_true("it answers", async || world.exec("web", None, ask).await.contains("v2")).await;
    world.run("abort", "web").await.is("succeeded");

    for (ports, is_headless) in [("{port: 8080}", false), ("", true)] {
        world.define(&web(ports)).await;
        world.run("apply_rule", "web").await.is("succeeded");
        assert_eq!(world.object("services", "web").await["spec"]["clusterIP"] == "None", is_headless);
    }
    world.run("converge", "web").await.is("skipped");

    world.kubectl("create service clusterip other --tcp 80").await;
    world.run("start", "other").await.is("succeeded").notes("someone else has the Service other");
}

//! What the chart and the compose file ask of surroundings that can't run here.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::support::*;

async fn chart_object(template: &str) -> Value {
    let (chart, template) = (repository_file("deploy/helm/towline"), format!("templates/{template}.yaml"));
    let values = "keda.enabled=true,clusterId=us";
    let args = ["template", "w", chart.to_str().unwrap(), "-n", "ops", "--set", values, "-s", &template];
    let rendered = run("helm", &args).await;
    // Helm sorts the objects of a template by kind, and the one that is meant comes last.
    serde_saphyr::from_str(rendered.rsplit("---\n").next().unwrap()).unwrap()
}

#[tokio::test]
async fn the_chart_leaves_the_user_to_the_image_or_to_openshift() {
    let pod = chart_object("deployment").await["spec"]["template"]["spec"].take();
    assert_eq!(pod["securityContext"], json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}));
    assert!(!pod["containers"].to_string().contains("runAs"));
    // The kubelet can vouch for `runAsNonRoot` only if the image's user is a number.
    assert_has(&std::fs::read_to_string(repository_file("Dockerfile")).unwrap(), "\nUSER 65532:65532\n");
}

#[tokio::test]
async fn the_chart_gives_the_workers_their_clusters_id() {
    let env = chart_object("deployment").await["spec"]["template"]["spec"]["containers"][0]["env"].take();
    assert!(env.as_array().unwrap().contains(&json!({"name": "TOWLINE_CLUSTER_ID", "value": "us"})), "{env}");
}

#[tokio::test]
async fn keda_gets_the_pools_load_from_another_namespace_and_with_no_credentials() {
    let trigger = chart_object("keda").await["spec"]["triggers"][0].take();
    let service = chart_object("service").await;
    let origin = format!("http://{}.ops.svc:{}", name(&service), service["spec"]["ports"][0]["port"]);
    let url = text(&trigger["metadata"]["url"]);
    let path = url.strip_prefix(&origin).unwrap();

    let world = World::new().await;
    let worker = world.worker(&[("TOWLINE_HTTP_TOKEN", "hunter2")]).await;
    let load = async || {
        let answer: Value = serde_json::from_str(&get(&format!("{}{path}", worker.url), None).await.1).unwrap();
        answer[text(&trigger["metadata"]["valueLocation"])].clone()
    };
    assert_eq!(load().await, 0);
    world.define(&format!("{{id: web, {WEB}, node_selector: {{disk: none}}}}")).await;
    world.send("start", "web").await;
    until_equal(load, 1).await;
}

#[test]
fn compose_keeps_one_address_for_k3s_and_names_no_port_for_workers() {
    let file = std::fs::read_to_string(repository_file("docker-compose.yml")).unwrap();
    let compose: Value =
        serde_saphyr::from_str(&file.replace("${TOWLINE_COMPOSE_NETWORK:-10.241.0}", "10.241.0")).unwrap();
    let address: Ipv4Addr = text(&compose["services"]["k3s"]["networks"]["default"]["ipv4_address"]).parse().unwrap();
    let ranges = &compose["networks"]["default"]["ipam"]["config"][0];
    let is_in = |range: &str| text(&ranges[range]).parse::<Ipv4Net>().unwrap().contains(&address);
    assert!(is_in("subnet") && !is_in("ip_range"));
    assert_eq!(compose["services"]["worker"]["ports"], json!(["127.0.0.1::9410"]));
}

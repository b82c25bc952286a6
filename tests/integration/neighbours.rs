//! With default settings no tenant reaches another, or has the use of what the cluster keeps for others.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn no_tenant_and_no_stranger_can_spell_the_name_that_a_route_leads_to() {
    let world = World::with("").await;
    let deployments = world.colliding_tenants().map(async |file| world.deploy(&file).await.ok());
    futures::future::join_all(deployments).await;

    for (host, page) in [("one", "v1"), ("two", "v2")] {
        until_page(INGRESS, Some(&format!("{host}.{}.test", world.name)), page).await;
    }
    for ingress in world.objects("ingresses", "").await {
        let target = text(&ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"]);
        // A longer name is illegal, and without a hyphen this one has no shorter tail.
        assert!(target.len() == 63 && !target.contains('-'), "{target}");
    }
    assert!(!world.doctors_faults().await.contains_key("collisions"));
}

#[tokio::test]
async fn a_namespace_of_someone_elses_is_entered_only_once_it_is_handed_over() {
    let borrower = format!("{{id: web, {IDLE}, env: [{{name: A, from_secret: {{name: vault, key: token}}}}]}}");
    let world = World::with(&borrower).await;
    world.create_foreign_namespace(json!({})).await;
    world.kubectl("create secret generic vault --from-literal token=theirs").await;
    let remedy = format!("towline/tenant-id={}", world.name);
    world.run("start", "web").await.is("failed/not_ours").says(&remedy);
    let tenant = json!({"tenant_id": world.name, "domain": "r.test", "username": "u", "password": "p"});
    for kind in ["apply_tenant", "apply_registry_auth_secret"] {
        world.run_with(kind, tenant.clone()).await.is("failed/not_ours");
    }
    assert!(world.inventory("").await.is_empty() && world.objects("networkpolicies", "").await.is_empty());

    world.kubectl(&format!("label namespace {} {remedy}", world.name)).await;
    world.run("start", "web").await.is("succeeded");
    world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok();
    assert_eq!(world.namespace().await["status"]["phase"], "Active");
    assert_eq!(world.kubectl("get secrets -o name").await, "secret/vault\n");
}

#[tokio::test]
async fn a_tenant_with_only_an_id_gets_a_policy_which_never_loosens_someone_elses() {
    let world = World::with(&format!(
        "{{id: inner, {IDLE}, ports: [{{port: 5432}}]}},
         {{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}"
    ))
    .await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let guarded = async || {
        let policies = world.objects("networkpolicies", "").await;
        let services = policies.iter().map(|it| it["spec"]["podSelector"]["matchLabels"]["towline/service-id"].clone());
        Vec::from_iter(services)
    };
    assert_eq!(guarded().await, [Value::Null, json!("web")]);

    world.create("networkpolicies", json!({"metadata": {"name": "deny-all"}, "spec": {"podSelector": {}}})).await;
    until_equal(async || guarded().await.len(), 0).await;
    let finding = format!("until their tenants have `isolated: true`: {}", world.name);
    until_true("doctor names it", async || world.cli("doctor").await.stdout.contains(&finding)).await;
    world.kubectl("delete networkpolicy deny-all").await;
    world.run_with("apply_tenant", json!({"tenant_id": world.name})).await.is("succeeded");
    assert_eq!(guarded().await.len(), 2);
}

#[tokio::test]
async fn only_the_taints_that_the_operator_lists_are_tolerated() {
    let world = World::new().await;
    world.worker(&[("TOWLINE_TOLERATIONS", "gpu, example.com/*")]).await;
    let start_with = async |tolerations: &str| {
        world.define(&format!("{{id: web, {IDLE}, tolerations: [{tolerations}]}}")).await;
        world.run("rolling_upgrade", "web").await
    };
    for key in ["stack/spare", "gpus", "example.com"] {
        start_with(&format!("{{key: {key}}}")).await.is("failed/invalid_definition").says(key);
    }
    assert!(world.inventory("").await.is_empty());
    start_with("{key: gpu}, {key: example.com/spot}").await.is("succeeded");
}

/// Every port here is for UDP, which is never probed, so none of these addresses is dialled.
#[tokio::test]
async fn an_endpoint_in_the_cluster_is_refused_and_one_that_comes_to_lead_to_another_tenant_loses_its_traffic() {
    let world = World::with("").await;
    let start_with = async |address: &str| {
        let port = "ports: [{port: 53, protocol: udp}]";
        world.define(&format!("{{id: far, kind: third_party, {port}, endpoints: [{{address: {address}}}]}}")).await;
        world.run("rolling_upgrade", "far").await
    };
    let api_server = api(Method::GET, &format!("{}/kubernetes", path_in("default", "services")), None).await.1;
    for address in [NODE_IP, &text(&api_server["spec"]["clusterIP"]), "kubernetes.default.svc"] {
        start_with(address).await.is("failed/invalid_definition").says("it leads into the cluster");
    }

    // So far this is a name like any other.
    start_with(&format!("db.{}-other", world.name)).await.is("succeeded");
    let other = format!("tenant: {{id: {}-other}}\nservices: [{{id: db, {IDLE}, ports: [{{port: 53}}]}}]", world.name);
    world.define_file(&other).await.ok();
    world.run("start", "db").await.is("succeeded");
    until_equal(async || world.own_service("far").await["spec"]["externalName"].take(), "barred.invalid").await;
}

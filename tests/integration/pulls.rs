//! Images are pulled from a registry, which may want a password or have a bad moment.

use std::time::Duration;

use crate::support::{registry::Registry, *};

fn from(registry: &Registry, id: &str) -> String {
    format!("{{id: {id}, image: '{}', ports: [{{port: 8080}}], settle_seconds: 0}}", registry.image("web:3"))
}

#[tokio::test]
async fn a_registry_that_limits_a_pull_and_is_then_down_for_20_s_fails_no_release() {
    let world = World::with(&format!("{{id: web, {WEB}}}")).await;
    world.run("start", "web").await.is("succeeded");
    let registry = Registry::new(&world).await;
    registry.refuse(429);
    world.define(&from(&registry, "web")).await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "429 Too Many Requests").await;
    registry.refuse(503);
    tokio::join!(world.progress(&upgrade, "503 Service Unavailable"), tokio::time::sleep(Duration::from_secs(20)));
    registry.recover();
    world.outcome(&upgrade).await.is("succeeded");
    until_page(&world.service_url("web").await, None, "v3").await;
}

#[tokio::test]
async fn a_private_image_fails_early_until_its_tenant_has_the_right_password() {
    let world = World::with("").await;
    let stranger = World::new().await;
    stranger.worker(&[]).await;
    let registry = Registry::new(&world).await;
    registry.demand("ci", "hunter2");
    let log_in = async |password: &str| {
        let body = json!({"tenant_id": world.name, "action": "apply", "domain": registry.domain,
                          "username": "ci", "password": password});
        world.run_with("apply_registry_auth_secret", body).await.is("succeeded");
    };
    world.define(&from(&registry, "web")).await;
    stranger.define(&from(&registry, "web")).await;

    log_in("hunter1").await;
    let (mistaken, anonymous) = tokio::join!(world.run("start", "web"), stranger.run("start", "web"));
    mistaken.is("failed/image_pull").says("401 Unauthorized");
    anonymous.is("failed/image_pull").says("can't be pulled");

    log_in("hunter2").await;
    world.run("restart", "web").await.is("succeeded");
    until_page(&world.service_url("web").await, None, "v3").await;
    assert!(!world.logs().contains("hunter"));
}

#[tokio::test]
async fn the_service_accounts_pull_secrets_work_beside_the_tenants() {
    let world = World::with("").await;
    world.create_namespace(json!({})).await;
    let registry = Registry::new(&world).await;
    registry.demand("ci", "hunter2");
    let login = format!("--docker-server {} --docker-username ci --docker-password hunter2", registry.domain);
    world.kubectl(&format!("create secret docker-registry company {login}")).await;
    until_true("the account is there", async || world.kubectl("get serviceaccounts").await.contains("default")).await;
    world.kubectl(r#"patch serviceaccount default -p {"imagePullSecrets":[{"name":"company"}]}"#).await;
    world.define(&from(&registry, "web")).await;
    world.sql("update towline.services set pull_policy = 'always', version = 'a'").await;
    world.run("start", "web").await.is("succeeded");

    // Credentials that come later reach the next pod, with no task for its service.
    registry.demand("ci", "hunter3");
    let body = json!({"tenant_id": world.name, "domain": registry.domain, "username": "ci", "password": "hunter3"});
    world.run_with("apply_registry_auth_secret", body).await.is("succeeded");
    world.kubectl("delete pods --all").await;
    until_page(&world.service_url("web").await, None, "v3").await;

    let pods = world.pod_uids("web").await;
    world.sql("update towline.services set version = 'b'").await;
    world.run("rolling_upgrade", "web").await.is("succeeded").says("upgraded");
    assert!(world.pod_uids("web").await.is_disjoint(&pods));
}

#[tokio::test]
async fn the_pull_policy_does_not_depend_on_an_earlier_image() {
    let world = World::with("").await;
    for (image, policy) in [("a:1", "IfNotPresent"), ("a:latest", "Always"), ("a:2", "IfNotPresent")] {
        world.define(&format!("{{id: web, image: '{image}', replicas: 0}}")).await;
        world.run("rolling_upgrade", "web").await.is("succeeded");
        let template = world.object("deployments", "web").await["spec"]["template"].take();
        assert_eq!(template["spec"]["containers"][0]["imagePullPolicy"], policy);
    }
}

//! Rules and certificates that move between the services of one tenant.

use crate::support::{tls::*, *};

fn services(old_rules: &str, new_rules: &str) -> String {
    format!(
        "{{id: old, {WEB}, settle_seconds: 0, http_rules: [{old_rules}]}},
         {{id: new, image: localhost/web:2, ports: [{{port: 8080, outer: true}}], settle_seconds: 0, drain_seconds: 4,
           config_files: [{{path: /www/api/index.html, content: api}}], http_rules: [{new_rules}]}}"
    )
}

#[tokio::test]
async fn a_domain_moves_to_a_sibling_and_stays_there() {
    let world = World::with(&services("{domain: NAME.test}, {domain: other.NAME.test, path: /api}", "")).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let domain = format!("{}.test", world.name);
    until_page(INGRESS, Some(&domain), "v1").await;
    assert_eq!(world.object("pods", "new").await["spec"]["terminationGracePeriodSeconds"], 34);
    let twin = "insert into towline.http_rules (service_id, domain, path, port)
                values ('new', 'other.NAME.test', '/api/', 8080)";
    assert_has(&world.try_sql(twin).await.unwrap_err(), "service old has a rule for this domain and path");

    // The other change waits for a task of the old service's own.
    world
        .sql(
            "update towline.http_rules set service_id = 'new' where domain = 'NAME.test';
             delete from towline.http_rules where service_id = 'old'",
        )
        .await;
    let moves = async {
        let task = world.send_with("apply_rule", json!({"service_id": "new"})).await;
        world.progress(&task, "giving the load balancer 4 s to follow").await;
        world.outcome(&task).await.is("succeeded").says(&format!("took over {domain}/ from old"));
        assert_eq!(get(INGRESS, Some(&domain)).await.1, "v2");
        world.until_all_ended().await;
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), moves).await);
    world.run("converge", "old").await.is("skipped");
    world.run("apply_rule", "new").await.is("skipped");
    assert_eq!(world.object("ingresses", "old").await["spec"]["rules"][0]["host"], format!("other.{domain}"));

    // A service that was closed meanwhile doesn't bring its released rule back.
    world.run("stop", "old").await.is("succeeded");
    world.sql(twin).await;
    world.run("apply_rule", "new").await.is("succeeded");
    let as_released = json!({"service_id": "old", "current": true});
    world.run_with("start", as_released).await.is("succeeded").notes(&format!("other.{domain}/api to new"));
    assert!(world.objects("ingresses", "old").await.is_empty());
}

#[tokio::test]
async fn on_a_gateway_siblings_follow_a_certificate_and_a_secured_domain_moves() {
    let world = World::new().await;
    let domain = renew(&world).await;
    world.define(&services("{domain: NAME.test}", "{domain: NAME.test, path: /api}")).await;
    world.worker(&GATEWAY).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");

    world.sql("update towline.http_rules set certificate_id = 'cert' where service_id = 'old'").await;
    world.run("apply_rule", "old").await.is("succeeded");
    until_equal(async || get_securely(&domain, "/api/").await.1, "api").await;

    world.sql("update towline.http_rules set service_id = 'new'").await;
    let moves = async {
        world.run("apply_rule", "new").await.is("succeeded").says("took over");
        assert_eq!(get_securely(&domain, "/").await.1, "v2");
        world.until_all_ended().await;
    };
    assert_all_served(&under_requests(async || get_securely(&domain, "/").await, moves).await);
    assert!(world.objects("gateways", "old").await.is_empty());
    let holder = name(&world.object("gateways", "new").await);
    for route in world.objects("httproutes", "").await {
        assert!(route["spec"]["parentRefs"].as_array().unwrap().iter().all(|parent| parent["name"] == holder));
    }
}

async fn a_rule_moves_only_to_pods_that_have_proven_themselves(env: &[(&str, &str)]) {
    let world = World::new().await;
    let domain = format!("{}.test", world.name);
    let old = |rules: &str| format!("{{id: old, {WEB}, settle_seconds: 0, http_rules: [{rules}]}}");
    world.define(&old("{domain: NAME.test}")).await;
    world.worker(env).await;
    world.run("start", "old").await.is("succeeded");
    until_page(INGRESS, Some(&domain), "v1").await;

    let deploy = async |fields: &str| {
        let new = format!(
            "{{id: new, ports: [{{port: 8080, outer: true}}], settle_seconds: 0, http_rules: [{{domain: NAME.test}}],
              {fields}}}"
        );
        world.define(&format!("{}, {new}", old(""))).await;
        world.run_with("group_upgrade", json!({"tenant_id": world.name})).await
    };
    let moves = async {
        deploy("image: localhost/pause:1, timeout_seconds: 3").await.is("failed/members_failed");
        world.run("apply_rule", "new").await.is("failed/not_ready").says("stays with old");
        world.run("apply_rule", "old").await.is("skipped").notes("until new takes it over");
        assert_has(&world.cli_with("diff old", env, b"").await.ok(), "nothing would change");
        // The second time its pods are ready from the start.
        for _ in 0..2 {
            deploy("image: localhost/web:2, check_command: ['false']").await.is("failed/members_failed");
        }
        world.run("apply_rule", "new").await.is("failed/not_ready").says("passed their checks");
        assert_eq!(get(INGRESS, Some(&domain)).await.1, "v1");

        deploy("image: localhost/web:2, release_command: ['true'], env: [{name: A}]").await.is("succeeded");
        assert_eq!(get(INGRESS, Some(&domain)).await.1, "v2");
        world.until_all_ended().await;
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), moves).await);
    let outcome = "select message from towline.tasks where service_id = 'new' order by seq desc limit 1";
    let outcome = text(&world.value(outcome).await);
    for part in ["took over", "upgraded (localhost/web:2"] {
        assert_has(&outcome, part);
    }
    assert!(world.objects("ingresses", "old").await.is_empty() && world.objects("httproutes", "old").await.is_empty());
}

#[tokio::test]
async fn a_deploy_moves_an_ingress_only_to_pods_that_have_proven_themselves() {
    a_rule_moves_only_to_pods_that_have_proven_themselves(&[]).await;
}

#[tokio::test]
async fn a_deploy_moves_a_gateways_route_only_to_pods_that_have_proven_themselves() {
    a_rule_moves_only_to_pods_that_have_proven_themselves(&GATEWAY).await;
}

#[tokio::test]
async fn either_owners_next_task_finishes_a_move_that_was_cancelled() {
    let world = World::with(&services("{domain: NAME.test}", "")).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.sql("update towline.http_rules set service_id = 'new'").await;
    let task = world.send_with("apply_rule", json!({"service_id": "new"})).await;
    world.progress(&task, "giving the load balancer").await;
    world.cli(&format!("cancel {task}")).await.ok();
    world.outcome(&task).await;

    world.run("apply_rule", "old").await;
    until_equal(async || world.objects("ingresses", "old").await.len(), 0).await;
    world.until_all_ended().await;
    assert_eq!(world.objects("ingresses", "new").await.len(), 1);
}

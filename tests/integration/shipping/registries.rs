//! How workers ask registries: with whose credentials, at which addresses, and how often.

use super::*;
use crate::support::registry::{PRIVATE_WORDS, basic};

const REQUIRE: [(&str, &str); 1] = [("TOWLINE_PIN_IMAGES", "require")];

pub(super) async fn log_in(world: &World, domain: &str, password: &str) {
    let body = json!({"tenant_id": world.name, "domain": domain, "username": "ci", "password": password});
    world.run_with("apply_registry_auth_secret", body).await.is("succeeded");
}

fn authorizations(registry: &Registry) -> Vec<String> {
    registry.requests().into_iter().filter_map(|request| request.authorization).collect()
}

#[tokio::test]
async fn a_password_goes_to_the_token_host_alone_and_no_token_follows_a_redirect() {
    let mut world = World::new().await;
    let registry = Registry::listed(&mut world).await;
    let (issuer, mirror) = (Registry::listed(&mut world).await, Registry::listed(&mut world).await);
    world.worker(&REQUIRE).await;
    issuer.demand("ci", "hunter2");
    registry.demand_token_of(&issuer);
    registry.redirect_workers_to(&mirror);
    let digest = mirror.push("web:3", CRASHING);
    let service = idle(&registry.image("web:3"), "");

    world.define(&service).await;
    log_in(&world, &mirror.domain, "hunter1").await;
    upgrade(&world, &service).await.is("failed/image_unresolved").says("answered 401 Unauthorized");
    assert_eq!(authorizations(&issuer), [""; 0]);
    log_in(&world, &registry.domain, "hunter2").await;
    upgrade(&world, &service).await.is("succeeded");
    assert_eq!(world.image("web").await, format!("{}@{digest}", registry.image("web:3")));
    assert_eq!(authorizations(&issuer), [basic("ci", "hunter2")]);
    assert_eq!(authorizations(&registry), ["Bearer a-token"]);
    assert_eq!(authorizations(&mirror), [""; 0]);

    // Another tenant in the same group gets no answer by the first one's credentials.
    let stranger = format!("tenant: {{id: {}-other}}\nservices: [{}]", world.name, service.replace("web,", "other,"));
    world.define_file(&stranger).await.ok();
    world.sql("update towline.services set version = 'b'").await;
    let members = json!({"services": [{"service_id": "web"}, {"service_id": "other"}]});
    world
        .run_with("group_upgrade", members)
        .await
        .is("failed/members_failed")
        .says("1 of 2 services done; other failed");
    assert!(!world.logs().contains("hunter"));
}

#[tokio::test]
async fn a_registry_can_lead_a_worker_to_no_address_that_is_not_listed() {
    let mut world = World::new().await;
    let (redirecting, challenging) = (Registry::listed(&mut world).await, Registry::listed(&mut world).await);
    let unlisted = Registry::new(&world).await;
    world.worker(&REQUIRE).await;
    redirecting.redirect_workers_to(&unlisted);
    challenging.demand_token_of(&unlisted);
    for registry in [&unlisted, &redirecting, &challenging] {
        let refused = upgrade(&world, &idle(&registry.image("web:3"), "")).await;
        refused.is("failed/image_unresolved").says(&format!("{} is not a public address", unlisted.domain));
    }
    assert!(unlisted.requests().is_empty());
    assert!(world.inventory("web").await.is_empty());
    assert_has(&world.cli_with("worker", &[("TOWLINE_REGISTRIES", "r.test")], b"").await.exits(2), "https://HOST");
}

#[tokio::test]
async fn a_group_asks_once_for_each_tag_also_if_the_registry_refuses() {
    let mut world = World::new().await;
    let registry = Registry::listed(&mut world).await;
    tokio::join!(world.worker(&[]), world.worker(&[]));
    world.define_many("s", 20).await;
    let group = async |version: &str| {
        world
            .sql(&format!("update towline.services set image = '{}', version = '{version}'", registry.image("web:3")))
            .await;
        world.run_with("group_upgrade", json!({"tenant_id": world.name})).await;
        Vec::from_iter(registry.requests().into_iter().map(|request| request.method))
    };
    assert_eq!(group("a").await, ["HEAD"]);
    assert_eq!(world.value("select count(digest) from towline.release_history").await, 20);
    assert!(group("a").await.is_empty());

    registry.refuse(429);
    assert_eq!(group("b").await, ["HEAD"]);
    let noted = "select count(*) from towline.tasks where state = 'succeeded' and notes::text like '%429 Too Many%'";
    assert_eq!(world.value(noted).await, 20);
    assert!(!world.logs().contains(PRIVATE_WORDS));
}

#[tokio::test]
async fn a_silent_registry_holds_no_slot() {
    let mut world = World::new().await;
    let registry = Registry::listed(&mut world).await;
    registry.never_answer_workers();
    world.define(&idle(&registry.image("web:3"), "")).await;
    world.define_other_tenant().await;
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let (waiting, other) = (world.send("start", "web").await, world.send("start", "other").await);
    world.outcome(&waiting).await.is("succeeded").notes("did not answer in 5 s").cost_no_attempt();
    let went_meanwhile = format!(
        "select started_at < (select created_at from towline.release_history where service_id = 'web')
         from towline.tasks where id = '{other}'"
    );
    assert_eq!(world.value(&went_meanwhile).await, true);
    assert_eq!(registry.requests().len(), 1);
}

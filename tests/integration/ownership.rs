//! An object is a service's only in its tenant's namespace, and a name stays taken while it is used.

use std::collections::BTreeSet;

use reqwest::Method;

use crate::support::*;

const COPIED: [&str; 4] = ["deployments", "secrets", "persistentvolumeclaims", "endpointslices"];

/// The uids of a namespace's objects that nobody has deleted.
async fn surviving(namespace: &str) -> BTreeSet<String> {
    let mut uids = BTreeSet::new();
    for plural in COPIED {
        let (_, list) = api(Method::GET, &path_in(namespace, plural), None).await;
        let alive = list["items"].as_array().unwrap().iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null());
        uids.extend(alive.map(|object| text(&object["metadata"]["uid"])));
    }
    uids
}

#[tokio::test]
async fn copies_in_another_namespace_are_neither_touched_nor_counted() {
    let web = |password: &str| {
        format!(
            "{{id: web, {WEB}, settle_seconds: 0, env: [{{name: PW, value: {password}, secret: true}}],
              volumes: [{{name: v, path: /v}}]}}"
        )
    };
    let far = format!("{{id: far, kind: third_party, ports: [{{port: 80}}], endpoints: [{{address: {OUTSIDE_IP}}}]}}");
    let world = World::new().await;
    // The namespace is not the default one, so only a record can say that it is the tenant's.
    let define = async |services: &str| {
        let file = format!("tenant: {{id: acme, namespace: {}}}\nservices: [{services}]", world.name);
        world.define_file(&file).await.ok();
    };
    define(&format!("{}, {far}", web("first"))).await;
    world.worker(&[]).await;
    world.run_with("group_start", json!({"tenant_id": "acme"})).await.is("succeeded");
    let backup = format!("{}-backup", world.name);
    world.copy_to(&backup, &COPIED).await;
    let copies = surviving(&backup).await;
    assert_eq!(copies.len(), COPIED.len());
    let slices = path_in(&backup, "endpointslices");
    let slice = format!("{slices}/{}", name(&api(Method::GET, &slices, None).await.1["items"][0]));
    let marked = json!({"metadata": {"annotations": {"towline/health": "as restored"}}});
    api(Method::PATCH, &slice, Some(marked)).await;
    until_equal(async || world.value("select count(*) from towline.resources where kind = 'Pod'").await, 2).await;

    world.run("rolling_upgrade", "web").await.is("skipped");
    define(&web("second")).await;
    world.run("rolling_upgrade", "web").await.is("succeeded").says("1 pod ready");
    until_equal(async || world.cli_json("status web").await["pods"].as_array().unwrap().len(), 1).await;
    for service in ["web", "far"] {
        until_equal(async || world.status(service).await, "running").await;
        world.run("stop", service).await.is("succeeded");
        until_equal(async || world.status(service).await, "closed").await;
    }

    // Each is sent twice, because the second finds only the copies.
    assert_has(&world.cli("delete web --wait").await.ok(), &format!("in {backup} stays"));
    world.run("service_gc", "web").await.is("succeeded");
    until_equal(async || world.status("web").await, "").await;
    assert_has(&world.cli("delete --tenant acme --wait").await.ok(), &format!("deleted namespace {};", world.name));
    world.run_with("delete_tenant", json!({"tenant_id": "acme"})).await.is("succeeded");
    assert_eq!(surviving(&backup).await, copies);
    assert_eq!(api(Method::GET, &slice, None).await.1["metadata"]["annotations"]["towline/health"], "as restored");
}

#[tokio::test]
async fn a_service_that_never_started_removes_nothing_from_other_namespaces() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.run("start", "web").await.is("succeeded");
    let backup = format!("{}-backup", world.name);
    world.copy_to(&backup, &["deployments"]).await;
    world.run("service_gc", "web").await.is("succeeded");
    world.run("stop", "web").await.is("skipped");
    world.run("converge", "web").await.is("succeeded");
    assert_eq!(surviving(&backup).await.len(), 1);
}

/// Which of the first tenant's names a second one is refused.
async fn names_refused(world: &World) -> Vec<&'static str> {
    let attempts = [
        ("namespace", "update towline.tenants set namespace = 'NAME' where id = 'rival'"),
        ("domain", "insert into towline.http_rules (service_id, domain, port) values ('rival', 'NAME.test', 80)"),
        ("id", "insert into towline.services (id, tenant_id, image) values ('web', 'rival', 'a')"),
    ];
    let mut refused = Vec::new();
    for (name, statement) in attempts {
        let error = world.try_sql(&format!("{statement}; select towline.refuse('only a trial')")).await.unwrap_err();
        if !error.contains("only a trial") {
            assert_has(&error, "another tenant");
            refused.push(name);
        }
    }
    refused
}

async fn world_with_a_rival() -> World {
    let world = World::with(&format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}")).await;
    let rival = format!("tenant: {{id: rival}}\nservices: [{{id: rival, {IDLE}, ports: [{{port: 80}}]}}]");
    world.define_file(&rival).await.ok();
    world
}

#[tokio::test]
async fn names_stay_taken_until_their_clean_up_has_succeeded() {
    for target in ["web", "--tenant NAME"] {
        let world = world_with_a_rival().await;
        world.run("start", "web").await.is("succeeded");
        world.set_undeletable("ingresses", "web", true).await;
        let delete = format!("delete {}", target.replace("NAME", &world.name));
        let task = text(&world.cli_json(&delete).await["id"]);
        world.progress(&task, "held by the finalizer").await;
        assert_eq!(names_refused(&world).await, ["namespace", "domain", "id"]);
        world.cli(&format!("cancel {task}")).await.ok();
        world.outcome(&task).await.is("cancelled");
        assert_eq!(names_refused(&world).await, ["namespace", "domain", "id"]);

        world.set_undeletable("ingresses", "web", false).await;
        world.cli(&format!("{delete} --wait")).await.ok();
        world.sql("delete from towline.tenants where id = 'NAME'").await;
        // The tenant's policy stays in its namespace until delete_tenant.
        assert_eq!(names_refused(&world).await, if target == "web" { &["namespace"][..] } else { &[] });
    }
}

#[tokio::test]
async fn converge_spares_the_data_of_a_cancelled_clean_up() {
    let world = World::with(&format!("{{id: web, {IDLE}, volumes: [{{name: v, path: /v}}]}}")).await;
    world.run("start", "web").await.is("succeeded");
    world.set_undeletable("deployments", "web", true).await;
    let gc = world.send("service_gc", "web").await;
    world.progress(&gc, "held by the finalizer").await;
    world.cli(&format!("cancel {gc}")).await.ok();
    world.outcome(&gc).await.is("cancelled");
    world.set_undeletable("deployments", "web", false).await;

    world.run("converge", "web").await;
    assert_eq!(world.inventory("web").await, ["persistentvolumeclaims"]);
}

#[tokio::test]
async fn converge_spares_a_claim_that_was_restored_after_a_clean_up() {
    let world = World::with(&format!("{{id: web, {IDLE}, volumes: [{{name: v, path: /v}}]}}")).await;
    world.run("start", "web").await.is("succeeded");
    let mut claim = world.object("persistentvolumeclaims", "web").await;
    world.run("service_gc", "web").await.is("succeeded");
    claim["metadata"] = json!({"name": name(&claim), "labels": claim["metadata"]["labels"]});
    claim["spec"]["volumeName"] = Value::Null;
    world.create("persistentvolumeclaims", claim).await;

    world.run("converge", "web").await.is("succeeded");
    assert_eq!(world.inventory("web").await, ["persistentvolumeclaims"]);
}

#[tokio::test]
async fn a_pull_secret_keeps_its_namespace_taken() {
    let world = world_with_a_rival().await;
    let credentials = json!({"tenant_id": world.name, "domain": "r.test", "username": "u", "password": "p"});
    world.run_with("apply_registry_auth_secret", credentials).await.is("succeeded");
    world.sql("delete from towline.tenants where id = 'NAME'").await;
    assert_eq!(names_refused(&world).await, ["namespace"]);
    world.run_with("delete_tenant", json!({"tenant_id": world.name})).await.is("succeeded");
    assert_eq!(names_refused(&world).await, [""; 0]);
}

#[tokio::test]
async fn a_deleted_route_that_lingers_keeps_its_domain_taken() {
    let world = world_with_a_rival().await;
    world.run("start", "web").await.is("succeeded");
    world.set_undeletable("ingresses", "web", true).await;
    let guarded = "select count(*) from towline.resources where kind = 'Ingress' and data -> 'metadata' ? 'finalizers'";
    until_equal(async || world.value(guarded).await, 1).await;
    world.sql("delete from towline.http_rules").await;
    world.run("apply_rule", "web").await.is("succeeded");
    assert!(names_refused(&world).await.contains(&"domain"));

    world.set_undeletable("ingresses", "web", false).await;
    until_equal(async || world.value(guarded).await, 0).await;
    world.run("apply_rule", "web").await.is("skipped");
    assert!(!names_refused(&world).await.contains(&"domain"));
}

#[tokio::test]
async fn the_state_of_a_removed_service_expires() {
    let world = World::new().await;
    world.define(&format!("{{id: removed, {IDLE}}}, {{id: defined, {IDLE}}}, {{id: orphan, {IDLE}}}")).await;
    world.worker(&[("TOWLINE_RETENTION", "4s")]).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.run("service_gc", "defined").await.is("succeeded");
    world.sql("delete from towline.services where id = 'orphan'").await;
    world.cli("delete removed --wait").await.ok();
    let states = async || world.column("select service_id from towline.service_states order by 1").await;
    until_equal(states, ["defined", "orphan"]).await;
}

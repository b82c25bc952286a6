//! A task with `dry_run` writes nothing, and a key that a task ignores is named in its notes.

use crate::support::*;

#[tokio::test]
async fn a_dry_run_of_any_task_says_what_it_would_change_and_changes_nothing() {
    let world =
        World::with(&format!("{{id: web, {WEB}, replicas: 0, volumes: [{{name: v, path: /v}}]}}, {{id: new, {IDLE}}}"))
            .await;
    world.run("start", "web").await.is("succeeded");
    world.sql("update towline.services set image = 'b', memory = 64").await;
    let everything = async || {
        let objects = world.kubectl("get deployments,services,pvc,secrets,jobs,networkpolicies -o json").await;
        let objects = serde_json::from_str::<Value>(&objects).unwrap()["items"].take();
        let specs = Vec::from_iter(
            objects.as_array().unwrap().iter().map(|it| (name(it), it["metadata"]["generation"].clone())),
        );
        let stored = "select (select jsonb_agg(number) from towline.releases), (select count(*) from towline.runs)";
        (specs, world.value(&format!("select to_jsonb(t)::text from ({stored}) t (a, b)")).await)
    };
    let before = everything().await;

    let (web, tenant) = (json!({"service_id": "web"}), json!({"tenant_id": world.name}));
    let login = json!({"tenant_id": world.name, "domain": "r.test", "username": "u", "password": "p"});
    let cases = [
        ("rolling_upgrade", &web, "Deployment web"),
        ("vertical_scaling", &web, "Deployment web"),
        ("start", &json!({"service_id": "new"}), "Deployment new"),
        ("stop", &web, "delete Deployment web"),
        ("run", &json!({"service_id": "web", "command": ["true"]}), "run Job"),
        ("service_gc", &web, "delete PersistentVolumeClaim"),
        ("apply_registry_auth_secret", &login, "store the credentials"),
        ("delete_tenant", &tenant, "delete namespace"),
        ("delete_tenant", &tenant, "delete NetworkPolicy"),
    ];
    for (kind, body, change) in cases {
        let mut body = body.clone();
        body["dry_run"] = true.into();
        world.run_with(kind, body).await.is("skipped").says("dry run: it would").says(change);
    }
    let group = world.run_with("group_upgrade", json!({"tenant_id": world.name, "dry_run": true})).await.is("skipped");
    let group = group.notes("web skipped: dry run: it would");
    let members = format!("select message like 'dry run: %' from towline.tasks where group_id = '{}'", group.id);
    assert_eq!(world.column(&members).await, [true, true]);
    assert_eq!(everything().await, before);

    // A retry of a dry run is one too.
    world.sql("update towline.services set name = 'other' where id = 'web'").await;
    let refused = world.run_with("rolling_upgrade", json!({"service_id": "web", "dry_run": true})).await;
    let refused = refused.is("failed/immutable_change");
    world.sql("update towline.services set name = null where id = 'web'").await;
    assert_has(&world.cli(&format!("retry {} --wait", refused.id)).await.ok(), "dry run");
    assert_eq!(everything().await, before);
}

#[tokio::test]
async fn a_key_that_a_task_ignores_is_in_its_notes_wherever_its_outcome_is() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.listen(Some("#")).await;
    let start = world.run_with("start", json!({"service_id": "web", "if_versoin": "2"})).await;
    let start = start.is("succeeded").notes("if_versoin");
    assert_eq!(body(&world.event("succeeded.start.web").await)["notes"], json!(start.notes));
    assert_eq!(world.value("select notes from towline.task_status").await, json!(start.notes));
    assert_has(&world.cli(&format!("task {}", start.id)).await.ok(), "if_versoin");
}

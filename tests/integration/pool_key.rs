//! A pool stores no secret until it has a key, and then seals whatever anyone writes.

use crate::support::*;

const WITH_SECRET: &str = "env: [{name: PW, value: hunter2, secret: true}]";

async fn world_with_default_settings() -> World {
    let mut world = World::new().await;
    world.env.remove(PLAIN_SECRETS);
    world
}

#[tokio::test]
async fn without_a_key_nothing_stores_a_secret() {
    let world = world_with_default_settings().await;
    world.worker(&[]).await;
    let remedy = "towline seal --new-key FILE";
    let refusal = world.define_file(&world.file(&format!("{{id: web, {IDLE}, {WITH_SECRET}}}"))).await.exits(1);
    assert_has(&refusal, "secret_key_missing");
    assert_has(&refusal, remedy);
    let service = json!({"id": "web", "image": "a", "env": [{"name": "PW", "value": "hunter2", "secret": true}]});
    let document = json!({"tenant": {"id": world.name}, "services": [service]});
    assert_has(&world.try_sql(&format!("select towline.define('{document}')")).await.unwrap_err(), remedy);

    world.deploy(&world.file(&format!("{{id: web, {IDLE}}}"))).await.ok();
    let login = json!({"tenant_id": world.name, "domain": "r.test", "username": "u", "password": "hunter2"});
    world.run_with("apply_registry_auth_secret", login).await.is("failed/secret_key_missing").says(remedy);
    assert!(!run("pg_dump", &[&world.env["DATABASE_URL"]]).await.contains("hunter2"));

    world.sql("insert into towline.env (service_id, name, value, secret) values ('web', 'PW', 'hunter2', true)").await;
    world.run("rolling_upgrade", "web").await.is("failed/secret_key_missing").says("PW");
    assert_eq!(world.value("select count(*) from towline.releases").await, 1);
    assert_has(&world.doctors_faults().await["secrets"], remedy);
}

#[tokio::test]
async fn once_its_workers_have_a_key_nobody_else_needs_it_and_plain_text_is_sealed_unnoticed() {
    let world = world_with_default_settings().await;
    world.cli("seal --new-key pool.key").await.ok();
    assert_has(&world.cli("seal --new-key pool.key").await.ok(), "keeps the key that it has");
    world.worker(&[(KEY_FILE, "pool.key")]).await;
    until_equal(async || world.value("select public_key is not null from towline.pool").await, true).await;
    world.unready_worker(&[]).await.until_lacking("TOWLINE_SECRET_KEY_FILE lacks that private key").await;
    world.deploy(&world.file(&format!("{{id: web, {IDLE}, {WITH_SECRET}}}"))).await.ok();
    let is_sealed = async || world.value("select sealed from towline.env").await;
    assert_eq!(is_sealed().await, true);

    // This platform knows nothing of sealing, so its second write is over a value that was sealed meanwhile.
    for value in ["hunter3", "hunter4"] {
        world.sql(&format!("update towline.env set value = '{value}'")).await;
        until_equal(is_sealed, true).await;
    }
    world.run("rolling_upgrade", "web").await.is("succeeded");
    let secrets = world.kubectl("get secrets -o jsonpath={.items[*].data}").await;
    assert_has(&secrets, "aHVudGVyNA==");
    assert!(!run("pg_dump", &[&world.env["DATABASE_URL"]]).await.contains("hunter"));
    let digests =
        r#"select jsonb_path_query(writes, '$[*] ? (@.key.kind == "Secret").sent') from towline.service_states"#;
    assert_eq!(world.column(digests).await, ["named"]);
}

#[tokio::test]
async fn doctor_calls_the_secrets_sealed_only_once_all_of_them_are() {
    let world = world_with_default_settings().await;
    world.cli("seal --new-key pool.key").await.ok();
    let worker = world.worker(&[(KEY_FILE, "pool.key")]).await;
    until_equal(async || world.value("select public_key is not null from towline.pool").await, true).await;
    world.define(&format!("{{id: web, {IDLE}, {WITH_SECRET}}}")).await;
    world.end_worker(&worker, "TERM").await;

    world.sql("update towline.env set value = 'hunter3'").await;
    assert_has(&world.doctors_faults().await["secrets"], "not sealed with it yet");
    world.cli_with("seal --all", &[(KEY_FILE, "pool.key")], b"").await.ok();
    assert!(!world.doctors_faults().await.contains_key("secrets"));
}

#[tokio::test]
async fn an_empty_file_for_the_dashboards_token_is_refused() {
    let world = World::new().await;
    for content in ["", " \n"] {
        let file = world.write_file("token", content);
        let refusal = world.cli_with("worker", &[("TOWLINE_HTTP_TOKEN_FILE", &file)], b"").await.exits(2);
        assert_has(&refusal, "TOWLINE_HTTP_TOKEN_FILE");
    }
}

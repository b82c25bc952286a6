//! With a key, the database holds no secret in plain text.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::*;

async fn replace_worker(world: &World, old: Worker) -> Worker {
    world.end_worker(&old, "TERM").await;
    world.worker(&[]).await
}

fn pem(name: &str) -> String {
    std::fs::read_to_string(stack_file(name)).unwrap()
}

/// It has a secret in every place that can hold one, and `web` imports that of `db`.
fn with_secrets(world: &World, generation: u8) -> String {
    let services = world.file(&format!(
        "{{id: db, {IDLE}, env: [{{name: PW, value: hunter-db, secret: true}}, {{name: USER, value: app}},
                                 {{name: LOGIN, value: '${{USER}}:${{PW}}', secret: true, scope: outer}}]}},
         {{id: web, {WEB}, depends_on: [db], settle_seconds: 0,
           env: [{{name: OWN, value: hunter-{generation}, secret: true}}],
           config_files: [{{path: /etc/key, content: hunter-file, secret: true}},
                          {{path: /etc/conf, content: '${{LOGIN}}'}}],
           plugins: [{{id: p, image: localhost/pause:1, env: [{{name: P, value: hunter-plugin, secret: true}}]}}],
           http_rules: [{{domain: NAME.test, certificate: c}}]}}"
    ));
    let certificate = json!({"id": "c", "certificate": pem("tls/server.crt"), "private_key": pem("tls/server.key")});
    format!("{services}certificates: [{certificate}]\n")
}

async fn is_dump_clean(world: &World) -> bool {
    let dump = run("pg_dump", &[&world.env["DATABASE_URL"]]).await;
    let key = pem("tls/server.key");
    ["hunter-", &STANDARD.encode("hunter"), key.lines().nth(1).unwrap()].iter().all(|secret| !dump.contains(secret))
}

async fn secrets_in_pod(world: &World) -> String {
    world.exec("web", Some("plugin-p"), "echo $OWN $P $(cat /etc/key) $(cat /etc/conf)").await
}

fn login(world: &World) -> Value {
    json!({"tenant_id": world.name, "domain": "r.test", "username": "u", "password": "hunter-registry"})
}

#[tokio::test]
async fn sealing_all_and_rotating_the_key_leave_no_plain_text_and_replace_no_pod() {
    let mut world = World::new().await;
    let worker = world.worker(&[]).await;
    for generation in [1, 2] {
        world.deploy(&with_secrets(&world, generation)).await.ok();
    }
    let pods = world.pod_uids("web").await;
    world.end_worker(&worker, "TERM").await;
    let queued = world.enqueue("apply_registry_auth_secret", login(&world)).await;
    assert!(!is_dump_clean(&world).await);

    let (first, second) = (new_key(), new_key());
    world.use_keys(&[&first]);
    assert_eq!(world.cli("seal --all").await.ok(), "sealed 7 values and 3 releases\n");
    assert!(is_dump_clean(&world).await);
    let worker = world.worker(&[]).await;
    world.outcome(&queued).await.is("succeeded");
    let pulled =
        world.kubectl(&format!("get secret {}-registry -o jsonpath={{.data.towline\\.json}}", world.name)).await;
    assert_has(&String::from_utf8(STANDARD.decode(pulled).unwrap()).unwrap(), "hunter-registry");
    world.run("rolling_upgrade", "web").await.is("skipped");
    assert_has(&world.deploy(&with_secrets(&world, 2)).await.ok(), "nothing to change in 2 services");
    assert!(is_dump_clean(&world).await);

    world.use_keys(&[&second, &first]);
    let worker = replace_worker(&world, worker).await;
    assert_eq!(world.cli("seal --all").await.ok(), "sealed 6 values and 3 releases\n");
    assert_eq!(world.cli("seal --all").await.ok(), "sealed 0 values and 0 releases\n");
    world.use_keys(&[&second]);
    replace_worker(&world, worker).await;
    world.run("rolling_upgrade", "web").await.is("skipped");
    assert_eq!(world.pod_uids("web").await, pods);

    // A password that waits behind the rollback lies in the ledger meanwhile.
    let rollback = world.send_with("rollback", json!({"service_id": "web", "secrets": true})).await;
    let waiting = world.send_with("apply_registry_auth_secret", login(&world)).await;
    until("it is in line", async || world.task(&waiting).await).await;
    assert!(is_dump_clean(&world).await);
    assert_eq!(world.outcome(&rollback).await.is("succeeded").rolled_back_to, Some(1));
    assert_eq!(secrets_in_pod(&world).await, "hunter-1 hunter-plugin hunter-file app:hunter-db\n");
    assert!(is_dump_clean(&world).await && !world.logs().contains("hunter"));

    // The runtime's complaint quotes the command, and the mirror holds each pod's status.
    let broken = format!(
        "{{id: broken, {WEB}, command: ['app --password=${{PW}}'], env: [{{name: PW, value: hunter-3, secret: true}}]}}"
    );
    assert!(!world.deploy(&world.file(&broken)).await.exits(1).contains("hunter"));
    let mirrored = "select count(*) from towline.resources
                    where kind = 'Pod' and data::text like '%StartError%' and name like 'broken%'";
    until_equal(async || world.value(mirrored).await, 1).await;
    assert!(is_dump_clean(&world).await);

    let public_key = world.cli("seal --public-key").await.ok();
    world.use_keys(&[&public_key]);
    assert_has(&world.cli("seal --all").await.exits(2), "needs the private key");
    assert_eq!(world.cli_json("status web").await["pending"], json!([]));

    // Without a key, all but the secrets is compared.
    world.env.remove(KEY_FILE);
    assert_has(&world.cli("history web").await.ok(), "rollback");
    assert_eq!(world.cli_json("status web").await["pending"], json!([]));
    world.sql("update towline.services set image = 'b' where id = 'web'").await;
    assert_has(&world.cli("status").await.ok(), "SQL differs: image");
    assert_has(&world.cli("diff web").await.exits(1), "gives no private key");

    // A platform that knows nothing of sealing goes on writing plain text.
    world.sql("update towline.env set value = 'plain' where name = 'OWN'").await;
    assert_eq!(world.value("select secret and not sealed from towline.env where name = 'OWN'").await, true);
}

#[tokio::test]
async fn a_platform_seals_with_the_public_key_alone_and_for_one_tenant() {
    let mut world = World::new().await;
    world.use_keys(&[&new_key()]);
    world.worker(&[]).await;
    let public_key = world.cli("seal --public-key").await.ok().trim().to_owned();
    let python = std::path::Path::new(&stack_setting("TOWLINE_STACK_HOME")).join("python/bin/python3");
    let script = format!(
        "printf hunter-python | {} {} {public_key} {}",
        python.display(),
        repository_file("examples/publishers/seal.py").display(),
        world.name
    );
    let from_python = run("sh", &["-c", &script]).await;

    world.use_keys(&[&public_key]);
    assert_has(&world.cli("worker").await.exits(2), "must be a private one");
    let from_command = world.cli_with(&format!("seal --tenant {}", world.name), &[], b"hunter-command").await.ok();
    let env = json!([
        {"name": "A", "value": from_command, "sealed": true},
        {"name": "B", "value": "hunter-define", "secret": true},
    ]);
    let service = json!({"id": "web", "image": "localhost/web:1", "ports": [{"port": 8080}], "env": env});
    world.define_file(&json!({"tenant": {"id": world.name}, "services": [service]}).to_string()).await.ok();
    let insert = async |service: &str| {
        let row = "insert into towline.env (service_id, name, value, sealed) values ($1, 'C', $2, true)";
        sqlx::query(row).bind(service).bind(&from_python).execute(&world.db).await.unwrap();
    };
    insert("web").await;
    world.run("start", "web").await.is("succeeded");
    assert_eq!(world.exec("web", None, "echo $A $B $C").await, "hunter-command hunter-define hunter-python\n");
    assert!(is_dump_clean(&world).await);

    world.define_other_tenant().await;
    insert("other").await;
    world.run("start", "other").await.is("failed/invalid_definition").says("env[C]: it was not sealed for this tenant");
    assert_eq!(world.inventory("other").await, [""; 0]);
}

#[tokio::test]
async fn a_lost_key_fails_tasks_before_any_write_blocks_no_stop_and_is_mended_by_defining_anew() {
    let mut world = World::new().await;
    world.use_keys(&[&new_key()]);
    let worker = world.worker(&[]).await;
    world.deploy(&with_secrets(&world, 1)).await.ok();
    let pods = world.pod_uids("web").await;

    world.use_keys(&[&new_key()]);
    world.end_worker(&worker, "TERM").await;
    let worker = world.unready_worker(&[]).await;
    worker.until_lacking("seal --forget-key").await;
    let faults = async || world.doctors_faults().await;
    until_true("doctor names the key", async || faults().await["workers"].contains("the pool's key")).await;
    world.cli("seal --forget-key").await.ok();
    worker.until_ready().await;
    let unopened = until("the new key is the pool's", async || faults().await.remove("sealed")).await;
    assert_has(&unopened, "c, db, web");
    let cause = "sealed for a key that is not in TOWLINE_SECRET_KEY_FILE";
    assert_has(&world.cli("seal --all").await.exits(1), &format!("release 1 of web: it was {cause}"));
    world.sql("update towline.services set replicas = 2, memory = 64 where id = 'web'").await;
    world.run("restart", "db").await.is("failed/invalid_definition").says(cause);
    world.run("restart", "web").await.is("failed/invalid_certificate").says(cause);
    for kind in ["horizontal_scaling", "vertical_scaling", "converge"] {
        world.run(kind, "web").await.is("failed/secret_sealed").says(cause);
    }
    world.run("stop", "db").await.is("succeeded");
    assert_eq!(worker.metric(r#"towline_api_requests_total{verb="PATCH""#).await, 0.0);

    world.deploy(&with_secrets(&world, 1)).await.ok();
    assert_eq!(world.pod_uids("web").await, pods);
    assert!(!faults().await.contains_key("sealed"));
    world.cli("scale web 0 --wait").await.ok();
}

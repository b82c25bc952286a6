//! Bad messages and bad settings.

use lapin::BasicProperties;

use crate::support::*;

#[tokio::test]
async fn each_bad_message_goes_whole_to_the_dead_queue_and_spares_its_batch() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let task =
        |id: &str, kind: &str, body: Value| json!({"id": id, "type": kind, "body": body}).to_string().into_bytes();
    let bad = [
        (b"start web".to_vec(), "not JSON"),
        (Vec::new(), "not JSON"),
        (b"{\"type\": \"\xff\"}".to_vec(), "not UTF-8"),
        (format!("{}{}", "[".repeat(10_000), "]".repeat(10_000)).into_bytes(), "recursion limit"),
        (task("unknown", "strat", json!({"service_id": "web"})), "unknown type"),
        (task("mistyped", "horizontal_scaling", json!({"service_id": "web", "replicas": "3"})), "body.replicas"),
        (task("nul", "start", json!({"service_id": "web", "configs": {"a": "\0"}})), "NUL"),
        (task("nul\0", "start", json!({"service_id": "web"})), "NUL"),
        (task("large", "start", json!({"service_id": "web", "padding": "x".repeat(1 << 20)})), "1 MiB"),
        (task("first", "stop", json!({"service_id": "web"})), "other content"),
    ];
    let first = [b"\xef\xbb\xbf", &task("first", "start", json!({"service_id": "web"}))[..]].concat();
    let last = task("last", "start", json!({"service_id": "web"}));
    let messages = [first.clone()].into_iter().chain(bad.iter().map(|(bytes, _)| bytes.clone())).chain([first, last]);
    world
        .publish_all(&Vec::from_iter(
            messages.map(|bytes| (bytes, BasicProperties::default().with_expiration("600000".into()))),
        ))
        .await;
    world.worker(&[]).await;

    world.outcome("first").await.is("succeeded");
    world.outcome("last").await.is("skipped");
    for (bytes, reason) in &bad {
        let letter = world.take("dead").await;
        assert!(letter.data == *bytes && letter.properties.expiration().is_none());
        assert_has(&header(&letter, "x-towline-reason"), reason);
    }
    let rejected = world
        .column("select id from towline.tasks where state = 'rejected' and code = 'bad_message' order by seq")
        .await;
    assert_eq!(rejected, ["unknown", "mistyped", "nul", "large"]);
    assert_eq!(world.value("select count(*) from towline.tasks").await, 6);
}

#[tokio::test]
async fn a_task_for_another_tenant_or_no_service_says_so() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.run_with("start", json!({"service_id": "web", "tenant_id": "other"})).await.is("rejected/wrong_tenant");
    world.run("start", "nobody").await.is("failed/service_not_found").says("nobody");
    assert!(world.inventory("").await.is_empty());
}

#[tokio::test]
async fn dead_letters_can_be_listed_replayed_and_purged() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    let registry = json!({"tenant_id": "t", "domain": 1, "password": "hunter2"});
    world.send_all([("apply_registry_auth_secret", registry)]).await;
    for kind in ["stop", "start"] {
        world
            .publish(
                json!({"type": kind, "body": {"service_id": "web"}}),
                BasicProperties::default().with_message_id("taken".into()),
            )
            .await;
    }
    until_equal(async || world.value("select count(*) from towline.dead_letters").await, 2).await;
    let listed = world.cli("dead list").await.ok();
    assert!(
        listed.contains("body.domain") && listed.contains("other content") && !listed.contains("hunter2"),
        "{listed}"
    );

    until_equal(async || world.queue("dead").await, Some((2, 0))).await;
    assert_has(&world.cli("dead replay --id taken").await.ok(), "replayed 1 letter");
    until_equal(async || world.value("select state from towline.tasks where retry_of = 'taken'").await, "succeeded")
        .await;
    until_equal(async || world.queue("dead").await, Some((1, 0))).await;
    assert_has(&world.cli("dead purge").await.ok(), "purged 1 letter");
    assert_eq!(world.value("select count(*) from towline.dead_letters").await, 0);
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_its_password_is_not() {
    let world = World::new().await;
    let cases = [
        ("DATABASE_URL", "postgres://nobody:hunter2@127.0.0.1/postgres", 1, "password authentication failed"),
        ("DATABASE_URL", "postgres://u:hunter2@127.0.0.1:1/postgres", 1, "refused"),
        ("DATABASE_URL", "mysql://u:hunter2@127.0.0.1/db", 2, "postgres://"),
        ("DATABASE_URL", "postgres://u:12/hunter2@127.0.0.1/db", 2, "percent-encoded"),
        ("DATABASE_URL", "", 2, "not set"),
        ("AMQP_URL", "amqp://guest:hunter2@127.0.0.1/%2f", 1, "ACCESS_REFUSED"),
        ("AMQP_URL", "amqp://guest:hunter2@127.0.0.1:1/%2f", 1, "refused"),
        ("AMQP_URL", "guest:hunter2@127.0.0.1", 2, "amqp://"),
    ];
    for (setting, value, code, cause) in cases {
        let printed = world.cli_with("migrate", &[(setting, value)], b"").await.exits(code);
        assert!(printed.contains(setting) && printed.contains(cause) && !printed.contains("hunter2"), "{printed}");
        assert!(!world.cli_with("worker --help", &[(setting, value)], b"").await.ok().contains("hunter2"));
    }
    for (setting, value, _, cause) in [cases[0], cases[5]] {
        let worker = world.unready_worker(&[(setting, value), ("TOWLINE_LOG", "trace")]).await;
        worker.until_lacking(cause).await;
        assert_has(&worker.readiness().await.1, setting);
        assert_eq!(get(&format!("{}/livez", worker.url), None).await.0, 200);
        assert!(!worker.log().contains("hunter2"));
    }
    assert_has(&world.cli_with("worker", &[("KUBECONFIG", "/nowhere")], b"").await.exits(1), "KUBECONFIG");
    assert_has(&world.cli_with("worker", &[("TOWLINE_POOL", "other")], b"").await.exits(1), "belongs to pool");
}

#[tokio::test]
async fn tls_takes_a_private_ca_and_refuses_a_wrong_certificate() {
    let world = World::new().await;
    let password = world.folder.join("password");
    std::fs::write(&password, "guest\n").unwrap();
    world.sql("create role NAME superuser login password 'guest'").await;
    let [password, right, wrong] =
        [password, stack_file("tls/ca.crt"), stack_file("tls/other-ca.crt")].map(|path| path.display().to_string());
    let database = |ca: &str| format!("postgres://{0}@localhost/{0}?sslmode=verify-full&sslrootcert={ca}", world.name);
    let (trusting, distrusting) = (database(&right), database(&wrong));
    let env = [
        ("DATABASE_URL", &*trusting),
        ("TOWLINE_DATABASE_PASSWORD_FILE", &password),
        ("AMQP_URL", "amqps://guest@localhost:5671"),
        ("TOWLINE_AMQP_PASSWORD_FILE", &password),
        ("TOWLINE_AMQP_CA_FILE", &right),
    ];
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.worker(&env).await;
    world.cli_with("start web --wait", &env, b"").await.ok();
    for wrong in [
        ("DATABASE_URL", &*distrusting),
        ("TOWLINE_AMQP_CA_FILE", &wrong),
        ("AMQP_URL", "amqps://guest@127.0.0.2:5671"),
    ] {
        assert_has(
            &world.cli_with("migrate", &[&env[..], &[wrong]].concat(), b"").await.exits(1),
            "invalid peer certificate",
        );
    }
}

#[tokio::test]
async fn a_property_that_is_not_utf8_does_not_block_the_queue() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    let task = json!({"id": "binary", "type": "start", "body": {"service_id": "web"}}).to_string();
    // lapin can't send one.
    let script = "import pika, sys; channel = pika.BlockingConnection().channel(); channel.confirm_delivery(); \
                  channel.basic_publish('', sys.argv[1], sys.argv[2], \
                  pika.BasicProperties(correlation_id=b'\\xff\\xfe'))";
    run("/usr/bin/python3", &["-c", script, &format!("{}.tasks", world.name), &task]).await;
    world.run("start", "web").await.is("succeeded");
    world.outcome("binary").await.is("rejected/bad_message").says("not UTF-8");
    assert_eq!(world.take("dead").await.data, task.as_bytes());
}

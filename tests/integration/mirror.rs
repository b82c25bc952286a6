//! Storage stays a true copy of the cluster, and of ZooKeeper.

use std::collections::BTreeMap;

use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Permission};

use crate::support::{storage::Storage, tcp_proxy::*, *};

const KINDS: &str = "deployments,statefulsets,pods,services,ingresses,horizontalpodautoscalers,persistentvolumeclaims";

/// What `kubectl get` shows, by `kind/namespace/name`.
async fn in_cluster(world: &World) -> BTreeMap<String, Value> {
    let listed: Value =
        serde_json::from_str(&world.kubectl(&format!("get {KINDS} -l towline/pool={} -o json", world.name)).await)
            .unwrap();
    listed["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (format!("{}/{}/{}", text(&it["kind"]), world.name, name(it)), it.clone()))
        .collect()
}

async fn in_sql(world: &World) -> BTreeMap<String, Value> {
    let by_key = "select coalesce(jsonb_object_agg(concat_ws('/', kind, namespace, name), data), '{}')
                  from towline.resources";
    serde_json::from_value(world.value(by_key).await).unwrap()
}

async fn until_mirrored(world: &World, storage: &Storage) {
    until_true("both sinks equal the cluster", async || {
        let cluster = in_cluster(world).await;
        !cluster.is_empty() && in_sql(world).await == cluster && storage.data("k8s") == cluster
    })
    .await;
    assert_eq!(storage.with(|it| it.batch_deletes), 0);
}

fn idle(ids: &str) -> String {
    Vec::from_iter(ids.chars().map(|id| format!("{{id: {id}, {IDLE}, ports: [{{port: 1}}]}}"))).join(",")
}

#[tokio::test]
async fn the_mirror_follows_churn_a_killed_leader_and_deletions_in_between() {
    let (world, storage) = (World::new().await, Storage::new().await);
    let parts = "volumes: [{name: v, path: /v}], http_rules: [{domain: NAME.test}],
                 cpu: 100, autoscale: {max: 2, cpu_percent: 50}";
    world.define(&format!("{{id: web, {WEB}, settle_seconds: 0, {parts}}}, {}", idle("abcd"))).await;
    // Nothing listens at the first server.
    let servers = format!("http://127.0.0.1:1,{}", storage.url());
    let env = [("TOWLINE_STORAGE_URL", &*servers)];
    let first = world.worker(&env).await;
    assert_eq!(world.leader("mirror").await, first.id);
    let second = world.worker(&env).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    for (kind, service) in [("restart", "web"), ("stop", "a"), ("service_gc", "b")] {
        world.run(kind, service).await.is("succeeded");
    }
    until_mirrored(&world, &storage).await;
    let statuses = async || {
        world
            .column("select concat_ws(' ', service_id, status, ready_replicas) from towline.service_status order by 1")
            .await
    };
    until_equal(statuses, ["a closed 0", "b undeploy 0", "c running 0", "d running 0", "web running 1"]).await;
    assert_eq!(
        (
            first.metric(r#"towline_leader{role="mirror"}"#).await,
            second.metric(r#"towline_leader{role="mirror"}"#).await
        ),
        (1.0, 0.0)
    );

    let written = "select jsonb_object_agg(name, updated_at) from towline.resources where kind = 'Service'";
    let (before, term) =
        (world.value(written).await, world.value("select term from towline.leaders where role = 'mirror'").await);
    first.signal("KILL").await;
    world.kubectl("delete deployment c").await;
    until_mirrored(&world, &storage).await;
    assert_eq!(world.value(written).await, before);
    assert_eq!(second.metric(r#"towline_mirror_events_total{sink="bcs-storage",kind="Service""#).await, 0.0);
    let late = format!("select towline.write_resources({term}, 'NAME', '{{Pod}}', '{{a}}', '{{a}}', '{{1}}', '{{1}}')");
    assert_has(&world.try_sql(&late).await.unwrap_err(), "no longer leads");

    world.end_worker(&second, "TERM").await;
    world.kubectl("delete deployment,service d").await;
    until_true("status says that the mirror is stale", async || world.cli("status").await.stderr.contains("stale"))
        .await;
    world.worker(&env).await;
    until_mirrored(&world, &storage).await;
    until_equal(async || world.status("d").await, "abnormal").await;
}

#[tokio::test]
async fn a_sink_that_fails_stalls_nothing_else_and_catches_up() {
    let (world, storage) = (World::new().await, Storage::new().await);
    world.define(&idle("abc")).await;
    let line = TcpProxy::to(storage.port).await;
    let worker = world.worker(&[("TOWLINE_STORAGE_URL", &format!("http://127.0.0.1:{}", line.port))]).await;
    world.run("start", "a").await.is("succeeded");
    until_mirrored(&world, &storage).await;

    storage.with(|it| it.failing = true);
    world.run("start", "b").await.is("succeeded");
    until_true("a write has failed", async || storage.with(|it| it.failures > 0)).await;
    line.set(Line::Silent);
    world.run("service_gc", "a").await.is("succeeded");
    until_true("SQL is current", async || in_sql(&world).await == in_cluster(&world).await).await;
    storage.with(|it| it.failing = false);
    line.set(Line::Up);
    until_mirrored(&world, &storage).await;

    world.sql("alter table towline.resources add constraint outage check (false) not valid").await;
    world.run("start", "c").await.is("succeeded");
    worker.until_logged("mirror (postgres) is unavailable").await;
    until_true("storage is current", async || storage.data("k8s") == in_cluster(&world).await).await;
    world.sql("alter table towline.resources drop constraint outage").await;
    until_mirrored(&world, &storage).await;
}

#[tokio::test]
async fn the_sweep_takes_orphans_and_nothing_during_a_source_outage_or_clock_skew() {
    let (world, storage) = (World::new().await, Storage::new().await);
    storage.with(|it| it.skew = jiff::SignedDuration::from_hours(-5));
    world.define(&idle("a")).await;
    let (lines, url) = (Lines::new(&world).await, storage.url());
    let settings =
        [("TOWLINE_STORAGE_URL", &*url), ("TOWLINE_MIRROR_HEARTBEAT", "1"), ("TOWLINE_MIRROR_SWEEP_AGE", "2")];
    let worker = world.worker(&[&lines.env()[..], &settings].concat()).await;
    world.run("start", "a").await.is("succeeded");
    until_mirrored(&world, &storage).await;
    let puts = storage.with(|it| it.puts);
    until_true("unchanged objects are reported again", async || storage.with(|it| it.puts >= puts + 4)).await;

    lines.cluster.set(Line::Down);
    worker.until_lacking("cluster").await;
    world
        .sql(
            "insert into towline.resources
             values ('NAME', 'Pod', 'x', 'orphan', '{}'), ('NAME', 'Unfollowed', '', 'orphan', '{}')",
        )
        .await;
    storage.with(|it| {
        it.records
            .insert(["k8s", "Pod", "x", "orphan"].map(str::to_owned), (json!({}), jiff::Timestamp::now() + it.skew))
    });
    until_equal(
        async || world.value("select count(*) from towline.resources where updated_at < now() - interval '7 s'").await,
        4,
    )
    .await;
    assert_eq!(storage.data("k8s").len(), 3);
    lines.cluster.set(Line::Up);
    until_mirrored(&world, &storage).await;
}

#[tokio::test]
async fn a_status_change_is_published_when_no_task_caused_it() {
    let script = "trap exit TERM; httpd -p 8080; until [ -e /v/crash ]; do sleep 0.2; done; exit 1";
    let world = World::with(&format!(
        r#"{{id: web, {WEB}, command: [sh, -c, "{script}"], volumes: [{{name: v, path: /v, type: memory}}]}}"#
    ))
    .await;
    world.listen(Some("status.*.web")).await;
    world.run("start", "web").await.is("succeeded");
    world.event("status.running.web").await;
    world.exec("web", None, "(sleep 1; touch /v/crash) >/dev/null 2>&1 &").await;
    let event = body(&world.event("status.abnormal.web").await);
    assert_eq!((&event["replicas"], &event["ready_replicas"]), (&json!(1), &json!(0)));
    for (kind, status) in [("stop", "closed"), ("service_gc", "undeploy")] {
        world.run(kind, "web").await.is("succeeded");
        world.event(&format!("status.{status}.web")).await;
    }
}

#[tokio::test]
async fn further_kinds_are_mirrored_without_config_data() {
    let (world, storage) = (World::new().await, Storage::new().await);
    let parts = "env: [{name: A, value: hunter2, secret: true}], config_files: [{path: /a, content: hunter2}]";
    world.define(&format!("{{id: a, {IDLE}, {parts}}}")).await;
    world
        .worker(&[
            ("TOWLINE_MIRROR_KINDS", "Node,Secret,ConfigMap,storage.k8s.io/v1/StorageClass"),
            ("TOWLINE_STORAGE_URL", &storage.url()),
        ])
        .await;
    world.run("start", "a").await.is("succeeded");
    until_equal(
        async || world.column("select kind from towline.resources order by 1").await,
        ["ConfigMap", "Deployment", "Node", "Node", "Secret", "Service", "StorageClass"],
    )
    .await;
    let all = json!(in_sql(&world).await).to_string();
    assert!(["hunter2", "aHVudGVyMg", "managedFields"].iter().all(|part| !all.contains(part)), "{all}");
    assert_has(&world.cli("worker --mirror-kinds serving.knative.dev/v1/Service").await.exits(2), "same name");
    until_true("a cluster-wide object is stored", async || storage.data("k8s").contains_key("Node//node1")).await;
}

#[tokio::test]
async fn storage_is_reached_over_verified_tls_with_a_client_certificate() {
    let (world, storage) = (World::new().await, Storage::new().await);
    let file = |name: &str| stack_file(&format!("tls/{name}")).display().to_string();
    let port = free_port();
    let front = format!(
        "OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,cert={},key={},cafile={}",
        file("server.crt"),
        file("server.key"),
        file("ca.crt")
    );
    let mut socat = tokio::process::Command::new("socat");
    let _socat = socat
        .args([front, format!("TCP:127.0.0.1:{}", storage.port)])
        .stderr(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until_true("the TLS front listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    world.define(&idle("a")).await;
    let (url, ca, other_ca, certificate, key) = (
        format!("https://localhost:{port}"),
        file("ca.crt"),
        file("other-ca.crt"),
        file("client.crt"),
        file("client.key"),
    );
    let env = [
        ("TOWLINE_STORAGE_URL", &*url),
        ("TOWLINE_STORAGE_CA_FILE", &ca),
        ("TOWLINE_STORAGE_CERT_FILE", &certificate),
        ("TOWLINE_STORAGE_KEY_FILE", &key),
    ];
    let without_certificate = world.worker(&env[..2]).await;
    without_certificate.until_logged("no server of").await;
    world.end_worker(&without_certificate, "TERM").await;

    let rotated = world.write_file("ca.crt", &std::fs::read_to_string(other_ca).unwrap());
    let worker = world.worker(&[&env[..], &[("TOWLINE_STORAGE_CA_FILE", &rotated)]].concat()).await;
    worker.until_logged("invalid peer certificate").await;
    std::fs::copy(&ca, &rotated).unwrap();
    world.run("start", "a").await.is("succeeded");
    until_mirrored(&world, &storage).await;
}

#[tokio::test]
async fn zookeeper_documents_are_kept_whole_and_unknown_is_not_deleted() {
    let (world, storage) = (World::new().await, Storage::new().await);
    let (zookeeper, top) = (Client::connect("127.0.0.1:2181").await.unwrap(), format!("/{}/deployment", world.name));
    let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let document = |version: u32| json!({"metadata": {}, "unknown.field": {"maxUnavilable": version}});
    let names = ["a.b/c", "a/b.c", "a/odd name?#%", "locked/x"];
    for name in names {
        zookeeper.mkdir(&format!("{top}/{}", name.split('/').next().unwrap()), &open).await.unwrap();
        zookeeper.create(&format!("{top}/{name}"), document(1).to_string().as_bytes(), &open).await.unwrap();
    }
    let (line, url) = (TcpProxy::to(2181).await, storage.url());
    let tree = format!("127.0.0.1:{}/{}", line.port, world.name);
    let env = [
        ("TOWLINE_ZOOKEEPER", &*tree),
        ("TOWLINE_ZOOKEEPER_INTERVAL", "1"),
        ("TOWLINE_MIRROR_SWEEP_AGE", "1"),
        ("TOWLINE_STORAGE_URL", &url),
    ];
    let until_versions = async |versions: &[u32]| {
        let expected = BTreeMap::from_iter(
            names.iter().zip(versions).map(|(name, &version)| (format!("deployment/{name}"), document(version))),
        );
        until_equal(async || (in_sql(&world).await, storage.data("mesos")), (expected.clone(), expected)).await;
    };
    let set = async |name: &str, data: String| {
        zookeeper.set_data(&format!("{top}/{name}"), data.as_bytes(), None).await.unwrap()
    };
    let first = world.worker(&env).await;
    until_versions(&[1, 1, 1, 1]).await;

    set(names[1], r#"{"tiny": 1e-20000}"#.into()).await;
    until_true("a number beyond PostgreSQL is stored", async || {
        in_sql(&world).await["deployment/a/b.c"]["tiny"].is_number()
    })
    .await;
    set(names[1], document(1).to_string()).await;
    until_versions(&[1, 1, 1, 1]).await;
    set(names[1], "{broken".into()).await;
    zookeeper.set_acl(&format!("{top}/locked"), &[Acl::new(Permission::ADMIN, AuthId::anyone())], None).await.unwrap();
    first.until_logged("kept as they were").await;
    world.end_worker(&first, "TERM").await;
    let second = world.worker(&env).await;
    set(names[0], document(2).to_string()).await;
    until_versions(&[2, 1, 1, 1]).await;

    line.set(Line::Down);
    until_equal(
        async || world.value("select max(updated_at) < now() - interval '6 s' from towline.resources").await,
        true,
    )
    .await;
    until_versions(&[2, 1, 1, 1]).await;
    zookeeper.set_acl(&format!("{top}/locked"), &Acls::anyone_all(), None).await.unwrap();
    for path in names.into_iter().chain(["a.b", "a", "locked"]) {
        zookeeper.delete(&format!("{top}/{path}"), None).await.unwrap();
    }
    line.set(Line::Up);
    until_versions(&[]).await;
    second.until_ready().await;
}

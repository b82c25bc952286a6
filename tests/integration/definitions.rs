//! `define`, and the tables that platforms write directly.

use crate::support::*;

#[tokio::test]
async fn a_mistake_names_its_line_and_field_and_writes_nothing() {
    let world = World::new().await;
    let good = "tenant: {id: a}\nservices:\n  - {id: good, image: a}\n  - id: bad\n    image: a\n";
    let mistakes = [
        ("    replica: 2\n", "line 6: services[1].replica: unknown key; did you mean `replicas`?"),
        ("    depends_on: [ghost]\n", "line 6: services[1].depends_on[0]: it names a service that is neither"),
        ("    name: good\n", "line 6: services[1].name: another service"),
        (
            "    ports: [{port: 1}]\n    http_rules: [{domain: a.test, certificate: ghost}]\n",
            "line 7: services[1].http_rules[0].certificate: it names a certificate",
        ),
    ];
    for (line, message) in mistakes {
        assert_has(&world.define_file(&format!("{good}{line}")).await.exits(1), message);
        assert_eq!(world.value("select count(*) from towline.tenants").await, 0);
    }
}

#[tokio::test]
async fn the_tables_refuse_nonsense() {
    let world = World::new().await;
    world
        .sql(
            "insert into towline.tenants (id) values ('a'), ('B_2');
             insert into towline.services (id, tenant_id, image) values ('web', 'a', 'i'), ('other', 'B_2', 'i');
             insert into towline.ports (service_id, port) values ('web', 80), ('other', 80);
             insert into towline.certificates values ('cert', 'a', '', '');
             insert into towline.http_rules (service_id, domain, port)
             values ('web', 'shop.test', 80), ('web', '*.wild.test', 80)",
        )
        .await;
    assert!(text(&world.value("select namespace from towline.tenants where id = 'B_2'").await).starts_with("b-2-"));
    let route = |domain: &str| {
        format!(
            "insert into towline.http_rules (service_id, domain, path, port) values ('other', '{domain}', '/x', 80)"
        )
    };
    let nonsense = [
        ("insert into towline.tenants values ('-a', 'x')", "id_is_1_to_63"),
        ("insert into towline.tenants values ('c', 'a')", "tenants_namespace_key"),
        ("insert into towline.tenants values ('c', 'kube-system')", "not_a_system_one"),
        ("update towline.services set tenant_id = 'a' where id = 'other'", "never changes tenant"),
        ("update towline.services set image = null", "only_workloads_have_an_image"),
        ("update towline.services set replicas = -1", "replicas"),
        ("update towline.services set args = '{a,null}'", "without_nulls"),
        ("insert into towline.dependencies values ('web', 'other')", "another tenant"),
        ("insert into towline.dependencies values ('web', 'web')", "itself"),
        ("insert into towline.ports (service_id, port) values ('web', 70000)", "port_is_1_to_65535"),
        ("insert into towline.env values ('web', 'A=B')", "identifier"),
        ("insert into towline.volumes values ('web', 'v', '/a/../b')", "absolute_and_plain"),
        ("insert into towline.probes values ('web', 'readiness', '/', true)", "one_of_http_tcp_command"),
        ("insert into towline.autoscaling values ('web', 3, 2, 50)", "min_is_at_most_max"),
        ("insert into towline.tcp_rules values ('web', 81)", "names_a_port"),
        (r#"update towline.http_rules set annotations = '{"a": 1}'"#, "object_of_strings"),
        ("update towline.http_rules set path = '/a/../b'", "path_check"),
        (
            "insert into towline.http_rules (service_id, domain, port) values ('web', 'SHOP.test.', 80)",
            "route_is_unique",
        ),
        ("insert into towline.endpoints values ('web', '192.0.2.1:80')", "address_check"),
        ("insert into towline.tolerations values ('web', 'a b')", "label_key"),
        (&route("a_b.test"), "domain_check"),
        (&route("Shop.Test."), "belongs to another tenant"),
        (&route("x.wild.test"), "belongs to another tenant"),
        (&route("*.test"), "belongs to another tenant"),
        (
            "insert into towline.http_rules (service_id, domain, port, certificate_id)
             values ('other', 'b.example', 80, 'cert')",
            "another tenant",
        ),
    ];
    for (statement, reason) in nonsense {
        assert_has(&world.try_sql(statement).await.expect_err(statement), reason);
    }
    let outside = "select count(*) from pg_class where relnamespace = 'public'::regnamespace";
    assert_eq!(world.value(outside).await, 0);
}

#[tokio::test]
async fn a_row_that_only_towline_can_fault_fails_the_task_and_not_the_stop() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.run("start", "web").await.is("succeeded");
    world
        .sql(
            "insert into towline.volumes values ('web', 'v', '/a');
             insert into towline.config_files values ('web', '/a', '')",
        )
        .await;
    world.run("rolling_upgrade", "web").await.is("failed/invalid_definition").says("something else is mounted at /a");
    world.run("stop", "web").await.is("succeeded");
}

/// A service made of awkward but plausible values, and now and then a wrong one.
fn any_service(id: usize, random: &mut fastrand::Rng) -> Value {
    let mut pick = |choices: Value| choices[random.usize(..choices.as_array().unwrap().len())].clone();
    let long = "x".repeat(55);
    let (words, paths) = (
        json!(["", "a b", "$(X) $$ ${A}", "商店\n\t'\"", "${S:x}", "0"]),
        json!(["/a", "/a/b", "/b c/é", "/c/", "/d/..e", "/f.conf", "/g/h"]),
    );
    let ports = json!([1, 53, 8080, 65535]);
    let (port, kind) = (pick(ports), pick(json!(["stateless", "stateless", "stateful", "stateful", "third_party"])));
    let udp_port = pick(json!([port, port, 53, 65535]));
    let mut service = json!({
        "id": format!("{}{id}", text(&pick(json!(["s", "9", "A_", long])))),
        "name": pick(json!([null, null, format!("Имя {id}"), format!("{long}{id}"), format!("{long}{long}{id}")])),
        "kind": kind,
        "ports": [
            {"port": port, "protocol": pick(json!(["tcp", "http", "grpc"])), "inner": pick(json!([true, false])),
             "outer": true, "service_port": pick(json!([null, null, null, 80]))},
            {"port": udp_port, "protocol": "udp", "outer": pick(json!([true, false])), "alias": "U"},
        ],
        "env": [
            {"name": pick(json!(["A", "a.b-c", "_", "1"])), "value": pick(words.clone()),
             "expand": pick(json!([null, true, false]))},
            {"name": pick(json!(["A:B", " ", "$(S)", "..", "9"])), "value": "${F}/${S}",
             "secret": pick(json!([true, false]))},
            {"name": "F", "from_secret": {"name": "lent", "key": "k.e-y"}},
            {"name": "S", "value": pick(words.clone()), "secret": true},
        ],
        "http_rules": [{
            "domain": format!("{}d{id}.test", text(&pick(json!(["", "*.", "Bücher.", "a.b."])))),
            "path": pick(json!(["/", "/a.b/~c", "/a/", "/%20"])),
        }],
        "tcp_rules": pick(json!([[], [{"port": port}], [{"port": port, "type": "load_balancer"}],
                                 [{"port": port}, {"port": udp_port, "protocol": "udp"}]])),
        "probes": {"readiness": pick(json!([
            null,
            {"tcp": true},
            {"http": "/a?b=c", "success_threshold": 2, "timeout": 9},
            {"http": "/", "https": true, "headers": {"Host": "a", "X-1": ""}},
            {"grpc": true},
        ]))},
    });
    let more = match kind == "third_party" {
        true => json!({
            "endpoints": pick(json!([
                [{"address": "192.0.2.1"}, {"address": "2001:DB8::1", "port": 2}],
                [{"address": "Db.Example.", "port": 53}],
            ])),
        }),
        false => json!({
            "image": pick(json!(["a", "r.test:1/a/b@sha256:00", "Not/Valid"])),
            "args": [pick(words.clone())],
            "replicas": pick(json!([0, 1, 10000])),
            "cpu": pick(json!([null, 1, "1.5", 1_000_000])),
            "memory": pick(json!([null, 1, "1Ti"])),
            "strategy": pick(json!(["rolling", "recreate"])),
            "grace_seconds": pick(json!([0, 86400])),
            "min_ready_seconds": pick(json!([null, 0, 86400])),
            "run_as_user": pick(json!([null, null, 0, 1, 2_147_483_647])),
            "cpu_request": pick(json!([null, 1])),
            "memory_request": pick(json!([null, 1])),
            "resources": pick(json!([null, {"ephemeral-storage": "1.5G"}, {"a.test/B_c": 1, "b.test/c": "2K"}])),
            "pull_policy": pick(json!([null, "always", "if_not_present"])),
            "version": pick(words.clone()),
            "labels": pick(json!([null, {"a.test/B": "", "towline/pool": "x", "pod-template-hash": "x"}])),
            "annotations": {"a.test/B": pick(words.clone())},
            "service_account": pick(json!([null, "default", "lent"])),
            "read_only_root": pick(json!([true, false])),
            "spread": pick(json!([null, "prefer", "require", "off"])),
            "node_selector": pick(json!([{}, {"a.test/B_c": ""}])),
            "tolerations": pick(json!([[], [{"key": "a"}, {"key": "a", "value": "", "effect": "NoExecute"}]])),
            "config_files": [
                {"path": pick(paths.clone()), "content": pick(words.clone()), "executable": pick(json!([true, false]))},
                {"path": "/bytes", "content": pick(json!(["", "AP8=\n"])), "base64": true,
                 "secret": pick(json!([true, false])), "mode": pick(json!([null, "000", "0777"])),
                 "expand": pick(json!([null, false]))},
            ],
            "volumes": [
                {"name": pick(json!(["v", "V_9", long])), "path": pick(paths),
                 "type": pick(json!(["persistent", "shared", "memory", "scratch"])),
                 "size": pick(json!([null, "1.5G", "1Ki"]))},
                {"name": "lent", "path": "/lent", "claim": "lent"},
            ],
            "autoscale": pick(json!([null, {"max": 1, "memory_percent": 10000}])),
            "plugins": pick(json!([
                [],
                [{"id": long, "image": "a", "kind": "init", "config": [1, null]},
                 {"id": "P_1", "image": "a", "env": [{"name": "S", "value": "${S}!"}]}],
            ])),
        }),
    };
    service.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    service
}

/// Has the API server admit a pod of the workload that `diff` shows. A workload itself gets only a warning.
async fn admit_pod(world: &World, changes: &Value) {
    let mut specs = changes.as_array().unwrap().iter().map(|change| &change["after"]["spec"]);
    let Some(spec) = specs.find(|spec| spec["template"].is_object()) else { return };
    let mut pod = spec["template"].clone();
    pod["metadata"]["name"] = "probe".into();
    for claim in spec["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let volume = json!({"name": name(claim), "persistentVolumeClaim": {"claimName": name(claim)}});
        pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
    }
    let (status, answer) = api(reqwest::Method::POST, &format!("{}?dryRun=All", world.path("pods")), Some(pod)).await;
    assert_eq!(status, 201, "{answer}");
}

async fn passes_dry_runs(level: &str, seed_offset: u64) {
    let mut world = World::new().await;
    world.env.extend(["TOWLINE_POD_METADATA", "TOWLINE_TOLERATIONS"].map(|setting| (setting.into(), "*".into())));
    world.create_namespace(json!({"pod-security.kubernetes.io/enforce": level})).await;
    world.kubectl("create serviceaccount lent").await;
    world.kubectl("create secret generic lent --from-literal k.e-y=a").await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    world.create("persistentvolumeclaims", json!({"metadata": {"name": "lent"}, "spec": claim})).await;
    until_true("the account is there", async || world.kubectl("get serviceaccounts").await.contains("default")).await;
    // Every secret is sealed on its way.
    let key = age::secrecy::ExposeSecret::expose_secret(&age::pq::Identity::generate().to_string()).to_owned();
    world.env.insert("TOWLINE_SECRET_KEY_FILE".into(), world.write_file("keys", &key));

    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap()) + seed_offset;
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(seed), 0);
    for id in 0..40 {
        let service = any_service(id, &mut random);
        let file = json!({"tenant": {"id": world.name, "pod_security": level}, "services": [service]});
        let defined = world.define_file(&file.to_string()).await;
        if defined.code != 0 {
            assert_has(&defined.exits(1), "line 1: services[0].");
            continue;
        }
        let diff = world.cli(&format!("diff {} --json", text(&service["id"]))).await;
        assert!(
            diff.code == 0 && diff.stdout.contains("Service") && !diff.stdout.contains("not checked"),
            "{service}\n{diff:?}"
        );
        admit_pod(&world, &serde_json::from_str::<Value>(&diff.stdout).unwrap()["changes"]).await;
        accepted += 1;
    }
    assert!(accepted >= 15, "only {accepted} were accepted");
    assert!(world.inventory("").await.is_empty());
}

#[tokio::test]
async fn whatever_define_accepts_passes_a_server_side_dry_run() {
    passes_dry_runs("baseline", 0).await;
}

#[tokio::test]
async fn and_so_it_does_under_restricted() {
    passes_dry_runs("restricted", 1000).await;
}

#[tokio::test]
async fn every_service_of_the_example_starts() {
    let world = World::new().await;
    world.worker(&[]).await;
    // Only the tenant changes, so that the test runs beside others.
    let shop = std::fs::read_to_string(repository_file("examples/shop.yaml")).unwrap().replace("acme", &world.name);
    assert_has(&world.cli_with("deploy -f -", &[], shop.as_bytes()).await.ok(), "4 of 4 services done");
    until_page(INGRESS, Some("shop.test"), "v1").await;
    until_page(&format!("http://{NODE_IP}:30080"), None, "v1").await;
    assert_eq!(
        world.exec("web", None, "cat /etc/shop.conf; timeout 9 wget -qO- $DB_HOST:$DB_PORT").await,
        "db=db:8080 mode=production\nv1\n"
    );
    assert_has(&world.cli_with("deploy -f -", &[], shop.as_bytes()).await.ok(), "nothing to change in 4 services");
}

#[tokio::test]
async fn reading_a_service_reads_none_of_its_neighbours() {
    let world = World::new().await;
    let service = |at| format!("{{id: s{at}, {WEB}, depends_on: [db], http_rules: [{{domain: s{at}.NAME.test}}]}}");
    world.define(&format!("{{id: db, {WEB}}}, {}", Vec::from_iter((0..200).map(service)).join(","))).await;
    world
        .sql(
            "create function rows_read() returns numeric language sql
               return (select sum(seq_tup_read + idx_tup_fetch) from pg_stat_xact_user_tables);
             create function cost(service text) returns numeric language plpgsql
               -- As in a worker's sessions.
               set enable_seqscan = off set jit = off as $$
               declare before numeric := rows_read();
               begin
                 perform towline.read_services(array[service], '{pod,plugin_configs,network,exports}', true, 1000000);
                 return rows_read() - before;
               end $$",
        )
        .await;
    for statistics in ["select", "analyze"] {
        world.sql(statistics).await;
        // PostgreSQL changes to a generic plan at the sixth call.
        let rows = world.value("select max(cost('s' || n)) from generate_series(1, 10) n").await;
        assert!((1..40).contains(&rows.as_i64().unwrap()), "{rows} rows after {statistics}");
    }
}

//! What a definition can say of its pods, seen from inside them.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::*;

/// It needs to write nothing.
const SERVE: &str = "image: localhost/web:1, command: [sh, -c, 'trap exit TERM; httpd -f -p 8080 -h /srv & wait']";

async fn lend_secret(world: &World, token: &str) {
    world.create("secrets", json!({"metadata": {"name": "vault"}, "stringData": {"token": token}})).await;
}

#[tokio::test]
async fn every_field_is_at_work_in_a_pod_that_passes_restricted_with_no_further_setting() {
    let mut world = World::new().await;
    world.create_namespace(json!({"pod-security.kubernetes.io/enforce": "restricted"})).await;
    world.kubectl("create serviceaccount reader").await;
    lend_secret(&world, "t0ken $(X)").await;
    let patch = world.write_file("patch.yaml", "spec: {containers: [{name: main, env: [{name: HOUSE, value: rule}]}]}");
    world.env.extend([
        ("TOWLINE_POD_METADATA".into(), "team, example.com/*".into()),
        ("TOWLINE_POD_PATCH_FILE".into(), patch),
    ]);
    let worker = world.worker(&[]).await;
    let service = format!(
        "{{id: web, {SERVE}, run_as_user: 1000, fs_group: 1000, read_only_root: true, service_account: reader,
          cpu: 500, cpu_request: 20, memory: 64, memory_request: 16, resources: {{ephemeral-storage: 64Mi}},
          labels: {{team: blue, other: a}}, annotations: {{example.com/note: any text}},
          ports: [{{port: 8080, service_port: 80, outer: true}}], http_rules: [{{domain: NAME.test}}],
          volumes: [{{name: work, path: /work, type: scratch}}],
          env: [{{name: 'ConnectionStrings:Default', value: hunter2, secret: true}},
                {{name: PW, value: 'a${{PW:oops}}b', secret: true, expand: true}},
                {{name: TOKEN, from_secret: {{name: vault, key: token}}}},
                {{name: URL, value: '${{PW}}:${{TOKEN}}@$$(db)'}},
                {{name: KEPT, value: '${{env:TOKEN}}', expand: false}}],
          config_files: [{{path: /srv/index.html, content: '${{date:yyyy}}', expand: true}},
                         {{path: /etc/kept, content: '${{date:yyyy}}', expand: false}},
                         {{path: /etc/logo, content: '{bytes}', base64: true}},
                         {{path: /etc/key, content: '{bytes}', base64: true, secret: true, mode: 0440}}],
          plugins: [{{id: side, image: localhost/pause:1}},
                    {{id: setup, kind: init, image: localhost/pause:1, command: [touch, /work/set-up]}}]}}",
        bytes = STANDARD.encode([0, 1, 0xff])
    );
    world.define(&service).await;
    world.run("start", "web").await.is("succeeded").notes("doesn't allow them: other");
    until_page(INGRESS, Some(&format!("{}.test", world.name)), "yyyy").await;
    assert!(world.service_url("web").await.ends_with(":80"));

    let inside = [
        ("id -u", "1000"),
        ("awk '/CapBnd/ {print $2}' /proc/1/status", "0000000000000400"),
        ("touch /tmp/a 2>&1", "touch: /tmp/a: Read-only file system"),
        ("touch /work/a; echo /work/*", "/work/a /work/set-up"),
        ("echo $HOUSE $KEPT; cat /etc/kept", "rule ${env:TOKEN}\n${date:yyyy}"),
        ("tr '\\0' '\\n' </proc/1/environ | grep ^Conn", "ConnectionStrings:Default=hunter2"),
        ("echo \"$TOKEN|$URL\"", "t0ken $(X)|aoopsb:t0ken $(X)@$$(db)"),
        ("cat /etc/logo /etc/key | xxd -p; stat -c %a /etc/key", "0001ff0001ff\n440"),
        ("cat /var/run/secrets/kubernetes.io/serviceaccount/namespace", &world.name),
    ];
    for (script, expected) in inside {
        assert_eq!(world.exec("web", None, &format!("{script}; true")).await.trim(), expected, "{script}");
    }
    let pod = world.object("pods", "web").await;
    let metadata = &pod["metadata"];
    let seen =
        json!([metadata["labels"]["team"], metadata["labels"]["other"], metadata["annotations"]["example.com/note"]]);
    assert_eq!(seen, json!(["blue", null, "any text"]));
    let amounts = |cpu, memory| json!({"cpu": cpu, "memory": memory, "ephemeral-storage": "64Mi"});
    assert_eq!(
        pod["spec"]["containers"][0]["resources"],
        json!({"requests": amounts("20m", "16Mi"), "limits": amounts("500m", "64Mi")})
    );
    assert!(!pod["spec"].to_string().contains("oops"));

    assert_has(&get(&format!("{}/services/web", worker.url), None).await.1, "user 1000, read-only root");
    assert_eq!(world.cli("diff web").await.ok(), "nothing would change\n");
    world.env.retain(|name, _| !name.starts_with("TOWLINE_POD_"));
    assert_eq!(world.cli_json("status web").await["pending"], json!([]));
    world.sql("update towline.services set cpu_request = 30, settle_seconds = 0").await;
    world.run("vertical_scaling", "web").await.is("succeeded");
    assert_eq!(world.object("pods", "web").await["spec"]["containers"][0]["resources"]["requests"]["cpu"], "30m");
}

#[tokio::test]
async fn a_sidecar_outlasts_the_main_container_and_a_borrowed_claim_outlasts_its_service() {
    let world = World::new().await;
    world.create_namespace(json!({})).await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    world.create("persistentvolumeclaims", json!({"metadata": {"name": "diary"}, "spec": claim})).await;
    let writing = |script: &str| {
        format!(
            "image: localhost/pause:1, command: [sh, -c, 'trap \"{script} >>/diary/log; exit\" TERM; sleep 999 & wait']"
        )
    };
    let volumes = "volumes: [{name: diary, path: /diary, claim: diary}], min_ready_seconds: 1";
    world
        .define(&format!(
            "{{id: web, {}, {volumes}, plugins: [{{id: side, {}}}]}},
             {{id: reader, image: localhost/pause:1, {volumes}}}",
            writing("sleep 2; echo main"),
            writing("echo sidecar")
        ))
        .await;
    world.worker(&[]).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let status = world.object("pods", "web").await["status"].take();
    let started = |list: &str| text(&status[list][0]["state"]["running"]["startedAt"]);
    assert!(
        started("initContainerStatuses").starts_with("20")
            && started("initContainerStatuses") <= started("containerStatuses")
    );

    world.run("service_gc", "web").await.is("succeeded");
    assert_eq!(world.exec("reader", None, "cat /diary/log").await, "main\nsidecar\n");
    assert!(!world.kubectl("get persistentvolumeclaims diary").await.contains("Terminating"));
}

#[tokio::test]
async fn what_a_pod_borrows_must_be_there_and_not_towlines_and_is_never_shown() {
    let own = "volumes: [{name: v, path: /v}], env: [{name: A, value: a, secret: true}]";
    let world = World::with(&format!("{{id: db, {IDLE}, {own}}}")).await;
    world.run("start", "db").await.is("succeeded");
    lend_secret(&world, "hunter2").await;
    let from = |secret: &str, key: &str| format!("env: [{{name: A, from_secret: {{name: {secret}, key: {key}}}}}]");
    let claiming = |claim: &str| format!("volumes: [{{name: v, path: /v, claim: {claim}}}]");
    let refusals = [
        (from("absent", "token"), "failed/missing_config", "has no Secret absent"),
        (from("vault", "absent"), "failed/missing_config", "has no key absent"),
        (from(&name(&world.object("secrets", "db").await), "env.A"), "failed/invalid_definition", "is Towline's own"),
        (claiming("absent"), "failed/volume_unavailable", "has no claim absent"),
        (
            claiming(&name(&world.object("persistentvolumeclaims", "db").await)),
            "failed/invalid_definition",
            "is Towline's own",
        ),
        ("service_account: absent".into(), "failed/missing_config", "has no service account absent"),
        (
            from("vault", "token") + ", config_files: [{path: /a, content: '${A}'}]",
            "failed/invalid_definition",
            "into a file",
        ),
    ];
    for (fields, outcome, words) in refusals {
        world.define(&format!("{{id: web, {WEB}, {fields}}}")).await;
        world.run("start", "web").await.is(outcome).says(words);
        assert_eq!(world.inventory("web").await, [""; 0]);
    }

    world
        .define(&format!(
            "{{id: web, {WEB}, {}, command: [sh, -c, 'echo bad token $A; exit 1']}}",
            from("vault", "token")
        ))
        .await;
    world.run("start", "web").await.is("failed/crash_loop").says("bad token [secret]");
    assert!(!world.logs().contains("hunter2"));
}

#[tokio::test]
async fn a_pod_is_not_quoted_once_a_borrowed_value_can_no_longer_be_masked() {
    let world = World::new().await;
    world.create_namespace(json!({})).await;
    lend_secret(&world, "hunter2").await;
    // Only the init container needs the Secret, so the main one can still be restarted without it.
    let service = "{id: web, image: localhost/pause:1, volumes: [{name: v, path: /v, type: memory}],
                    command: [sh, -c, 'until [ -e /v/crash ]; do sleep 0.2; done;
                                       tee /dev/termination-log </v/token; exit 1'],
                    probes: {readiness: {command: ['false']}},
                    plugins: [{id: fetch, kind: init, image: localhost/pause:1, command: [sh, -c, 'echo $A >/v/token'],
                               env: [{name: A, from_secret: {name: vault, key: token}}]}]}";
    world.define(service).await;
    let first = world.worker(&[]).await;
    let id = world.send("start", "web").await;
    let runs = async || world.objects("pods", "web").await.iter().any(|pod| pod["status"]["phase"] == "Running");
    until_true("the pod runs", runs).await;

    // The next worker has never seen the value.
    world.end_worker(&first, "TERM").await;
    world.kubectl("delete secret vault").await;
    world.kubectl("exec deploy/web -c main -- touch /v/crash").await;
    world.worker(&[]).await;
    let message = world.outcome(&id).await.is("failed/crash_loop").says("is gone").message.unwrap();
    assert!(!message.contains("hunter2") && !world.logs().contains("hunter2"), "{message}");
}

#[tokio::test]
async fn an_account_that_leaves_the_definition_leaves_the_pods_and_a_way_back_needs_it_again() {
    let world = World::new().await;
    world.create_namespace(json!({})).await;
    world.kubectl("create serviceaccount reader").await;
    world.worker(&[]).await;
    world.deploy(&world.file(&format!("{{id: web, {WEB}, service_account: reader}}"))).await.ok();
    world.deploy(&world.file(&format!("{{id: web, {WEB}, settle_seconds: 0}}"))).await.ok();
    assert_eq!(world.object("pods", "web").await["spec"]["serviceAccountName"], "default");

    world.kubectl("delete serviceaccount reader").await;
    world.run("rollback", "web").await.is("failed/missing_config").says("has no service account reader");
}

#[tokio::test]
async fn deleting_a_tenant_spares_the_namespace_of_a_claim_that_it_has_borrowed() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.run("start", "web").await.is("succeeded");
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    world.create("persistentvolumeclaims", json!({"metadata": {"name": "diary"}, "spec": claim})).await;
    world
        .deploy(&world.file(&format!("{{id: web, {IDLE}, volumes: [{{name: v, path: /v, claim: diary}}]}}")))
        .await
        .ok();
    world.run("service_gc", "web").await.is("succeeded");
    let deleted = world.run_with("delete_tenant", json!({"tenant_id": world.name})).await;
    deleted.is("succeeded").says("stays, because it holds claim diary");
    assert_eq!(world.namespace().await["status"]["phase"], "Active");
}

#[tokio::test]
async fn a_probe_can_speak_tls_and_send_headers() {
    // The API server answers this only over TLS, and only with a token.
    let probes = |token: &str| {
        format!(
            "probes: {{readiness: {{http: /api, https: true, headers: {{Authorization: Bearer {token}}}, timeout: 5}}}}"
        )
    };
    let relay = format!(
        "image: localhost/pause:1, ports: [{{port: 8443}}],
         command: [sh, -c, 'trap exit TERM; nc -ll -p 8443 -e nc {NODE_IP} 6443 & wait']"
    );
    let far = format!("kind: third_party, ports: [{{port: 6443}}], endpoints: [{{address: {OUTSIDE_IP}}}]");
    let (right, wrong) = (probes(&admin_token()), probes("wrong"));
    let world = World::with(&format!(
        "{{id: pod, {relay}, {right}}}, {{id: far, {far}, {right}}}, {{id: stranger, {far}, {wrong}}}"
    ))
    .await;
    let stranger = world.send("start", "stranger").await;
    world.run("start", "pod").await.is("succeeded");
    world.run("start", "far").await.is("succeeded");
    world.progress(&stranger, "HTTP 401").await;
}

#[tokio::test]
async fn one_port_has_one_outside_address_for_tcp_and_udp() {
    let ports = "image: a, replicas: 0, ports: [{port: 53, outer: true}, {port: 53, protocol: udp, outer: true}]";
    let world = World::with("").await;
    let node_ports = async |kind: &str, rules: &str| {
        world.define(&format!("{{id: dns, {ports}, tcp_rules: [{rules}]}}")).await;
        world.run("rolling_upgrade", "dns").await.is("succeeded");
        let mut outer = world.objects("services", "dns").await;
        outer.retain(|service| service["spec"]["type"] != "ClusterIP");
        assert_eq!(Vec::from_iter(outer.iter().map(|service| text(&service["spec"]["type"]))), [kind]);
        Vec::from_iter(
            outer[0]["spec"]["ports"].as_array().unwrap().iter().map(|port| port["nodePort"].as_u64().unwrap()),
        )
    };
    let [alone] = node_ports("NodePort", "{port: 53}").await[..] else { panic!() };
    assert_eq!(node_ports("NodePort", "{port: 53}, {port: 53, protocol: udp}").await, [alone; 2]);
    world.run("apply_rule", "dns").await.is("skipped");
    world.sql("update towline.ports set service_port = 5353").await;
    world.sql("delete from towline.tcp_rules where protocol = 'udp'").await;
    world.run("apply_rule", "dns").await.is("succeeded");
    assert_has(&world.kubectl("get services").await, &format!("5353:{alone}/TCP"));
    node_ports("NodePort", "{port: 53, protocol: udp}").await;
    world.sql("insert into towline.tcp_rules (service_id, port) values ('dns', 53)").await;
    world.run("apply_rule", "dns").await.is("succeeded").notes("UDP port 53 has a new outside address");
    let twice = "{port: 53}, {port: 53, protocol: udp, node_port: 30054}, {port: 80, node_port: 30054}";
    let ports = ports.replace("ports: [", "ports: [{port: 80, outer: true}, ");
    assert_has(
        &world.define_file(&world.file(&format!("{{id: dns, {ports}, tcp_rules: [{twice}]}}"))).await.exits(1),
        "node port",
    );
    let balanced = "{port: 53, type: load_balancer, node_port: 30053},
                    {port: 53, protocol: udp, type: load_balancer, node_port: 30053}";
    assert_eq!(node_ports("LoadBalancer", balanced).await, [30053; 2]);
}

#[tokio::test]
async fn the_example_of_a_locked_down_app_counts_claps() {
    let world = World::new().await;
    world.worker(&[]).await;
    let file =
        std::fs::read_to_string(repository_file("examples/applause.yaml")).unwrap().replace("talks", &world.name);
    assert_has(&world.deploy(&file).await.ok(), "4 of 4 services done");
    let host = Some("applause.test");
    until_true("the page is served", async || get(INGRESS, host).await.1.contains("<button>Clap")).await;
    let url = format!("{INGRESS}/cgi-bin/clap");
    until_page(&url, host, "0").await;
    for _ in 0..2 {
        http_client().build().unwrap().post(&url).header("host", "applause.test").body("clap").send().await.unwrap();
    }
    until_page(&url, host, "2").await;
    assert_has(&world.deploy(&file).await.ok(), "nothing to change in 4 services");
}

//! A tenant's policy: Pod Security, quota and isolation. The stack's network enforces no NetworkPolicy, so of
//! those only the shape is tested here. Whom they let in is tested beside their rendering.

use reqwest::Method;

use crate::support::*;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

async fn apply_tenant(world: &World) -> Task {
    world.run_with("apply_tenant", json!({"tenant_id": world.name})).await
}

async fn policy_objects(world: &World) -> [usize; 3] {
    let kinds = ["resourcequotas", "limitranges", "networkpolicies"];
    futures::future::join_all(kinds.map(async |plural| world.objects(plural, "").await.len())).await.try_into().unwrap()
}

/// The ports that anyone may reach, each with its service.
async fn openings(world: &World) -> Vec<String> {
    let mut found = Vec::new();
    for policy in world.objects("networkpolicies", "").await {
        let service = text(&policy["spec"]["podSelector"]["matchLabels"]["towline/service-id"]);
        let open = policy["spec"]["ingress"].as_array().unwrap().iter().filter(|rule| rule["from"].is_null());
        found.extend(
            open.flat_map(|rule| rule["ports"].as_array().unwrap()).map(|port| format!("{service} {}", port["port"])),
        );
    }
    found.sort();
    found
}

#[tokio::test]
async fn a_first_start_brings_the_policy_and_an_image_that_runs_as_root_fails_with_the_remedy() {
    let world = World::new().await;
    world.worker(&[("TOWLINE_POD_SECURITY", "restricted")]).await;
    let tenant = "pod_security: baseline, labels: {team: blue}, quota: {cpu: 1000, memory: 1Gi}";
    let services =
        format!("{{id: root, {WEB}}}, {{id: asked, {WEB}, run_as_user: 0}}, {{id: web, {WEB}, run_as_user: 1}}");
    world.define_file(&world.file_of(tenant, &services)).await.ok();
    let (root, web) = tokio::join!(world.run("start", "root"), world.run("start", "web"));
    root.is("failed/missing_config").says("image will run as root").says("give the service a `run_as_user`");
    web.is("succeeded");
    world.run("start", "asked").await.is("failed/invalid_definition").says("no pod may run as root");
    world.define(&format!("{{id: greedy, {WEB}, run_as_user: 1, memory_request: 512}}")).await;
    world.run("start", "greedy").await.is("failed/invalid_definition").says("needs a limit: set `memory`");
    let limits = world.object("pods", "web").await["spec"]["containers"][0]["resources"]["limits"].take();
    assert_eq!(limits, json!({"cpu": "250m", "memory": "256Mi"}));
    let labels = world.namespace().await["metadata"]["labels"].take();
    assert_eq!(json!([labels[ENFORCE], labels["team"]]), json!(["restricted", "blue"]));

    // A namespace that someone deletes comes back with its policy.
    world.run_with("group_stop", json!({"tenant_id": world.name})).await.is("succeeded");
    world.kubectl(&format!("delete namespace {}", world.name)).await;
    world.sql("update towline.services set replicas = 0").await;
    world.run("start", "web").await.is("succeeded");
    assert_eq!(
        (policy_objects(&world).await, text(&world.namespace().await["metadata"]["labels"][ENFORCE])),
        ([1, 1, 1], "restricted".into())
    );
}

#[tokio::test]
async fn many_first_starts_share_the_writing_of_the_policy_and_each_gets_its_opening() {
    let world = World::new().await;
    let service = |at| format!("{{id: s{at}, {WEB}, replicas: 0, http_rules: [{{domain: s{at}.NAME.test}}]}}");
    world.define(&Vec::from_iter((0..12).map(service)).join(",")).await;
    let proxy = api_proxy::ApiProxy::new(&world).await;
    world.worker(&proxy.env()).await;
    // The first to apply the policy gets no further until all have come that far.
    proxy.set(api_proxy::Meddling::HoldBefore(0));
    world.send_all((0..12).map(|at| ("start", json!({"service_id": format!("s{at}")})))).await;
    until_equal(async || world.value("select count(*) from towline.releases").await, 12).await;
    proxy.set(api_proxy::Meddling::None);
    world.until_all_ended().await;

    assert_eq!(world.objects("networkpolicies", "").await.len(), 1 + 12);
    let runs = proxy.writes().iter().filter(|write| *write == "POST /api/v1/namespaces").count();
    assert!(runs <= 2, "{:#?}", proxy.writes());
}

#[tokio::test]
async fn a_rollout_that_cannot_fit_the_quota_says_by_how_much() {
    let world = World::new().await;
    world.worker(&[]).await;
    let services = format!(
        "{{id: web, {WEB}, replicas: 4, cpu: 400, cpu_request: 10}},
         {{id: db, {IDLE}, volumes: [{{name: v, path: /v, size: 3Gi}}]}}"
    );
    let deployed = world.deploy(&world.file_of("quota: {cpu: 1000, storage: 1Gi}", &services)).await.exits(1);
    assert_has(&deployed, "for 2 pods more, the quota is short by 600m of limits.cpu");
    assert_has(&deployed, "the quota is short by 2048Mi of requests.storage");
    assert_has(&world.cli("status web").await.ok(), "1000m of CPU, 1Gi of storage");

    let exposed = format!("{{id: exposed, {WEB}, replicas: 0, tcp_rules: [{{port: 8080}}]}}");
    let quota = "quota: {cpu: 1000, node_ports: 0, load_balancers: 1, example.com/gpu: 2}";
    assert_has(&world.deploy(&world.file_of(quota, &exposed)).await.exits(1), "services.nodeports");
    let hard = world.object("resourcequotas", "").await["spec"]["hard"].take();
    assert_eq!([&hard["services.loadbalancers"], &hard["requests.example.com/gpu"]], ["1", "2"]);

    // A file that says nothing of the quota keeps it, and null removes it.
    world.deploy(&world.file("")).await.ok();
    assert_eq!(policy_objects(&world).await, [1, 1, 1]);
    world.deploy(&world.file_of("quota: null", "")).await.ok();
    assert_eq!(policy_objects(&world).await, [0, 0, 1]);
}

#[tokio::test]
async fn a_namespace_that_towline_did_not_make_gets_its_objects_and_keeps_its_labels() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.create_namespace(json!({"owner": "someone"})).await;
    let labels = world.namespace().await["metadata"]["labels"].take();
    world.run("start", "web").await.is("succeeded");
    world
        .sql(r#"update towline.tenants set pod_security = 'restricted', isolated = true, quota = '{"pods": 5}'"#)
        .await;
    let applied = apply_tenant(&world)
        .await
        .is("succeeded")
        .says(&format!("leaves these labels to its owner: {ENFORCE}=restricted"));
    applied.says("until they are upgraded: web").says("TOWLINE_TRUSTED_NAMESPACES is empty");
    assert_eq!(policy_objects(&world).await, [1, 0, 1]);

    for label in [ENFORCE, "kubernetes.io/metadata.name", "towline/tenant-id"] {
        assert_has(
            &world.define_file(&world.file_of(&format!("labels: {{{label}: a}}"), "")).await.exits(1),
            "Kubernetes' own",
        );
        world.sql(&format!(r#"update towline.tenants set labels = '{{"{label}": "privileged"}}'"#)).await;
        apply_tenant(&world).await.is("failed/invalid_definition").says(label);
    }
    world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok();
    assert_eq!(
        (policy_objects(&world).await, world.namespace().await["metadata"]["labels"].take()),
        ([0, 0, 0], labels)
    );
    apply_tenant(&world).await.is("failed/tenant_not_found");
}

#[tokio::test]
async fn a_rollback_or_a_resize_makes_no_pod_that_is_looser_than_todays_level() {
    let world = World::with("").await;
    let deploy = async |services: &str| world.deploy(&world.file(services)).await.ok();
    deploy(&format!("{{id: web, {IDLE}, run_as_user: 0}}")).await;
    deploy(&format!("{{id: web, {IDLE}}}")).await;
    deploy(&format!("{{id: web, {IDLE}, run_as_user: 1}}, {{id: small, {IDLE}}}")).await;
    world.sql("update towline.tenants set pod_security = 'restricted'; update towline.services set memory = 64").await;

    let back_to =
        async |release: u8| world.run_with("rollback", json!({"service_id": "web", "release": release})).await;
    back_to(1).await.is("failed/invalid_definition").says("that release runs as root");
    back_to(2).await.is("succeeded");
    world.run("vertical_scaling", "small").await.is("succeeded");
    for service in ["web", "small"] {
        let pod = world.object("deployments", service).await["spec"]["template"]["spec"].take();
        assert_eq!(pod["securityContext"]["runAsNonRoot"], true, "{service}");
    }
}

#[tokio::test]
async fn a_namespace_passes_to_the_next_tenant_only_without_the_last_ones_policy() {
    let world = World::with("").await;
    world.deploy(&world.file_of("isolated: true", "")).await.ok();
    world.sql("update towline.tenants set namespace = id || '-2', isolated = false").await;
    let heir = format!("tenant: {{id: heir, namespace: {}}}", world.name);
    assert_has(&world.define_file(&heir).await.exits(1), "has the policy of another tenant");
    apply_tenant(&world).await.is("succeeded");
    assert_eq!(policy_objects(&world).await, [0, 0, 0]);
    world.define_file(&heir).await.ok();
}

#[tokio::test]
async fn an_isolated_tenant_is_open_only_at_its_tcp_rules_and_no_stranger_can_lead_a_route_there() {
    let exposed = |id: &str, port: u16, fields: &str| {
        format!(
            "{{id: {id}, ports: [{{port: {port}, service_port: 80, outer: true}}],
               tcp_rules: [{{port: {port}}}], {fields}}}"
        )
    };
    let world = World::new().await;
    world.worker(&[("TOWLINE_TRUSTED_NAMESPACES", "ingress, monitoring")]).await;
    world.deploy(&world.file(&exposed("early", 1, IDLE))).await.ok();
    world.deploy(&world.file_of("isolated: true", &exposed("late", 2, IDLE))).await.ok();
    assert_eq!(openings(&world).await, ["early 1", "late 2"]);
    let isolation =
        api(Method::GET, &format!("{}/{}", world.path("networkpolicies"), world.name), None).await.1["spec"].take();
    let named = json!({
        "key": "kubernetes.io/metadata.name",
        "operator": "In",
        "values": [world.name, "ingress", "monitoring"],
    });
    let ingress = json!([{"from": [{"namespaceSelector": {"matchExpressions": [named]}}]}]);
    assert_eq!(isolation, json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": ingress}));

    world.define(&exposed("late", 3, IDLE)).await;
    world.run("apply_rule", "late").await.is("succeeded");
    assert_eq!(openings(&world).await, ["early 1", "late 3"]);
    world.define(&exposed("late", 4, IDLE).replace("tcp_rules: [{", "tcp_rules: [{node_port: 1, ")).await;
    world.run("apply_rule", "late").await.is("failed/cluster_refused");
    assert_eq!(openings(&world).await, ["early 1", "late 3"]);
    world.run("stop", "late").await.is("succeeded");
    assert_eq!(openings(&world).await, ["early 1"]);

    let url = world.service_url("early").await;
    let cluster_ip = url.trim_start_matches("http://").trim_end_matches(":80");
    let mirrored = "select count(*) from towline.resources where kind = 'Service' and name = 'early'";
    until_equal(async || world.value(mirrored).await, 1).await;
    let lead_to = async |tenant: &str, address: &str| {
        let service = format!(
            "{{id: to-{tenant}, kind: third_party, ports: [{{port: 80}}],
               endpoints: [{{address: '{address}'}}], timeout_seconds: 1}}"
        );
        world.define_file(&format!("tenant: {{id: {tenant}}}\nservices: [{service}]")).await.ok();
        world.run("start", &format!("to-{tenant}")).await
    };
    let names = ["early.NAME", "early-0.early.NAME", "Any.NAME.svc", "a.b.NAME.svc.cluster.local."]
        .map(|name| name.replace("NAME", &world.name));
    let by_dashes = format!("{}.default.pod.cluster.local", cluster_ip.replace('.', "-"));
    for address in names.iter().map(String::as_str).chain([cluster_ip, &by_dashes]) {
        lead_to("stranger", address).await.is("failed/invalid_definition").says("it leads into the cluster");
    }
    lead_to(&world.name, cluster_ip).await.is("timed_out/no_healthy_endpoint");

    world.deploy(&world.file_of("isolated: false", "")).await.ok();
    assert_eq!(policy_objects(&world).await, [0, 0, 0]);
}

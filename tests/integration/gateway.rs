//! Rules as routes on a Gateway, with real traffic through Traefik.

use crate::{
    recovery::control_plane::ControlPlane,
    support::{tls::*, *},
};

async fn replace_worker(world: &World, old: Worker, env: &[(&str, &str)]) -> Worker {
    world.end_worker(&old, "TERM").await;
    world.worker(env).await
}

async fn counts(world: &World) -> [usize; 3] {
    let count = async |plural| world.objects(plural, "web").await.len();
    [count("ingresses").await, count("httproutes").await, count("gateways").await]
}

#[tokio::test]
async fn a_service_moves_to_the_gateway_and_back_and_loses_no_request() {
    let world = World::new().await;
    let domain = renew(&world).await;
    let plain = format!("plain.{domain}");
    let rules = "{domain: NAME.test, certificate: cert, redirect_https: true}, {domain: plain.NAME.test}";
    world.define(&format!("{{id: web, {WEB}, http_rules: [{rules}]}}")).await;
    let worker = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    until_page(INGRESS, Some(&plain), "v1").await;
    until_equal(async || get_securely(&domain, "/").await.0, 200).await;
    let pods = world.pod_uids("").await;

    let moves = async {
        let worker = replace_worker(&world, worker, &GATEWAY).await;
        world.run("horizontal_scaling", "web").await.is("skipped");
        assert_eq!(counts(&world).await, [2, 0, 0]);
        let moved = world.run("apply_rule", "web").await.is("succeeded");
        assert_eq!((counts(&world).await, moved.message.unwrap()), ([0, 3, 1], "ports and routes applied".into()));
        until_equal(async || get(INGRESS, Some(&domain)).await.0, 301).await;
        world.run("rolling_upgrade", "web").await.is("skipped");

        let mirrored = "select domain from towline.sightings where kind = 'HTTPRoute' order by 1";
        until_equal(async || world.column(mirrored).await, [&*plain, &*domain, &*domain]).await;
        let status = world.cli("status web").await.ok();
        assert_has(&status, &format!("http://{plain}/ -> 8080, https://{domain}/ -> 8080"));
        assert!(!status.contains("SQL differs"), "{status}");
        assert_has(
            &world.cli_with("doctor", &GATEWAY, b"").await.stdout,
            "ok    gateway      edge/public is programmed",
        );

        replace_worker(&world, worker, &[]).await;
        world.run("rolling_upgrade", "web").await.is("succeeded").says("changed its routes");
        assert_eq!(counts(&world).await, [2, 0, 0]);
        until_equal(async || get(INGRESS, Some(&domain)).await.0, 302).await;
    };
    let over_https =
        async { assert_all_served(&under_requests(async || get_securely(&domain, "/").await, moves).await) };
    assert_all_served(&under_traffic(INGRESS, Some(&plain), over_https).await);
    assert_eq!(world.pod_uids("").await, pods);
}

#[tokio::test]
async fn a_tenants_services_share_a_domain_and_no_other_tenant_gets_a_part_of_it() {
    let world = World::new().await;
    let domain = renew(&world).await;
    let api = "image: localhost/web:2, ports: [{port: 8080, outer: true}],
               config_files: [{path: /www/api/index.html, content: api}]";
    let web_rules = "{domain: NAME.test, certificate: cert}, {domain: '*.all.NAME.test'}";
    world
        .define(&format!(
            "{{id: web, {WEB}, http_rules: [{web_rules}]}},
             {{id: api, {api}, http_rules: [{{domain: NAME.test, path: /api}}]}}"
        ))
        .await;
    world.worker(&GATEWAY).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    until_equal(async || get_securely(&domain, "/api/").await.1, "api").await;
    until_equal(async || get_securely(&domain, "/").await.1, "v1").await;
    until_page(&format!("{INGRESS}/api/"), Some(&domain), "api").await;
    until_page(INGRESS, Some(&format!("a.b.all.{domain}")), "v1").await;

    let rival = |domain: &str| {
        let service = format!("{{id: rival, {WEB}, replicas: 0, http_rules: [{{domain: '{domain}'}}]}}");
        format!("tenant: {{id: {}-rival}}\nservices: [{service}]", world.name)
    };
    world.define_file(&rival(&format!("a.b.all.{domain}"))).await.ok();
    world.run("start", "rival").await.is("failed/domain_taken").says("any number of labels");
    world.define_file(&rival(&format!("*.{domain}"))).await.ok();
    world.run("start", "rival").await.is("failed/domain_taken").says("any number of labels");
    world.define_file(&rival(&format!("rival.{domain}"))).await.ok();
    world.run("start", "rival").await.is("succeeded");

    world.run("stop", "web").await.is("succeeded");
    assert_eq!(counts(&world).await, [0, 0, 0]);
}

#[tokio::test]
async fn a_gateway_that_is_missing_unserved_or_refuses_fails_only_what_needs_it_and_the_ingress_stays() {
    let world = World::new().await;
    let web = format!("{{id: web, {WEB}, settle_seconds: 0, http_rules: [{{domain: NAME.test}}]}}");
    world.define(&format!("{web}, {{id: inner, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    let domain = format!("{}.test", world.name);
    until_page(INGRESS, Some(&domain), "v1").await;

    let setting = format!("{}/own", world.name);
    let env = [("TOWLINE_GATEWAY", &*setting)];
    let worker = replace_worker(&world, worker, &env).await;
    let missing = format!("there is no Gateway {setting}");
    world.run("apply_rule", "web").await.is("failed/gateway_unavailable").says(&missing);
    assert_has(&world.cli_with("doctor", &env, b"").await.exits(1), &missing);
    world.run("start", "inner").await.is("succeeded");
    world.run("converge", "web").await.is("skipped");

    let listener = json!({"name": "web", "protocol": "HTTP", "port": 80, "hostname": format!("other.{domain}"),
                          "allowedRoutes": {"namespaces": {"from": "Same"}}});
    let gateway = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": {"name": "own"},
                         "spec": {"gatewayClassName": "nobodys", "listeners": [listener]}});
    world.create("gateways", gateway).await;
    let refusal = async {
        let unserved = format!("Gateway {setting} is not Programmed: no controller of its class nobodys");
        world.run("apply_rule", "web").await.is("failed/gateway_unavailable").says(&unserved);
        assert_has(&world.cli_with("doctor", &env, b"").await.exits(1), &unserved);

        // Its controller has served it once, and is gone.
        let programmed = json!({"status": {"conditions": [{"type": "Programmed", "status": "True"}]}});
        world.kubectl(&format!("patch gateway own --subresource status --type merge -p {programmed}")).await;
        world.sql("update towline.services set timeout_seconds = 10").await;
        let silence = world.run("rolling_upgrade", "web").await.is("timed_out/gateway_unavailable");
        assert_eq!(silence.says("no controller has said that it serves").rolled_back_to, Some(1));
        assert_eq!(counts(&world).await, [1, 0, 0]);

        world.kubectl(r#"patch gateway own --type merge -p {"spec":{"gatewayClassName":"traefik"}}"#).await;
        let refused = world.run("apply_rule", "web").await.is("failed/route_refused");
        assert!(refused.says("NoMatchingListenerHostname").rolled_back_to.is_some());
        assert_eq!(counts(&world).await, [1, 0, 0]);

        // Nor does a route leave a Gateway that serves it for one that refuses it.
        let worker = replace_worker(&world, worker, &GATEWAY).await;
        world.run("apply_rule", "web").await.is("succeeded");
        replace_worker(&world, worker, &env).await;
        world.run("apply_rule", "web").await.is("failed/route_refused");
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), refusal).await);
    assert_eq!(counts(&world).await, [0, 1, 0]);
}

async fn install_cert_manager_definitions(world: &World, plane: &ControlPlane) {
    for (kind, scope) in [("ClusterIssuer", "Cluster"), ("Certificate", "Namespaced")] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.cert-manager.io")},
            "spec": {"group": "cert-manager.io", "names": {"kind": kind, "plural": plural}, "scope": scope,
                     "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
        });
        let file = world.write_file("definition.json", &definition.to_string());
        plane.kubectl(&format!("apply -f {file}")).await;
        plane.kubectl(&format!("wait --for condition=Established -f {file}")).await;
    }
}

/// The cluster has no controller, so the test does the part of a Gateway's, and of cert-manager.
#[tokio::test]
async fn missing_definitions_fail_only_what_needs_them_until_they_are_installed() {
    let mut world = World::new().await;
    let plane = ControlPlane::new(&world).await;
    let settings =
        [("KUBECONFIG", &*plane.kubeconfig), ("TOWLINE_GATEWAY", "default/public"), ("TOWLINE_ISSUERS", "live")];
    world.env.extend(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let rules = "http_rules: [{domain: NAME.test, issuer: live, redirect_https: true}]";
    world.define(&format!("{{id: web, {WEB}, replicas: 0, {rules}}}, {{id: inner, {IDLE}}}")).await;
    world.worker(&[]).await;
    let remedy = "the cluster has no HTTPRoute: install the standard CRDs of the Gateway API";
    world.run("start", "web").await.is("failed/gateway_unavailable").says(remedy);
    assert_has(&world.cli("doctor").await.exits(1), remedy);
    for task in ["start", "stop", "service_gc"] {
        world.run(task, "inner").await.is("succeeded");
    }
    until_true("the mirror is current", async || world.cli("doctor").await.stdout.contains("ok    mirror")).await;

    let definitions = stack_file("gateway-definitions.yaml").display().to_string();
    plane.kubectl(&format!("apply -f {definitions}")).await;
    plane.kubectl(&format!("wait --for condition=Established -f {definitions}")).await;
    let set_up = async |from: &str| {
        let gateway = format!(
            "{{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {{name: public, namespace: default}},
              spec: {{gatewayClassName: any, allowedListeners: {{namespaces: {{from: {from}}}}}, listeners: [
                {{name: web, protocol: HTTP, port: 8000}},
                {{name: else, protocol: HTTP, port: 8000, hostname: a.example}},
                {{name: secure, protocol: HTTPS, port: 8443}}]}}}}"
        );
        plane.kubectl(&format!("apply -f {}", world.write_file("gateway.yaml", &format!("---\n{gateway}")))).await;
    };
    set_up("None").await;
    let programmed = json!({"status": {"conditions": [{"type": "Programmed", "status": "True"}]}});
    plane.kubectl(&format!("patch gateway public -n default --subresource status --type merge -p {programmed}")).await;
    world.run("start", "web").await.is("failed/gateway_unavailable").says("set its `allowedListeners`");
    set_up("All").await;
    world.run("start", "web").await.is("failed/gateway_unavailable").says("the cluster has no cert-manager");
    install_cert_manager_definitions(&world, &plane).await;

    let specs = async |plural: &str| {
        let list: Value =
            serde_json::from_str(&plane.kubectl(&format!("get {plural} -n {} -o json", world.name)).await).unwrap();
        list["items"].as_array().unwrap().clone()
    };
    let accept_routes = async || {
        for route in specs("httproutes").await {
            let accepted = json!([{"type": "Accepted", "status": "True"}]);
            let status =
                json!({"status": {"parents": [{"parentRef": route["spec"]["parentRefs"][0], "conditions": accepted}]}});
            let route = format!("httproute {} -n {}", name(&route), world.name);
            plane.kubectl(&format!("patch {route} --subresource status --type merge -p {status}")).await;
        }
    };
    let start = async || {
        let start = world.send_with("start", json!({"service_id": "web"})).await;
        until_equal(async || specs("httproutes").await.len(), 2).await;
        accept_routes().await;
        start
    };
    let secret =
        async || specs("listenersets").await[0]["spec"]["listeners"][0]["tls"]["certificateRefs"][0]["name"].take();
    let ignored = start().await;
    let metadata = json!({"name": secret().await, "namespace": world.name});
    world.outcome(&ignored).await.is("failed/gateway_unavailable").says("`gatewayAPI.enableListenerSet`");
    let certificate = json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": metadata});
    plane.kubectl(&format!("apply -f {}", world.write_file("certificate.json", &certificate.to_string()))).await;
    world.outcome(&start().await).await.is("succeeded").notes("no certificate until cert-manager has issued it");

    let set = specs("listenersets").await.remove(0);
    assert_eq!(set["metadata"]["annotations"]["cert-manager.io/cluster-issuer"], "live");
    assert_eq!(
        [&set["spec"]["parentRef"]["name"], &set["spec"]["listeners"][0]["port"]],
        [&json!("public"), &json!(8443)]
    );
    let parents = Vec::from_iter(specs("httproutes").await.into_iter().flat_map(|route| {
        let parents = route["spec"]["parentRefs"].as_array().unwrap().clone();
        parents.into_iter().map(|parent| format!("{} {}", text(&parent["name"]), text(&parent["sectionName"])))
    }));
    assert_eq!(parents, [format!("{} https", name(&set)), "public web".into()]);
    until_equal(async || world.value("select count(*) from towline.resources where kind = 'HTTPRoute'").await, 2).await;

    // Once there is a certificate, accepted routes are not enough.
    world.run("stop", "web").await.is("succeeded");
    renew(&world).await;
    let rules = rules.replace("issuer: live", "certificate: cert");
    world.define(&format!("{{id: web, {WEB}, replicas: 0, {rules}}}")).await;
    let start = start().await;
    let report = async |status: &str| {
        let condition = json!({"type": "Programmed", "status": status, "reason": "AddressNotAssigned"});
        let (set, patch) =
            (format!("{} -n {}", name(&set), world.name), json!({"status": {"conditions": [condition]}}));
        plane.kubectl(&format!("patch listenerset {set} --subresource status --type merge -p {patch}")).await;
    };
    report("False").await;
    world.progress(&start, "is not Programmed: AddressNotAssigned").await;
    report("True").await;
    world.outcome(&start).await.is("succeeded");
}

#[tokio::test]
async fn rules_are_refused_where_strict_isolation_would_keep_their_proxy_out() {
    let world = World::new().await;
    world.create_namespace(json!({})).await;
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": world.name,
                       "uid": world.namespace().await["metadata"]["uid"]});
    let class = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass",
                       "metadata": {"name": world.name, "ownerReferences": [owner]},
                       "spec": {"controllerName": "io.cilium/gateway-controller"}});
    assert_eq!(
        api(reqwest::Method::POST, "/apis/gateway.networking.k8s.io/v1/gatewayclasses", Some(class)).await.0,
        201
    );
    let listener = json!({"name": "web", "port": 80, "protocol": "HTTP"});
    let gateway = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": {"name": "edge"},
                         "spec": {"gatewayClassName": world.name, "listeners": [listener]}});
    world.create("gateways", gateway).await;
    world.worker(&[("TOWLINE_GATEWAY", &format!("{}/edge", world.name))]).await;
    let service = format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}");
    world.define_file(&world.file_of("isolated: true", &service)).await.ok();
    world.run("start", "web").await.is("failed/route_refused").says("by a CiliumNetworkPolicy");
    // No controller serves that Gateway, which is the next thing to be found.
    world.define_file(&world.file_of("isolated: null", &service)).await.ok();
    world.run("start", "web").await.is("failed/gateway_unavailable");
}

//! Routes, with real traffic through the ingress controller, and plugins.

use crate::support::*;

/// A certificate for a domain, signed by the stack's CA, and its key.
async fn certificate(world: &World, domain: &str) -> (String, String) {
    let paths =
        [world.folder.join("crt"), world.folder.join("key"), stack_file("tls/ca.crt"), stack_file("tls/ca.key")];
    let [crt, key, ca, ca_key] = paths.map(|path| path.display().to_string());
    let args = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop -out {crt} -keyout {key} -CA {ca} -CAkey {ca_key} \
         -addext basicConstraints=CA:false -addext subjectAltName=DNS:{domain}"
    );
    run("openssl", &Vec::from_iter(args.split_whitespace())).await;
    [crt, key].map(|path| std::fs::read_to_string(path).unwrap()).into()
}

async fn store(world: &World, certificate: &str, key: &str) {
    let file = json!({"tenant": {"id": world.name}, "certificates": [{"id": "cert", "certificate": certificate, "private_key": key}]});
    world.define_file(&file.to_string()).await.ok();
}

/// The certificate that the ingress presents, once it is trusted and the page is served.
async fn presented(domain: &str) -> Option<Vec<u8>> {
    let client = trusting_the_stack().tls_info(true).resolve(domain, "127.0.0.1:443".parse().unwrap()).build().unwrap();
    let response = client.get(format!("https://{domain}")).send().await.ok()?.error_for_status().ok()?;
    response.extensions().get::<reqwest::tls::TlsInfo>()?.peer_certificate().map(<[u8]>::to_vec)
}

async fn until_gone(host: &str) {
    until_equal(async || get(INGRESS, Some(host)).await.0, 404).await;
}

#[tokio::test]
async fn a_rule_is_added_changed_and_removed_without_touching_the_pods() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {WEB}}}")).await;
    world.worker(&[("TOWLINE_INGRESS_ANNOTATIONS", "ok.test/*")]).await;
    world.run("start", "web").await.is("succeeded");
    let (pods, zone) = (world.pod_uids("web").await, format!("{}.test", world.name));
    world.sql(r#"update towline.services set image = 'localhost/web:2';
                 insert into towline.http_rules (service_id, domain, port, annotations) values ('web', 'Bücher.NAME.test', 8080, '{"ok.test/a": "1", "snippet": "x"}')"#).await;
    world.run("apply_rule", "web").await.is("succeeded").says("doesn't allow them: snippet");
    until_page(INGRESS, Some(&format!("xn--bcher-kva.{zone}")), "v1").await;
    assert_eq!(world.object("ingresses", "web").await["metadata"]["annotations"], json!({"ok.test/a": "1"}));

    world.sql("update towline.http_rules set domain = '*.any.NAME.test'").await;
    world.run("apply_rule", "web").await.is("succeeded");
    until_page(INGRESS, Some(&format!("x.any.{zone}")), "v1").await;
    until_gone(&format!("xn--bcher-kva.{zone}")).await;
    world.sql("delete from towline.http_rules").await;
    world.run("apply_rule", "web").await.is("succeeded");
    until_gone(&format!("x.any.{zone}")).await;
    assert_eq!((world.pod_uids("web").await, world.image("web").await), (pods, "localhost/web:1".into()));
}

#[tokio::test]
async fn https_serves_the_stored_certificate_and_a_bad_one_changes_nothing() {
    let world = World::with("").await;
    let domain = format!("{}.test", world.name);
    let ((first, first_key), (second, second_key)) =
        (certificate(&world, &domain).await, certificate(&world, &domain).await);
    store(&world, &first, &first_key).await;
    let rules =
        "{domain: NAME.test, certificate: cert, redirect_https: true}, {domain: plain.NAME.test, redirect_https: true}";
    world.define(&format!("{{id: web, {WEB}, http_rules: [{rules}]}}")).await;
    world.run("start", "web").await.is("succeeded");
    let old = until("HTTPS answers", async || presented(&domain).await).await;
    assert_eq!(get(INGRESS, Some(&domain)).await.0, 302);
    until_page(INGRESS, Some(&format!("plain.{domain}")), "v1").await;

    for (certificate, key, reason) in [
        ("junk", &*first_key, "does not parse"),
        (&second, &first_key, "does not match"),
        (&first, "junk", "private key"),
    ] {
        store(&world, certificate, key).await;
        world.run("apply_rule", "web").await.is("failed/invalid_certificate").says(reason);
        assert_eq!(presented(&domain).await.as_ref(), Some(&old));
    }
    store(&world, &second, &second_key).await;
    world.run_with("apply_rule", json!({"certificate_id": "cert"})).await.is("succeeded").says("1 of 1");
    until_true("the new certificate is served", async || presented(&domain).await.is_some_and(|new| new != old)).await;
    world.run_with("apply_rule", json!({"certificate_id": "ghost"})).await.is("failed/certificate_not_found");
}

#[tokio::test]
async fn a_taken_node_port_fails_and_leaves_the_old_route_serving() {
    let rules = "tcp_rules: [{port: 8080}]";
    let udp = "ports: [{port: 53, protocol: udp, outer: true}], tcp_rules: [{port: 53, type: load_balancer}]";
    let world = World::with(&format!("{{id: web, {WEB}, {rules}}}, {{id: dns, {IDLE}, {udp}}}")).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let exposed = async |service| {
        world.objects("services", service).await.into_iter().find(|it| it["spec"]["type"] != "ClusterIP").unwrap()["spec"].take()
    };
    let (web, dns) = (exposed("web").await, exposed("dns").await);
    assert_eq!((text(&dns["type"]), text(&dns["ports"][0]["protocol"])), ("LoadBalancer".into(), "UDP".into()));
    let url = format!("http://{NODE_IP}:{}", web["ports"][0]["nodePort"]);
    until_page(&url, None, "v1").await;

    world
        .sql(&format!(
            "update towline.tcp_rules set node_port = {} where service_id = 'web'",
            dns["ports"][0]["nodePort"]
        ))
        .await;
    world.run("apply_rule", "web").await.is("failed/node_port_taken").says("already allocated");
    assert_eq!((exposed("web").await, get(&url, None).await), (web.clone(), (200, "v1".into())));

    let assigned = &web["ports"][0]["nodePort"];
    world.sql(&format!("update towline.tcp_rules set node_port = {assigned} where service_id = 'web'")).await;
    world.run("apply_rule", "web").await.is("succeeded");
    assert_eq!(&exposed("web").await["ports"][0]["nodePort"], assigned);
}

#[tokio::test]
async fn a_domain_stays_its_tenants_for_as_long_as_it_is_served() {
    let world =
        World::with(&format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: bücher.NAME.test}}]}}")).await;
    world.run("start", "web").await.is("succeeded");
    let rival = world
        .file(&format!("{{id: rival, {WEB}, replicas: 0}}"))
        .replace(&world.name, &format!("{}-rival", world.name));
    world.define_file(&rival).await.ok();
    world.sql("delete from towline.http_rules").await;
    let route = |domain: &str| {
        format!(
            "insert into towline.http_rules (service_id, domain, port) values ('rival', '{domain}.NAME.test', 8080)"
        )
    };
    assert_has(&world.try_sql(&route("xn--bcher-kva")).await.unwrap_err(), "belongs to another tenant");
    // SQL can't tell that this is the same domain.
    world.sql(&route("bücher")).await;
    world.run("start", "rival").await.is("failed/domain_taken");
    assert!(world.inventory("rival").await.is_empty());
    world.run("apply_rule", "web").await.is("succeeded");
    world.run("start", "rival").await.is("succeeded");
}

#[tokio::test]
async fn ports_open_and_close_on_a_closed_service() {
    let world = World::with(&format!("{{id: web, {WEB}, http_rules: [{{domain: NAME.test}}]}}")).await;
    world
        .run_with("apply_rule", json!({"service_id": "web", "action": "port-open", "port": 8080}))
        .await
        .is("succeeded");
    assert_eq!(world.inventory("web").await, ["services"]);
    world.sql("update towline.ports set is_inner = false, is_outer = false").await;
    world.run_with("apply_rule", json!({"service_id": "web", "action": "port-close"})).await.is("succeeded");
    assert!(world.inventory("web").await.is_empty());
    world.sql("update towline.ports set is_outer = true").await;
    world.run("start", "web").await.is("succeeded");
    until_page(INGRESS, Some(&format!("{}.test", world.name)), "v1").await;
}

#[tokio::test]
async fn a_plugin_sees_its_new_config_in_the_same_pod() {
    let world = World::with(&format!(
        r#"{{id: web, {WEB}, config_files: [{{path: /etc/a, content: shared}}], volumes: [{{name: v, path: /v, type: memory}}], plugins: [
            {{id: prepare, kind: init, image: localhost/pause:1, command: [sh, -c, 'echo $WORD >/v/a'], env: [{{name: WORD, value: ready}}]}},
            {{id: shipper, image: localhost/pause:1, memory: 24, config: {{level: info}}}}]}}"#
    ))
    .await;
    world.run("start", "web").await.is("succeeded");
    let config =
        async || world.exec("web", Some("plugin-shipper"), "cat /v/a /etc/a /etc/towline/plugin/config.json").await;
    assert_eq!(config().await, "ready\nshared{\"level\":\"info\"}");
    let (pods, inventory) = (world.pod_uids("web").await, world.inventory("web").await);

    world.sql(r#"update towline.plugins set config = '{"level": "debug"}', image = 'other'; update towline.config_files set content = 'pending'"#).await;
    world.run("apply_plugin_config", "web").await.is("succeeded");
    assert!(world.object("pods", "web").await["metadata"]["annotations"]["towline/plugin-config"].is_string());
    until_equal(config, "ready\nshared{\"level\":\"debug\"}").await;
    assert_eq!((world.pod_uids("web").await, world.inventory("web").await), (pods, inventory));
    assert_eq!(world.object("pods", "web").await["status"]["initContainerStatuses"][1]["restartCount"], 0);
}

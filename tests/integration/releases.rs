//! Upgrades, scaling, rollbacks and the service model, on real pods.

use reqwest::Method;

use crate::support::{registry::Registry, *};

#[tokio::test]
async fn an_upgrade_and_a_restart_drop_no_request() {
    let world = World::with(&format!(
        "{{id: web, {WEB}, settle_seconds: 0, replicas: 2, http_rules: [{{domain: NAME.test}}]}}"
    ))
    .await;
    world.run("start", "web").await.is("succeeded");
    let (host, service) = (format!("{}.test", world.name), world.service_url("web").await);
    until_page(INGRESS, Some(&host), "v1").await;
    until_page(&service, None, "v1").await;
    let changes = async {
        world.sql("update towline.services set image = 'localhost/web:2', version = '2'").await;
        world
            .run_with("rolling_upgrade", json!({"service_id": "web", "deploy_version": "7"}))
            .await
            .is("succeeded")
            .notes("SQL has 2, which wins");
        world.run("restart", "web").await.is("succeeded");
    };
    let through_service = async { assert_all_served(&under_traffic(&service, None, changes).await) };
    let through_ingress = under_traffic(INGRESS, Some(&host), through_service).await;
    assert_all_served(&through_ingress);
    assert_eq!(through_ingress.last().unwrap().1, "v2");
}

#[tokio::test]
async fn a_bad_image_is_rolled_back_while_the_old_pods_serve() {
    let world = World::with(&format!("{{id: web, {WEB}}}")).await;
    world.run("start", "web").await.is("succeeded");
    let (url, pods) = (world.service_url("web").await, world.pod_uids("web").await);
    until_page(&url, None, "v1").await;
    let upgrade = async {
        let registry = Registry::new(&world).await;
        let missing = registry.image("missing:1");
        world.sql(&format!("update towline.services set image = '{missing}'")).await;
        let task = world
            .run("rolling_upgrade", "web")
            .await
            .is("failed/image_pull")
            .says(&format!("{missing}: not found"))
            .says("rolled back to release 1");
        assert_eq!((task.release, task.rolled_back_to), (Some(2), Some(1)));
    };
    assert_all_served(&under_traffic(&url, None, upgrade).await);
    assert_eq!(world.pod_uids("web").await, pods);
    world.run("rollback", "web").await.is("skipped").says("already undone");
    let history = world.cli_json("history web").await;
    let lines = Vec::from_iter(
        history.as_array().unwrap().iter().map(|it| format!("{} {} {}", it["number"], text(&it["cause"]), it["good"])),
    );
    assert_eq!(lines, ["3 automatic_rollback true", "2 rolling_upgrade false", "1 start true"]);
    assert_has(&world.cli("status web").await.ok(), "SQL differs: image");
}

#[tokio::test]
async fn scaling_ships_only_its_own_part() {
    let world = World::with(&format!("{{id: web, {WEB}, settle_seconds: 0, cpu: 100}}")).await;
    let configs = json!({"cpulimit": "300", "hostname": "kept", "hostnetwork": "true"});
    world
        .run_with("start", json!({"service_id": "web", "configs": configs}))
        .await
        .is("succeeded")
        .notes("ignored configs: hostnetwork");
    let first = world.pod_uids("web").await;
    world.sql("update towline.services set image = 'localhost/web:2', replicas = 2, memory = 48").await;
    world
        .run_with("horizontal_scaling", json!({"service_id": "web", "replicas": 9}))
        .await
        .is("succeeded")
        .notes("SQL has 2, which wins");
    let scaled = world.pod_uids("web").await;
    assert!(scaled.len() == 2 && scaled.is_superset(&first));

    world.cli("scale web 1 --wait").await.ok();
    world.run("vertical_scaling", "web").await.is("succeeded");
    let pod = world.object("pods", "web").await["spec"].take();
    assert_eq!(pod["containers"][0]["resources"]["limits"], json!({"cpu": "100m", "memory": "48Mi"}));
    assert_eq!(
        (text(&pod["containers"][0]["image"]), text(&pod["hostname"])),
        ("localhost/web:1".into(), "kept".into())
    );
    world.run("vertical_scaling", "web").await.is("skipped");
}

#[tokio::test]
async fn changed_config_rolls_the_pods_and_a_rollback_brings_the_old_back() {
    let service = |word: &str, replicas| {
        format!(
            "{{id: app, image: localhost/pause:1, min_ready_seconds: 0, settle_seconds: 0, replicas: {replicas},
               env: [{{name: PW, value: pw-{word}, secret: true}}],
               config_files: [{{path: /etc/a, content: file-{word}}}]}}"
        )
    };
    let world = World::with(&service("one", 1)).await;
    let seen = async || world.exec("app", None, "echo $PW $(cat /etc/a)").await;
    world.run("start", "app").await.is("succeeded");
    world.run("rollback", "app").await.is("failed/release_not_found");
    world.define(&service("two", 2)).await;
    let diff = world.cli("diff app").await.ok();
    assert!(
        diff.contains("+  replicas: 2")
            && diff.contains("file-two")
            && diff.contains("# delete Secret")
            && !diff.contains("cHct"),
        "{diff}"
    );

    world.cli("upgrade app --wait").await.ok();
    assert_eq!(seen().await, "pw-two file-two\n");
    assert_eq!(world.inventory("app").await, ["configmaps", "deployments", "pods", "pods", "secrets", "services"]);
    assert_has(&world.cli("diff app").await.ok(), "nothing would change");
    assert_eq!(world.run("rollback", "app").await.is("succeeded").rolled_back_to, Some(1));
    assert_eq!((seen().await, world.replicas("app").await), ("pw-two file-one\n".into(), json!(2)));
    world.run("rollback", "app").await.is("skipped");
    world.cli("rollback app --to 2 --wait").await.ok();
    assert_eq!(seen().await, "pw-two file-two\n");
}

#[tokio::test]
async fn retention_is_bounded_and_keeps_the_last_good_release() {
    let world = World::new().await;
    world.define("{id: app, image: localhost/pause:1, min_ready_seconds: 0}").await;
    world.worker(&[("TOWLINE_KEPT_RELEASES", "2")]).await;
    world.run("start", "app").await.is("succeeded");
    for version in 2..=6 {
        world.define(&format!("{{id: app, image: 'unseen:{version}', replicas: 0}}")).await;
        world.run("rolling_upgrade", "app").await.is("succeeded");
    }
    assert_eq!(world.column("select number from towline.releases order by 1").await, [1, 5, 6]);
}

#[tokio::test]
async fn an_upgrade_restores_what_was_deleted_or_edited_by_hand() {
    let world = World::with(&format!(
        "{{id: web, {WEB}, replicas: 0, config_files: [{{path: /a, content: a}}], http_rules: [{{domain: NAME.test}}]}}"
    ))
    .await;
    world.run("start", "web").await.is("succeeded");
    let state = async || {
        let [config, workload, ingress] =
            ["configmaps", "deployments", "ingresses"].map(|plural| world.object(plural, "web"));
        [
            config.await["data"].take(),
            workload.await["spec"].take(),
            world.own_service("web").await["spec"].take(),
            ingress.await["spec"].take(),
        ]
    };
    let (before, config) = (state().await, name(&world.object("configmaps", "web").await));
    world.kubectl("delete ingress --all").await;
    world.kubectl(&format!(r#"patch configmap {config} -p {{"data":{{"added":"x"}}}}"#)).await;
    world.kubectl(r#"patch service web -p {"spec":{"selector":{"added":"x"}}}"#).await;
    world.kubectl("set env deployment/web ADDED=x").await;
    world.kubectl("set image deployment/web main=localhost/web:2").await;
    world.kubectl("scale deployment/web --replicas 1").await;
    until_equal(
        async || world.value("select data #> '{spec,replicas}' from towline.resources where kind = 'Deployment'").await,
        1,
    )
    .await;
    assert_eq!(world.run("rolling_upgrade", "web").await.is("succeeded").release, Some(1));
    assert_eq!(state().await, before);
    world.run("rolling_upgrade", "web").await.is("skipped");
}

#[tokio::test]
async fn the_strategy_can_change_and_the_identity_cannot() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.run("start", "web").await.is("succeeded");
    for (strategy, expected) in [("recreate", "Recreate"), ("rolling", "RollingUpdate")] {
        world.sql(&format!("update towline.services set strategy = '{strategy}'")).await;
        world.run("rolling_upgrade", "web").await.is("succeeded");
        assert_eq!(world.object("deployments", "web").await["spec"]["strategy"]["type"], expected);
    }
    let version = async || world.object("deployments", "web").await["metadata"]["generation"].take();
    let before = version().await;
    for change in ["name: other", "kind: stateful"] {
        world.define(&format!("{{id: web, {IDLE}, {change}}}")).await;
        world.run("rolling_upgrade", "web").await.is("failed/immutable_change").says("another id");
    }
    assert_eq!(version().await, before);
    world.run("service_gc", "web").await.is("succeeded");
    world.run("start", "web").await.is("succeeded");
    assert_eq!(world.inventory("web").await, ["services", "services", "statefulsets"]);
}

#[tokio::test]
async fn towline_and_an_autoscaler_never_fight() {
    let service = |more: &str| {
        format!("{{id: app, image: localhost/pause:1, min_ready_seconds: 0, settle_seconds: 0, cpu: 50, {more}}}")
    };
    let rule = "autoscale: {min: 1, max: 4, cpu_percent: 70}";
    let world = World::with(&service("replicas: 2")).await;
    world.run("start", "app").await.is("succeeded");
    let pods = world.pod_uids("app").await;
    world.define(&service(&format!("replicas: 1, {rule}"))).await;
    world.run("refreshhpa", "app").await.is("succeeded");
    assert_eq!((world.replicas("app").await, world.pod_uids("app").await), (json!(2), pods));
    assert_eq!(
        world.object("horizontalpodautoscalers", "app").await["spec"]["metrics"][0]["containerResource"]["container"],
        "main"
    );

    // There is no metrics server, so the test scales as an autoscaler does.
    api(Method::PATCH, &format!("{}/app/scale", world.path("deployments")), Some(json!({"spec": {"replicas": 3}})))
        .await;
    world.run("horizontal_scaling", "app").await.is("skipped").notes("autoscaler");
    world.define(&service(&format!("replicas: 1, {rule}, env: [{{name: A}}]"))).await;
    world.run("rolling_upgrade", "app").await.is("succeeded").says("3 pods ready");
    world.run("rolling_upgrade", "app").await.is("skipped");
    world.sql("delete from towline.autoscaling").await;
    world.run("refreshhpa", "app").await.is("succeeded");
    assert_eq!(world.inventory("app").await, ["deployments", "pods", "services"]);
}

#[tokio::test]
async fn variables_reach_the_container_as_promised() {
    let odd = "$(DB_HOST) $$ ${DB_HOST:-y} ${UNKNOWN} $";
    let world = World::with(&format!(
        r#"{{id: db, {IDLE}, ports: [{{port: 5432, alias: DB}}],
             env: [{{name: PW, value: hunter2, scope: both, secret: true}},
                   {{name: PRIVATE, value: p}},
                   {{name: URL, value: "pg://${{DB_HOST}}:${{DB_PORT}}", scope: outer}}]}},
           {{id: app, image: localhost/pause:1, depends_on: [db], min_ready_seconds: 0, run_as_user: 1000,
             command: [sh, -c, 'trap exit TERM; echo "$0|$1" >/tmp/args; sleep 999 & wait'],
             args: ['{odd}', '-p${{PW}}'],
             env: [{{name: ODD, value: '{odd}'}}, {{name: MODE, value: '${{NOPE:http://a:1}}', expand: true}},
                   {{name: ZIP, value: 007}}],
             config_files: [{{path: /etc/app/a, content: '${{URL}} ${{PW}}'}}, {{path: /etc/b, content: '{odd}'}}]}},
           {{id: raw, image: localhost/pause:1, depends_on: [db], min_ready_seconds: 0, expand: false,
             env: [{{name: A, value: '${{DB_HOST}}'}}]}}"#
    ))
    .await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let script = "echo \"$ODD|$MODE|$ZIP|$PW|$PRIVATE|$DB_PORT|$(id -u)\"; \
                  cat /tmp/args /etc/app/a /etc/b; ls /var/run/secrets 2>/dev/null || true";
    let seen = world.exec("app", None, script).await;
    assert_eq!(seen, format!("{odd}|http://a:1|007|hunter2||5432|1000\n{odd}|-phunter2\npg://db:5432 hunter2{odd}"));
    assert_eq!(world.exec("raw", None, "echo $A").await, "${DB_HOST}\n");

    world.sql("update towline.env set value = 'hunter3' where name = 'PW'").await;
    world.run("rolling_upgrade", "db").await.is("succeeded").notes("out of date until they are upgraded: app, raw");
    let mut shown = world.kubectl("get all,configmaps -o json").await + &world.logs();
    for command in
        ["render app", "diff app", "diff app --json", "status app --json", "tasks --json", "history app --json"]
    {
        shown += &world.cli(command).await.ok();
    }
    shown += &world.value("select jsonb_agg(r)::text from towline.resources r").await.to_string();
    assert!(!shown.contains("hunter") && !shown.contains("aHVudGVy"));
}

#[tokio::test]
async fn pods_get_the_named_dns_service_and_their_placement() {
    let world = World::new().await;
    world.create_namespace(json!({})).await;
    let placement = "node_selector: {kubernetes.io/os: linux}, tolerations: [{key: gpu}]";
    world.define(&format!("{{id: app, image: localhost/pause:1, min_ready_seconds: 0, {placement}}}")).await;
    world.worker(&[("TOWLINE_POD_DNS", &format!("{}/dns", world.name)), ("TOWLINE_TOLERATIONS", "gpu")]).await;
    world.run("start", "app").await.is("failed/dns_unavailable").says("TOWLINE_POD_DNS");
    let dns = world.create("services", json!({"metadata": {"name": "dns"}, "spec": {"ports": [{"port": 53}]}})).await;
    let configs = json!({"host_legacy": "192.0.2.7", "selecthost": "node1", "selectnode": "node1"});
    world.run_with("start", json!({"service_id": "app", "configs": configs})).await.is("succeeded");
    let files = world.exec("app", None, "cat /etc/resolv.conf /etc/hosts").await;
    let search = format!("search {}.svc.cluster.local svc.cluster.local cluster.local", world.name);
    for line in
        [&format!("nameserver {}", text(&dns["spec"]["clusterIP"])), &search, "options ndots:5", "192.0.2.7\tlegacy"]
    {
        assert_has(&files, line);
    }
}

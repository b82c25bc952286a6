//! What others do to a service's objects is shown, and on request undone. What they may do is neither.

use std::time::{Duration, Instant};

use reqwest::Method;

use crate::support::{api_proxy::*, *};

const REPAIR: [(&str, &str); 1] = [("TOWLINE_DRIFT", "repair")];
const ROUTE: &str = "http_rules: [{domain: NAME.test}]";
const CONFIG: &str = "env: [{name: A, value: hunter2, secret: true}], config_files: [{path: /a, content: a}]";

async fn drift(world: &World, service: &str) -> String {
    text(&world.value(&format!("select drift from towline.service_status where service_id = '{service}'")).await)
}

async fn until_drift(world: &World, service: &str, part: &str) {
    let shown = async || Some(drift(world, service).await).map(|it| if it.contains(part) { part.into() } else { it });
    until_equal(shown, Some(part.to_owned())).await;
}

async fn status(world: &World, service: &str) -> String {
    let columns = "concat(status, ' ', ready_replicas, '/', replicas)";
    text(&world.value(&format!("select {columns} from towline.service_status where service_id = '{service}'")).await)
}

async fn repairs(world: &World, service: &str) -> Vec<Value> {
    let query =
        format!("select state from towline.tasks where type = 'converge' and service_id = '{service}' order by seq");
    world.column(&query).await
}

/// Defines a service whose drift comes later than any of what was done before, and so shows that none is coming.
const WITNESS: &str = "{id: witness, image: a, replicas: 0, drift: report}";

async fn until_all_is_judged(world: &World) {
    world.run("start", "witness").await.is("succeeded");
    world.kubectl("delete deployment witness").await;
    until_drift(world, "witness", "is missing").await;
    world.run("stop", "witness").await.is("succeeded");
    until_equal(async || drift(world, "witness").await, "").await;
}

/// Takes the events so far, and returns the drift that any of them had.
async fn drift_in_events(world: &World) -> Vec<Value> {
    until_equal(async || world.value("select count(*) from towline.outbox").await, 0).await;
    let mut drifts = Vec::new();
    while let Some(event) = world.try_take("listener").await {
        drifts.extend(Some(body(&event)["drift"].take()).filter(|drift| !drift.is_null()));
    }
    // Each change of a service's status repeats its drift.
    drifts.dedup();
    drifts
}

#[tokio::test]
async fn drift_shows_everywhere_and_costs_no_request() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {WEB}, replicas: 2, {ROUTE}}}")).await;
    world.define_other_tenant().await;
    let proxy = ApiProxy::new(&world).await;
    assert_has(&world.cli("drift").await.exits(1), "none is known");
    let worker = world.worker(&proxy.env()).await;
    world.run("start", "web").await.is("succeeded");
    until_equal(async || status(&world, "web").await, "running 2/2").await;
    until_equal(async || world.cli("drift").await.stdout, "no drift\n").await;
    world.listen(Some("status.*.web")).await;
    proxy.set(Meddling::None);

    let ingress = name(&world.object("ingresses", "web").await);
    let missing = format!("Ingress {ingress} is missing");
    world.kubectl("delete ingress --all").await;
    let event = body(&world.event("status.running.web").await);
    assert_eq!(["drift", "tenant_id", "previous"].map(|key| text(&event[key])), [&missing, &world.name, "running"]);
    for command in ["drift".to_owned(), format!("drift --tenant {}", world.name), "drift --json".into()] {
        assert_has(&world.cli(&command).await.exits(1), &missing);
    }
    world.cli(&format!("drift --tenant {}-other", world.name)).await.ok();
    assert_has(&world.cli("drift --tenant nobody").await.exits(1), "no tenant has the id");
    for command in ["status", "status web"] {
        assert_has(&world.cli(command).await.ok(), &missing);
    }
    for page in ["services?drifted=true", "api/v1/services?drifted=true"] {
        assert_has(&get(&format!("{}/{page}", worker.url), None).await.1, &missing);
    }
    assert_has(&get(&worker.url, None).await.1, "or with drift");
    until_equal(async || worker.metric("towline_drifted_services").await, 1.0).await;

    for (policy, shown) in [("'off'", ""), ("null", &missing)] {
        world.sql(&format!("update towline.services set drift = {policy}")).await;
        until_equal(async || drift(&world, "web").await, shown).await;
    }
    world.kubectl("scale deployment/web --replicas 1").await;
    until_equal(async || status(&world, "web").await, "some_abnormal 1/2").await;
    world.kubectl("scale deployment/web --replicas 0").await;
    until_equal(async || status(&world, "web").await, "abnormal 0/2").await;
    until_drift(&world, "web", "Deployment web has 0 replicas, released 2").await;
    world.kubectl("set image deployment/web main=localhost/web:2").await;
    until_drift(&world, "web", "by kubectl-set (image): image is localhost/web:2, released localhost/web:1").await;
    world.kubectl("delete deployment web").await;
    until_equal(async || drift(&world, "web").await, format!("Deployment web is missing; {missing}")).await;
    assert_eq!(status(&world, "web").await, "abnormal 0/2");
    assert_eq!(proxy.requests(), [""; 0]);
    assert_eq!(repairs(&world, "web").await, [""; 0]);
    // Only the service's own page asks the cluster, for the values.
    assert_has(&get(&format!("{}/services/web", worker.url), None).await.1, &missing);

    world.sql("update towline.services set drift = 'repair'").await;
    until_equal(async || status(&world, "web").await + &drift(&world, "web").await, "running 2/2").await;
    assert_eq!(repairs(&world, "web").await, ["succeeded"]);
    until_equal(async || worker.metric("towline_drifted_services").await, 0.0).await;
    assert_eq!(worker.metric("towline_drift_repairs_total").await, 1.0);
}

#[tokio::test]
async fn every_kind_of_edit_is_repaired_within_ten_seconds() {
    let world = World::new().await;
    let services = [
        ("workload", format!("{IDLE}, env: [{{name: A, value: a}}]")),
        ("set", format!("{IDLE}, kind: stateful")),
        ("service", format!("{IDLE}, ports: [{{port: 80}}]")),
        ("route", format!("{WEB}, replicas: 0, {ROUTE}")),
        ("secret", format!("{IDLE}, {CONFIG}")),
        ("config", format!("{IDLE}, {CONFIG}")),
        ("claim", format!("{IDLE}, volumes: [{{name: v, path: /v}}]")),
        ("scaler", "image: localhost/web:1, cpu: 10, autoscale: {max: 2, cpu_percent: 50}".into()),
        ("far", "kind: third_party, ports: [{port: 80}], endpoints: [{address: 10.245.0.1}]".into()),
        ("stopped", IDLE.into()),
    ];
    world.define(&services.each_ref().map(|(id, fields)| format!("{{id: {id}, {fields}}}")).join(",")).await;
    world.worker(&REPAIR).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let mut stopped = world.object("deployments", "stopped").await;
    stopped["metadata"] = json!({"name": "stopped", "labels": stopped["metadata"]["labels"]});
    world.run("stop", "stopped").await.is("succeeded");
    world.listen(Some("status.#")).await;

    let edits = [
        ("workload", "deployments", json!({"spec": {"template": {"metadata": {"annotations": null}}}}), "was edited"),
        ("set", "statefulsets", json!({"spec": {"minReadySeconds": 99}}), "(minReadySeconds)"),
        ("service", "services", json!({"spec": {"selector": {"added": "x"}}}), "(selector)"),
        ("route", "ingresses", json!({"spec": {"ingressClassName": "other"}}), "(ingressClassName)"),
        ("secret", "secrets", json!({"stringData": {"env.A": "hunter3"}}), "(data)"),
        ("config", "configmaps", json!({"data": null}), "was edited"),
        ("scaler", "horizontalpodautoscalers", json!({"spec": {"maxReplicas": 9}}), "(maxReplicas)"),
        ("far", "endpointslices", json!({"endpoints": [{"addresses": ["10.245.0.2"]}]}), "EndpointSlice far"),
    ];
    let mut originals = Vec::new();
    let content = |object: Value| ["spec", "data", "endpoints"].map(|part| object[part].clone());
    for (service, plural, patch, _) in &edits {
        let object = world.object(plural, service).await;
        let path = format!("{}/{}?fieldValidation=Strict", world.path(plural), name(&object));
        assert_eq!(api(Method::PATCH, &path, Some(patch.clone())).await.0, 200);
        originals.push(content(object));
    }
    world.create("deployments", stopped).await;
    world.kubectl("delete persistentvolumeclaims --all --wait=false").await;
    let edited = Instant::now();
    let repaired = "select count(distinct service_id) from towline.tasks where type = 'converge'";
    until_equal(async || world.value(repaired).await, services.len()).await;
    assert!(edited.elapsed() < Duration::from_secs(10), "{:?}", edited.elapsed());

    until_equal(async || world.value("select count(drift) from towline.service_status").await, 0).await;
    let said = json!(drift_in_events(&world).await).to_string();
    for ((service, plural, _, words), original) in edits.iter().zip(originals) {
        assert_eq!(content(world.object(plural, service).await), original, "{service}");
        assert_has(&said, words);
    }
    assert_has(&said, "Deployment stopped exists, though the service is stopped");
    assert!(!said.contains("hunter"), "{said}");
    assert_eq!(world.inventory("stopped").await, [""; 0]);
    assert_eq!(world.inventory("claim").await, ["deployments", "persistentvolumeclaims", "services"]);
}

/// Adds a sidecar and rewrites the image, in workloads and in pods. It stamps each workload anew at every write.
fn mesh(request: &Value) -> Result<Vec<Value>, String> {
    let is_pod = request["kind"]["kind"] == "Pod";
    let (containers, sidecar) =
        if is_pod { ("/spec/containers", "agent") } else { ("/spec/template/spec/containers", "proxy") };
    let mut patch = vec![json!({"op": "replace", "path": format!("{containers}/0/image"), "value": "localhost/web:2"})];
    if !request["object"].pointer(containers).unwrap().as_array().unwrap().iter().any(|it| it["name"] == sidecar) {
        let container = json!({"name": sidecar, "image": "localhost/pause:1"});
        patch.push(json!({"op": "add", "path": format!("{containers}/-"), "value": container}));
    }
    if !is_pod {
        patch.push(json!({"op": "add", "path": "/metadata/labels/mesh", "value": request["uid"]}));
    }
    Ok(patch)
}

async fn restart_by_hand(world: &World, service: &str) {
    world.kubectl(&format!("rollout restart deployment/{service}")).await;
    world.kubectl(&format!("rollout status deployment/{service} --timeout 50s")).await;
    until_equal(async || world.objects("pods", service).await.len(), 1).await;
}

#[tokio::test]
async fn webhooks_restarts_autoscalers_and_others_metadata_are_no_drift() {
    let world = World::new().await;
    let probed = "ports: [{port: 1}], endpoints: [{address: 10.245.0.1}], probes: {readiness: {tcp: true}}";
    world
        .define(&format!(
            "{{id: web, {WEB}, {ROUTE}, {CONFIG}}}, {{id: early, {WEB}}}, {{id: scaled, {WEB}}}, {WITNESS},
             {{id: far, kind: third_party, {probed}, timeout_seconds: 2}}"
        ))
        .await;
    world.worker(&REPAIR).await;
    world.listen(Some("status.#")).await;
    for service in ["early", "scaled"] {
        world.run("start", service).await.is("succeeded");
    }
    // Without metrics, an autoscaler still keeps to its bounds.
    world.kubectl("autoscale deployment/scaled --min 2 --max 3").await;
    world.run("start", "far").await.is("timed_out/no_healthy_endpoint");
    world.install_webhook(mesh).await;
    world.run("start", "web").await.is("succeeded");
    until_page(INGRESS, Some(&format!("{}.test", world.name)), "v2").await;
    assert_eq!(world.object("pods", "web").await["spec"]["containers"].as_array().unwrap().len(), 3);
    world.run("rolling_upgrade", "web").await.is("skipped");

    // The webhook came after `early`, so this is its first chance to change that.
    tokio::join!(restart_by_hand(&world, "web"), restart_by_hand(&world, "early"));
    for verb in ["label", "annotate"] {
        let kinds = "deployments,services,ingresses,secrets,configmaps,endpointslices";
        world.kubectl(&format!("{verb} {kinds} -l towline/service-id backup.example.com/seen=yes")).await;
    }
    until_equal(async || status(&world, "scaled").await, "running 2/2").await;
    let pods = world.pod_uids("web").await;
    until_all_is_judged(&world).await;
    assert_eq!(drift_in_events(&world).await, ["Deployment witness is missing"]);
    assert_eq!(world.value("select count(*) from towline.tasks where type = 'converge'").await, 0);
    world.run("rolling_upgrade", "web").await.is("skipped");

    // The second of these repairs has to write the workload.
    world.kubectl("delete ingress --all").await;
    until_equal(async || repairs(&world, "web").await, ["succeeded"]).await;
    world.kubectl(r#"patch deployment web -p {"spec":{"revisionHistoryLimit":9}}"#).await;
    until_equal(async || repairs(&world, "web").await, ["succeeded"; 2]).await;
    until_all_is_judged(&world).await;
    assert_eq!(drift(&world, "web").await, "");
    assert_eq!(world.pod_uids("web").await, pods);
}

#[tokio::test]
async fn a_controller_that_changes_it_back_wins_after_four_repairs_even_with_a_new_leader() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {WEB}, replicas: 0, {ROUTE}}}, {WITNESS}")).await;
    let first = world.worker(&REPAIR).await;
    world.run("start", "web").await.is("succeeded");
    world.worker(&REPAIR).await;
    let path = format!("{}/web", world.path("deployments"));
    let controller = tokio::spawn(async move {
        loop {
            api(Method::PATCH, &path, Some(json!({"spec": {"minReadySeconds": 99}}))).await;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    });
    let pause = "select round(extract(epoch from look_at - repaired_at)) from towline.drifts where service_id = 'web'";
    for (done, seconds) in [(2, 15), (3, 45)] {
        until_equal(async || (repairs(&world, "web").await.len(), world.value(pause).await), (done, json!(seconds)))
            .await;
        if done == 3 {
            first.signal("TERM").await;
            until_all_is_judged(&world).await;
        }
        assert_eq!(repairs(&world, "web").await.len(), done);
        world.sql("update towline.drifts set repaired_at = repaired_at - interval '1 min', look_at = now()").await;
    }
    until_drift(&world, "web", "no longer repaired, because 4 repairs did not last").await;
    assert_eq!(repairs(&world, "web").await.len(), 4);

    controller.abort();
    world.kubectl("delete ingress --all").await;
    until_equal(async || world.objects("ingresses", "web").await.len(), 1).await;
    until_equal(async || drift(&world, "web").await, "").await;
}

#[tokio::test]
async fn what_must_not_or_cannot_be_repaired_stays_shown() {
    let world = World::new().await;
    world.define(&format!("{{id: data, {WEB}, volumes: [{{name: v, path: /v}}]}}, {{id: banned, {IDLE}}}")).await;
    world.worker(&REPAIR).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.kubectl("delete persistentvolumeclaims --all --wait=false").await;
    let ban = |request: &Value| match &request["object"]["spec"]["template"]["spec"]["containers"][0]["image"] {
        image if image == "localhost/web:1" => Err("that image is banned".to_owned()),
        _ => Ok(Vec::new()),
    };
    world.install_webhook(ban).await;
    world.kubectl("set image deployment/banned main=localhost/web:2").await;
    until_true("a second repair follows", async || repairs(&world, "banned").await.len() > 1).await;
    assert_eq!(repairs(&world, "banned").await[0], "failed");
    assert_has(&drift(&world, "banned").await, "Deployment banned was edited");
    until_drift(&world, "data", "is being deleted; not repaired").await;
    assert_eq!(repairs(&world, "data").await, [""; 0]);
}

#[tokio::test]
async fn tasks_that_fail_or_are_cut_short_are_no_drift_and_a_start_that_timed_out_is_abnormal() {
    let world = World::new().await;
    let stuck = format!("{{id: stuck, {STUCK}, ports: [{{port: 1}}], timeout_seconds: 4}}");
    world.define(&format!("{{id: web, {WEB}, {ROUTE}, {CONFIG}}}, {stuck}, {WITNESS}")).await;
    let first = world.worker(&REPAIR).await;
    world.listen(Some("status.#")).await;
    let start = world.send("start", "stuck").await;
    world.run("start", "web").await.is("succeeded");
    assert_eq!(world.outcome(&start).await.state, "timed_out");
    until_equal(async || status(&world, "stuck").await, "abnormal 0/1").await;

    // The first worker's writes are never recorded, and the task is cancelled before another takes it over.
    world.define(&format!("{{id: web, {STUCK}, ports: [{{port: 9090, outer: true}}], {ROUTE}}}")).await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "ready 0/1").await;
    world.end_worker(&first, "TERM").await;
    world.cli(&format!("cancel {upgrade}")).await.ok();
    world.worker(&REPAIR).await;
    world.outcome(&upgrade).await.is("cancelled");
    until_all_is_judged(&world).await;
    assert_eq!(status(&world, "stuck").await, "abnormal 0/1");

    for kind in ["rollback", "stop"] {
        world.run(kind, "web").await.is("succeeded");
        until_all_is_judged(&world).await;
    }
    assert_eq!(drift_in_events(&world).await, ["Deployment witness is missing"]);
    assert_eq!(world.value("select count(*) from towline.tasks where type = 'converge'").await, 0);
}

#[tokio::test]
async fn a_reloaders_restart_is_never_undone_and_no_pod_keeps_the_old_password() {
    let world = World::new().await;
    world.worker(&REPAIR).await;
    world.create_namespace(json!({})).await;
    world.kubectl("create secret generic db --from-literal password=0").await;
    let borrowing = "env: [{name: PASSWORD, from_secret: {name: db, key: password}}]";
    // The old pod stays for longer than a repair takes to come.
    let web = format!("{{id: web, {WEB}, {borrowing}, settle_seconds: 0, min_ready_seconds: 4}}");
    world.define(&format!("{web}, {WITNESS}")).await;
    world.run("start", "web").await.is("succeeded");

    let rotate = async |password: &str, template: Value| {
        world.kubectl(&format!("patch secret db -p {}", json!({"stringData": {"password": password}}))).await;
        let patch = json!({"spec": {"template": template}});
        world.kubectl(&format!("patch deployment web --field-manager reloader -p {patch}")).await;
    };
    let assert_in_use = async |password: &str| {
        world.kubectl("rollout status deployment/web --timeout 50s").await;
        until_equal(async || world.objects("pods", "web").await.len(), 1).await;
        assert_eq!(world.exec("web", None, "echo -n $PASSWORD").await, password);
    };

    let variable = json!({"name": "STAKATER_DB_SECRET", "value": "1"});
    let annotations = json!({"reloader.stakater.com/last-reloaded-from": "1", "wave.pusher.com/config-hash": "1"});
    let marks = json!({
        "metadata": {"annotations": annotations},
        "spec": {"containers": [{"name": "main", "env": [variable]}]},
    });
    rotate("1", marks).await;
    until_equal(async || status(&world, "web").await.starts_with("upgrade"), true).await;
    assert_in_use("1").await;
    until_all_is_judged(&world).await;
    assert_eq!((drift(&world, "web").await, repairs(&world, "web").await), (String::new(), Vec::new()));

    // This repair writes the workload, and leaves the marks on it.
    let pods = world.pod_uids("web").await;
    world.kubectl(r#"patch deployment web -p {"spec":{"revisionHistoryLimit":9}}"#).await;
    until_equal(async || repairs(&world, "web").await, ["succeeded"]).await;
    assert_eq!(world.pod_uids("web").await, pods);

    rotate("2", json!({"metadata": {"annotations": {"example.com/unknown-reloader": "2"}}})).await;
    until_equal(async || repairs(&world, "web").await, ["succeeded"; 2]).await;
    assert_in_use("2").await;
    world.run("rolling_upgrade", "web").await.is("skipped");
}

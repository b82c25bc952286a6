//! With default settings no data is lost, and nothing changes that isn't ours or wasn't asked for.

use lapin::BasicProperties;
use reqwest::Method;

use crate::support::*;

const DATA: &str = "volumes: [{name: data, path: /data}]";

#[tokio::test]
async fn a_service_on_which_others_depend_keeps_its_data() {
    let world = World::with(&format!(
        "{{id: db, {IDLE}, {DATA}}}, {{id: a, {IDLE}, depends_on: [db]}}, {{id: b, {IDLE}, depends_on: [db]}}"
    ))
    .await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.run("service_gc", "db").await.is("failed/in_use").says("a, b");
    assert_has(&world.cli("delete db --wait").await.exits(1), "a, b");
    assert_eq!(world.inventory("db").await, ["deployments", "persistentvolumeclaims", "services"]);

    world.sql("update towline.services set name = 'renamed' where id = 'db'").await;
    let rename = world.run("rolling_upgrade", "db").await.is("failed/immutable_change");
    assert!(!rename.message.unwrap().contains("service_gc"));

    world.sql("delete from towline.dependencies").await;
    world.run("service_gc", "db").await.is("succeeded");
    assert!(world.inventory("db").await.is_empty());
}

#[tokio::test]
async fn removing_a_service_that_nothing_uses_ends_the_wait_for_its_pods() {
    let world = World::with(&format!("{{id: web, {STUCK}}}")).await;
    let start = world.send("start", "web").await;
    world.progress(&start, "ready 0/1").await;
    world.run("service_gc", "web").await.is("succeeded");
    world.outcome(&start).await.is("superseded").says("service_gc");
}

#[tokio::test]
async fn a_volume_never_has_two_writers_whichever_task_replaces_its_pod() {
    // It fails at once if another pod holds the volume, and lets go only a second after it is told to end.
    let command =
        "[sh, -c, 'mkdir /data/lock || exit 9; trap \"sleep 1; rmdir /data/lock; exit\" TERM; sleep 999 & wait']";
    let writer = |version: u8| {
        format!(
            "{{id: db, image: localhost/web:{version}, command: {command}, min_ready_seconds: 0, settle_seconds: 0,
               {DATA}}}"
        )
    };
    let world = World::with(&writer(1)).await;
    world.run("start", "db").await.is("succeeded");
    let assert_it_is_the_only_writer = async || {
        assert_eq!(world.object("deployments", "db").await["spec"]["strategy"]["type"], "Recreate");
        assert_eq!(world.object("pods", "db").await["status"]["containerStatuses"][0]["restartCount"], 0);
    };
    world.define(&writer(2)).await;
    world.run("rolling_upgrade", "db").await.is("succeeded");
    assert_it_is_the_only_writer().await;
    world.sql("update towline.services set memory = 64").await;
    world.run("vertical_scaling", "db").await.is("succeeded");
    assert_it_is_the_only_writer().await;
}

#[tokio::test]
async fn what_another_controller_owns_is_not_ours_whatever_its_labels() {
    let world = World::with(&format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}")).await;
    world.run("start", "web").await.is("succeeded");
    let gateway = world.create("configmaps", json!({"metadata": {"name": "gateway"}})).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gateway", "controller": true,
                       "uid": gateway["metadata"]["uid"]});
    let own = world.own_service("web").await;
    let labels = &own["metadata"]["labels"];
    let metadata = json!({"name": "proxy", "labels": labels, "ownerReferences": [owner]});
    world.create("services", json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}})).await;
    // Its pod never starts, so a rollout that counted it would never end.
    let pod = json!({"nodeSelector": {"no": "node"}, "containers": [{"name": "proxy", "image": "a"}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    world.create("deployments", json!({"metadata": metadata, "spec": spec})).await;
    until_equal(async || world.objects("pods", "web").await.len(), 1).await;
    let selector = own["spec"]["selector"].as_object().unwrap();
    assert!(selector.iter().any(|(key, value)| labels[key] != *value), "{selector:?} selects the proxy");

    world.sql("update towline.services set image = 'b'").await;
    for kind in ["rolling_upgrade", "stop", "service_gc"] {
        world.run(kind, "web").await.is("succeeded");
    }
    assert_eq!(world.kubectl("get services,deployments -o name").await, "service/proxy\ndeployment.apps/proxy\n");
}

#[tokio::test]
async fn a_namespace_stays_while_it_holds_what_someone_else_has_put_there() {
    let world = World::with(&format!("{{id: db, {IDLE}, {DATA}}}")).await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let workload = json!({"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": pod});
    for (plural, spec, named) in [("persistentvolumeclaims", claim, "claim"), ("deployments", workload, "Deployment")] {
        world.run("start", "db").await.is("succeeded");
        world.create(plural, json!({"metadata": {"name": "theirs"}, "spec": spec})).await;
        let deleted = world.run_with("delete_tenant", json!({"tenant_id": world.name})).await.is("succeeded");
        deleted.says(&format!("stays, because it holds {named} theirs"));
        assert!(world.inventory("").await.is_empty());
        assert_eq!(api(Method::GET, &format!("{}/theirs", world.path(plural)), None).await.0, 200);
        world.kubectl(&format!("delete {plural} theirs")).await;
    }
}

#[tokio::test]
async fn text_that_may_or_may_not_be_a_fallback_is_refused_with_its_place() {
    let file = |keys: &str| {
        format!("{{id: web, {IDLE}, config_files: [{{path: /etc/a, content: 'token=${{env:API_TOKEN}}'{keys}}}]}}")
    };
    let world = World::with("").await;
    let refusal = world.define_file(&world.file(&file(""))).await.exits(1);
    assert_has(&refusal, "config_files[0].content: /etc/a: `${NAME:text}` is ambiguous");

    world.deploy(&world.file(&file(", expand: false"))).await.ok();
    assert_has(&world.object("configmaps", "web").await["data"].to_string(), "token=${env:API_TOKEN}");
    world.sql("update towline.config_files set expand = null").await;
    world.run("rolling_upgrade", "web").await.is("failed/invalid_definition").says("/etc/a").says("is ambiguous");
}

#[tokio::test]
async fn a_task_that_could_overtake_is_rejected_and_doctor_sees_a_mix_of_priorities() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let publish = async |id: &str, priority: u8| {
        let stop = json!({"id": id, "type": "stop", "body": {"service_id": "web"}});
        world.publish(stop, BasicProperties::default().with_priority(priority)).await;
    };
    let start = world.send("start", "web").await;
    publish("urgent", 9).await;
    world.worker(&[]).await;
    world.outcome("urgent").await.is("rejected/bad_message").says("priority");
    world.outcome(&start).await.is("succeeded");
    assert!(!world.doctors_faults().await.contains_key("priorities"));

    publish("low", 1).await;
    world.outcome("low").await.is("succeeded");
    assert_has(&world.doctors_faults().await["priorities"], "1, 4");
}

//! Stateful services and their data.

use reqwest::Method;

use crate::support::*;

const DATA: &str = "{name: data, path: /data, size: 2Gi}";

fn stateful(volumes: &str) -> String {
    format!("{{id: db, kind: stateful, {WEB}, settle_seconds: 0, volumes: [{volumes}]}}")
}

#[tokio::test]
async fn data_survives_stop_start_and_upgrade() {
    let world = World::with(&stateful(&format!(
        "{DATA}, {{name: all, path: /all, type: shared}}, {{name: ram, path: /ram, type: memory}}"
    )))
    .await;
    world.run("start", "db").await.is("succeeded");
    assert_has(&world.exec("db", None, "echo kept >/data/a; echo too >/all/a; grep /ram /proc/mounts").await, "tmpfs");
    let own_name = world.exec("db", None, "hostname -f").await;
    until_true("the pod finds itself in DNS", async || {
        world.exec("db", None, &format!("nslookup {} || true", own_name.trim())).await.contains("Name:")
    })
    .await;
    world.run("stop", "db").await.is("succeeded");
    world.run("start", "db").await.is("succeeded");
    world
        .sql(
            "update towline.services set image = 'localhost/web:2';
             update towline.volumes set size = '3Gi' where name = 'all'",
        )
        .await;
    world.run("rolling_upgrade", "db").await.is("succeeded");
    assert_eq!(world.exec("db", None, "cat /data/a /all/a /www/index.html").await, "kept\ntoo\nv2\n");

    world.run("rollback", "db").await.is("succeeded");
    world.define(&stateful(DATA)).await;
    world
        .run("rolling_upgrade", "db")
        .await
        .is("succeeded")
        .notes("volume all is no longer mounted, and its claim is kept");
    let sizes = Vec::from_iter(
        world
            .objects("persistentvolumeclaims", "db")
            .await
            .iter()
            .map(|it| text(&it["spec"]["resources"]["requests"]["storage"])),
    );
    assert_eq!(sizes, ["3Gi", "2Gi"]);
}

#[tokio::test]
async fn what_cannot_change_in_place_is_refused_before_any_write() {
    let world = World::with(&stateful(DATA)).await;
    world.run("start", "db").await.is("succeeded");
    let refusals = [
        ("{name: data, path: /data, size: 1Gi}", "can't shrink"),
        ("{name: data, path: /data, size: 2Gi, storage_class: fast}", "storage class"),
        ("{name: data, path: /data, size: 2Gi, type: shared}", "change its type"),
        ("", "stop it, then start it"),
        ("{name: data, path: /data, size: 2Gi}, {name: more, path: /more}", "stop it, then start it"),
    ];
    for (volumes, reason) in refusals {
        world.define(&stateful(volumes)).await;
        assert_has(&world.cli("diff db").await.exits(1), reason);
        world.run("rolling_upgrade", "db").await.is("failed/immutable_change").says(reason);
    }
    assert_eq!(world.object("statefulsets", "db").await["metadata"]["generation"], 1);
    world.run("stop", "db").await.is("succeeded");
    world.run("start", "db").await.is("succeeded");
    assert_eq!(world.objects("persistentvolumeclaims", "db").await.len(), 2);
}

async fn requests(world: &World, service: &str) -> Vec<String> {
    let claims = world.objects("persistentvolumeclaims", service).await;
    claims.iter().map(|claim| text(&claim["spec"]["resources"]["requests"]["storage"])).collect()
}

/// The stack's class allows growth, and has no driver for it. So this says what one would.
async fn report_as_driver(world: &World, service: &str, status: Value) {
    for claim in world.objects("persistentvolumeclaims", service).await {
        let path = format!("{}/{}/status", world.path("persistentvolumeclaims"), name(&claim));
        let (code, answer) = api(Method::PATCH, &path, Some(json!({"status": status}))).await;
        assert_eq!(code, 200, "{answer}");
    }
}

#[tokio::test]
async fn a_stateful_services_volume_grows_in_place_and_its_capacity_is_reported() {
    let world = World::with(&stateful(DATA)).await;
    world.run("start", "db").await.is("succeeded");
    let pods = world.pod_uids("db").await;

    world.sql("update towline.volumes set size = '5Gi'").await;
    let short = "volume data has 2Gi of the 5Gi asked for";
    world.run("rolling_upgrade", "db").await.is("succeeded").says(short).says("no pod was replaced");
    world.run("rolling_upgrade", "db").await.is("skipped").notes(short);
    assert_has(&world.cli("status db").await.ok(), "2Gi of 5Gi");

    // The StatefulSet still has the first size, for new members too.
    world.cli("scale db 2 --wait").await.ok();
    assert_eq!(requests(&world, "db").await, ["5Gi", "5Gi"]);
    assert!(world.pod_uids("db").await.is_superset(&pods));

    let resizing = json!([{"type": "Resizing", "status": "True"}]);
    report_as_driver(&world, "db", json!({"conditions": resizing})).await;
    world.sql("update towline.volumes set size = '6Gi'; update towline.services set image = 'localhost/web:2'").await;
    let upgrade = world.send("rolling_upgrade", "db").await;
    world.progress(&upgrade, "of the 6Gi asked for").await;
    report_as_driver(&world, "db", json!({"conditions": null, "capacity": {"storage": "8Gi"}})).await;
    world.outcome(&upgrade).await.is("succeeded").says("volume data has 8Gi");

    // A growth is no change of pods, so a rollback goes past it.
    world.sql("update towline.volumes set size = '7Gi'").await;
    world.run("rolling_upgrade", "db").await.is("succeeded");
    world.run("rollback", "db").await.is("succeeded").says("localhost/web:2 to localhost/web:1");
    assert_eq!(requests(&world, "db").await, ["7Gi", "7Gi"]);
}

#[tokio::test]
async fn a_claim_that_cannot_grow_fails_its_task_with_the_cause() {
    let volume = |more: &str| format!("{IDLE}, volumes: [{{name: v, path: /v, {more}}}]");
    let world =
        World::with(&format!("{{id: fixed, {}}}, {{id: full, {}}}", volume("storage_class: NAME"), volume(""))).await;
    let classes = "/apis/storage.k8s.io/v1/storageclasses";
    let class = json!({"metadata": {"name": world.name}, "provisioner": "kubernetes.io/host-path"});
    assert_eq!(api(Method::POST, classes, Some(class)).await.0, 201);
    for service in ["fixed", "full"] {
        world.run("start", service).await.is("succeeded");
        until_equal(async || world.object("persistentvolumeclaims", service).await["status"]["phase"].take(), "Bound")
            .await;
    }
    let error = json!([{"type": "ControllerResizeError", "status": "True", "message": "the pool is full"}]);
    let stage = json!({"storage": "ControllerResizeInfeasible"});
    report_as_driver(&world, "full", json!({"conditions": error, "allocatedResourceStatuses": stage})).await;

    world.sql("update towline.volumes set size = '5Gi'").await;
    let refused = world.run("rolling_upgrade", "fixed").await;
    api(Method::DELETE, &format!("{classes}/{}", world.name), None).await;
    refused.is("failed/cluster_refused").says("must support resize");
    let failed = world.run("rolling_upgrade", "full").await.is("failed/volume_unavailable");
    failed.says("has 1Gi of the 5Gi asked for").says("the pool is full");

    world.sql("update towline.volumes set size = null").await;
    world.run("rolling_upgrade", "fixed").await.is("skipped");
    world.run("rolling_upgrade", "full").await.is("succeeded");
}

#[tokio::test]
async fn a_stateful_set_is_rolled_back_too() {
    let world = World::with(&format!("{{id: db, kind: stateful, {WEB}, replicas: 2}}")).await;
    world.run("start", "db").await.is("succeeded");
    world.sql("update towline.services set image = 'localhost/crash:1'").await;
    assert_eq!(world.run("rolling_upgrade", "db").await.is("failed/crash_loop").rolled_back_to, Some(1));
    let pods = world.objects("pods", "db").await;
    let states = Vec::from_iter(pods.iter().map(|pod| {
        (text(&pod["spec"]["containers"][0]["image"]), pod["status"]["containerStatuses"][0]["ready"] == true)
    }));
    assert_eq!(states, [("localhost/web:1".to_owned(), true), ("localhost/web:1".to_owned(), true)]);
}

#[tokio::test]
async fn recreate_never_runs_two_versions_of_a_stateful_service() {
    let script = "trap 'echo down >>/log/a; exit' TERM; echo up >>/log/a; sleep 999 & wait";
    let world = World::with(&format!(
        r#"{{id: db, kind: stateful, strategy: recreate, replicas: 2, image: localhost/pause:1, min_ready_seconds: 1,
             settle_seconds: 0,
            command: [sh, -c, "{script}"], volumes: [{{name: log, path: /log, type: shared}}]}}"#
    ))
    .await;
    world.run("start", "db").await.is("succeeded");
    world.run("restart", "db").await.is("succeeded");
    assert_eq!(world.exec("db", None, "echo $(cat /log/a)").await, "up up down down up up\n");
}

#[tokio::test]
async fn two_services_share_a_volume_whose_owner_stays_for_as_long_as_it_is_mounted() {
    let reader = |volumes: &str| format!("{{id: reader, {WEB}, settle_seconds: 0, volumes: [{volumes}]}}");
    let volumes = "[{name: media, path: /media, type: shared}, {name: own, path: /own}]";
    let world =
        World::with(&format!("{{id: writer, name: uploads, {WEB}, settle_seconds: 0, volumes: {volumes}}}")).await;
    world.define_other_tenant().await;
    world
        .sql(
            "insert into towline.volumes (service_id, name, path, type) values ('other', 'media', '/m', 'shared');
             insert into towline.volumes (service_id, name, path, \"from\") values ('other', 'v', '/v', 'writer')",
        )
        .await;

    let mistakes = [
        ("from: reader", "name another service"),
        ("from: writer, size: 2Gi", "no `size`"),
        ("from: writer, type: memory", "no other `type`"),
    ];
    for (fields, words) in mistakes {
        let file = world.file(&reader(&format!("{{name: media, path: /in, {fields}}}")));
        assert_has(&world.define_file(&file).await.exits(1), words);
    }
    let refusals = [
        ("name: media, from: nobody", "failed/invalid_definition", "has no service nobody"),
        ("name: media, from: other", "failed/invalid_definition", "has no service other"),
        ("name: own, from: writer", "failed/invalid_definition", "has no volume own of `type: shared`"),
        ("name: media, from: writer", "failed/volume_unavailable", "start or upgrade that service first"),
    ];
    for (fields, outcome, words) in refusals {
        world.define(&reader(&format!("{{path: /in, {fields}}}"))).await;
        world.run("start", "reader").await.is(outcome).says(words);
    }

    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.exec("writer", None, "echo seen >/media/a").await;
    assert_eq!(world.exec("reader", None, "cat /in/a").await, "seen\n");
    assert_eq!(world.object("deployments", "reader").await["spec"]["strategy"]["type"], "RollingUpdate");
    world.run("rolling_upgrade", "reader").await.is("skipped");

    assert_has(&world.cli("delete writer").await.exits(1), "have a volume `from` it: reader");

    // First the rows hold the owner back, and then the pod that still runs.
    world.run("service_gc", "reader").await.is("succeeded");
    assert_eq!(world.exec("writer", None, "cat /media/a").await, "seen\n");
    world.run("service_gc", "writer").await.is("failed/in_use").says("the service: reader;");
    world.run("start", "reader").await.is("succeeded");
    world.define(&reader("")).await;
    world.run("service_gc", "writer").await.is("failed/in_use").says("the service: reader;");
    world.run("stop", "reader").await.is("succeeded");
    world.run("service_gc", "writer").await.is("succeeded");
}

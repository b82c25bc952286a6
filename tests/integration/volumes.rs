//! Stateful services and their data.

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
        ("{name: data, path: /data, size: 5Gi}", "stop it, then start it"),
    ];
    for (volumes, reason) in refusals {
        world.define(&stateful(volumes)).await;
        assert_has(&world.cli("diff db").await.exits(1), reason);
        world.run("rolling_upgrade", "db").await.is("failed/immutable_change").says(reason);
    }
    assert_eq!(world.object("statefulsets", "db").await["metadata"]["generation"], 1);
    world.run("stop", "db").await.is("succeeded");
    world.run("start", "db").await.is("succeeded");
    assert_eq!(world.object("persistentvolumeclaims", "db").await["spec"]["resources"]["requests"]["storage"], "5Gi");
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

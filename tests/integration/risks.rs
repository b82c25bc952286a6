//! An outcome warns of what works as it was asked to, and may still do harm.

use crate::support::*;

fn said(task: Task) -> String {
    task.message.unwrap() + &task.notes.concat()
}

#[tokio::test]
async fn a_volume_with_two_writers_is_warned_of() {
    let world = World::with("").await;
    let service = |fields: &str| {
        let pod = "image: localhost/pause:1, min_ready_seconds: 0, settle_seconds: 0";
        format!("{{id: app, {pod}, volumes: [{{name: data, path: /data}}], {fields}}}")
    };
    let file = world.file(&service("strategy: rolling"));
    for command in ["define -f -", "deploy -f -"] {
        let printed = world.cli_with(command, &[], file.as_bytes()).await;
        assert_has(&printed.stderr, "warning: service app: volume data has two writers");
        assert_has(&printed.exits(0), "`strategy: recreate`");
    }
    world.run("restart", "app").await.is("succeeded").notes("two writers").notes("`strategy: recreate`");
    assert!(!said(world.run("horizontal_scaling", "app").await).contains("writers"));
    assert_has(&world.cli("scale app 2 --wait").await.ok(), "volume data has up to 2 writers at once");
    assert_eq!(world.define_file(&world.file(&service("memory: 32"))).await.stderr, "");
}

#[tokio::test]
async fn every_way_back_names_the_dependencies_whose_exports_have_changed() {
    let exporter = |id: &str| {
        format!("{{id: {id}, {IDLE}, env: [{{name: {id}_PW, value: hunter2, scope: outer, secret: true}}]}}")
    };
    let web = |fields: &str| format!("{{id: web, {fields}, depends_on: [db, cache], settle_seconds: 0}}");
    let world = World::with(&[exporter("db"), exporter("cache"), web(WEB)].join(", ")).await;
    world.run("start", "web").await.is("succeeded");
    world.sql("update towline.env set value = 'hunter3' where service_id = 'db'").await;
    let warns = |task: Task, release: i32| {
        let warning = format!("the exports of db have changed since release {release}, which has the old ones");
        let message = said(task.notes(&warning).notes("`apply_env`"));
        assert!(!message.contains("cache") && !message.contains("hunter"), "{message}");
    };

    world.define(&web("image: Not/Valid, ports: [{port: 8080, outer: true}]")).await;
    warns(world.run("rolling_upgrade", "web").await.is("failed/image_pull"), 1);

    world.define(&web(&format!("{WEB}, node_selector: {{zone: moon}}"))).await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "can't be scheduled").await;
    world.cli(&format!("cancel {upgrade}")).await.ok();
    warns(world.run("horizontal_scaling", "web").await.is("succeeded"), 3);

    world.define(&web(WEB)).await;
    assert!(!said(world.run("rolling_upgrade", "web").await.is("succeeded")).contains("exports"));
    warns(world.run_with("rollback", json!({"service_id": "web", "secrets": true})).await.is("succeeded"), 5);

    // A dependency's bad row stands in nobody's way.
    world.sql("update towline.env set value = repeat('x', 9000000) where service_id = 'cache'").await;
    let rollback = world.run_with("rollback", json!({"service_id": "web", "release": 6, "secrets": true})).await;
    rollback.is("succeeded").notes("the exports of cache can't be read");
}

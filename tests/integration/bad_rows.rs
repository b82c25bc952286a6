//! A row that can't be released fails only the tasks that take it.

use crate::support::*;

const PLUGIN: &str = "plugins: [{id: p, image: localhost/pause:1}]";

fn nested(depth: usize) -> String {
    format!("(repeat('[', {depth}) || repeat(']', {depth}))::jsonb")
}

#[tokio::test]
async fn a_bad_row_harms_no_dependant_and_no_task_that_does_not_take_it() {
    let set_config = |config: &str| format!("update towline.plugins set config = {config} where service_id = 'db'");
    let cases = [
        (set_config(r#"'{"n": 1e400}'"#), "plugins: the config of p has a number that is out of range"),
        (set_config(r#"'{"n": 5e308}'"#), "plugins[0].config.n: number out of range"),
        (set_config(&nested(123)), "plugins[0].config: it is nested over 122 deep"),
        (set_config(&nested(130)), "plugins[0].config: it is nested over 122 deep"),
        (set_config(&nested(5000)), "plugins[0].config: it is nested over 122 deep"),
        (set_config("to_jsonb(repeat('x', 9000000))"), "plugins: together their configs have over 1000000 bytes"),
        ("insert into towline.env values ('db', 'HUGE', repeat('x', 9000000))".into(), "over 8 MiB"),
        ("update towline.services set args = array[repeat('x', 9000000)] where id = 'db'".into(), "over 8 MiB"),
    ];
    let world = World::with("").await;
    for (spoil, cause) in cases {
        world
            .define(&format!(
                "{{id: db, {IDLE}, {PLUGIN}, ports: [{{port: 1, alias: DB}}],
                   env: [{{name: A, value: a, scope: outer}}]}},
                 {{id: web, {IDLE}, depends_on: [db]}}"
            ))
            .await;
        world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
        world.sql(&spoil).await;

        world.run("rolling_upgrade", "db").await.is("failed/invalid_definition").says(cause);
        for kind in ["horizontal_scaling", "vertical_scaling", "refreshhpa", "apply_rule", "converge"] {
            world.run(kind, "db").await.is("skipped");
        }
        world.run("rolling_upgrade", "web").await.is("skipped");
        let status = world.cli_json("status").await.to_string();
        assert!(status.contains(cause) && status.contains(r#""pending":[]"#), "{status}");
        world.run_with("group_stop", json!({"tenant_id": world.name})).await.is("succeeded");
        world.sql("delete from towline.dependencies").await;
        world.run("service_gc", "db").await.is("succeeded");
    }
}

#[tokio::test]
async fn the_deepest_config_that_is_released_can_be_read_again() {
    let world = World::with(&format!("{{id: web, {IDLE}, {PLUGIN}}}")).await;
    world.sql(&format!("update towline.plugins set config = {}", nested(122))).await;
    world.run("start", "web").await.is("succeeded");
    world.run("rolling_upgrade", "web").await.is("skipped");
    world.run_with("rollback", json!({"service_id": "web", "release": 1})).await.is("skipped");
}

#[tokio::test]
async fn a_release_that_cannot_be_read_can_still_be_stopped_and_removed() {
    let world = World::with(&format!("{{id: web, {IDLE}, {PLUGIN}}}, {{id: next, {IDLE}}}")).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let spoil =
        "update towline.releases set spec = jsonb_set(spec, '{plugin_configs,p}', '1e400') where service_id = 'web'";
    world.sql(spoil).await;
    assert_has(&world.cli("status").await.ok(), "stored JSON can't be read");
    world.run("stop", "web").await.is("succeeded");
    world.run("service_gc", "web").await.is("succeeded");
}

#[tokio::test]
async fn a_dependant_reads_the_exports_and_what_they_are_expanded_from() {
    let env = "{name: URL, value: '${NONE:${HOST}}/${a.b-c}', scope: outer, expand: true},
               {name: HOST, value: '${ZONE}.test'},
               {name: ZONE, value: db}, {name: a.b-c, value: x}, {name: UNUSED, value: '${ZONE}'}";
    let world = World::with(&format!("{{id: db, {IDLE}, env: [{env}]}}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    assert_eq!(
        world.column("select name from towline.exported_env('db') order by 1").await,
        ["HOST", "URL", "ZONE", "a.b-c"]
    );
    world.run("start", "web").await.is("succeeded");
    let workload = world.object("deployments", "web").await;
    assert_eq!(
        workload["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([{"name": "URL", "value": "db.test/x"}])
    );
}

#[tokio::test]
async fn an_object_too_large_for_the_cluster_is_a_refusal() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    // In turn these pass the limits of etcd, of the API server's etcd client, and of a request.
    for bytes in [1_800_000, 2_500_000, 7_000_000] {
        world.sql(&format!("update towline.services set args = array[repeat('x', {bytes})]")).await;
        world.run("start", "web").await.is("failed/cluster_refused").says("large").cost_no_attempt();
    }
}

//! A later version can add a column and a release field. The workers that run neither break nor drop them.

use crate::support::*;

const TABLES: [&str; 17] = [
    "tenants",
    "certificates",
    "services",
    "dependencies",
    "ports",
    "env",
    "config_files",
    "volumes",
    "probes",
    "node_selectors",
    "tolerations",
    "autoscaling",
    "http_rules",
    "tcp_rules",
    "plugins",
    "plugin_env",
    "endpoints",
];

/// Between them, these have a row in every table. The autoscaling rule has a service of its own,
/// which is not started, because it would need a pod.
fn file(world: &World) -> String {
    let services = world.file(&format!(
        "{{id: far, kind: third_party, ports: [{{port: 80, alias: FAR}}], endpoints: [{{address: {NODE_IP}}}]}},
         {{id: scaled, {IDLE}, memory: 32, autoscale: {{max: 2, memory_percent: 90}},
           env: [{{name: SHARED, value: a, scope: outer}}]}},
         {{id: web, {WEB}, replicas: 0, depends_on: [far, scaled], env: [{{name: A, value: a}}],
           config_files: [{{path: /etc/app.conf, content: a}}], volumes: [{{name: v, path: /v, type: memory}}],
           probes: {{readiness: {{http: /}}}}, node_selector: {{a: b}}, tolerations: [{{key: a}}],
           http_rules: [{{domain: NAME.test, certificate: c}}], tcp_rules: [{{port: 8080}}],
           plugins: [{{id: p, image: localhost/pause:1, config: {{a: 1}}, env: [{{name: B, value: b}}]}}]}}"
    ));
    let pem = |name| std::fs::read_to_string(stack_file(name)).unwrap();
    let certificate = json!({"id": "c", "certificate": pem("tls/server.crt"), "private_key": pem("tls/server.key")});
    format!("{services}certificates: [{certificate}]\n")
}

/// What each of the four readers returns for each service.
async fn readings(world: &World) -> Vec<Value> {
    let query = "select json_build_array(
                     towline.definition(id),
                     towline.snapshot(id) -> 'defined',
                     towline.definition_parts(array[id::text], '{plugin_configs,exports}'),
                     towline.read_definitions(array[id::text], '{pod,network,plugin_configs,exports}', 1000000))
                 from towline.services order by id";
    world.column(query).await
}

#[tokio::test]
async fn a_column_that_a_worker_does_not_know_changes_nothing_for_it() {
    for program in [CURRENT_PROGRAM.into(), released_file("towline")] {
        let mut world = World::upgraded().await;
        world.program = program;
        world.define_file(&file(&world)).await.ok();
        world.worker(&[]).await;
        let before = readings(&world).await;

        for table in TABLES {
            assert_ne!(world.value(&format!("select count(*) from towline.{table}")).await, 0, "{table} is empty");
            world.sql(&format!("alter table towline.{table} add later text not null default 'a'")).await;
        }
        if world.program != *CURRENT_PROGRAM {
            // The released `define` writes a null into every column of this table that it doesn't know.
            world.sql("alter table towline.services alter later drop not null").await;
        }

        world.define_file(&file(&world)).await.ok();
        assert_eq!(readings(&world).await, before);
        for service in ["far", "web"] {
            world.run("start", service).await.is("succeeded");
        }
    }
}

/// The migration that the architecture page asks for, for a new field `later` of a service.
async fn add_a_field(world: &World) {
    let reader = text(&world.value("select pg_get_functiondef('towline.definition_parts'::regproc)").await);
    let with_the_field = reader.replacen(
        "from towline.services s where",
        "|| jsonb_strip_nulls(jsonb_build_object('later', s.later)) from towline.services s where",
        1,
    );
    assert_ne!(reader, with_the_field);
    world
        .sql(&format!(
            "alter table towline.services add later text;
             {with_the_field};
             create or replace function towline.newest_format() returns integer language sql immutable return 3;
             create or replace function towline.definition_format(service text) returns integer language sql stable
                 return case when exists (select from towline.services where id = service and later is not null)
                             then 3 else 1 end"
        ))
        .await;
}

#[tokio::test]
async fn a_worker_leaves_a_service_that_uses_a_newer_field_to_a_newer_worker() {
    for program in [CURRENT_PROGRAM.into(), released_file("towline")] {
        let mut world = World::upgraded().await;
        world.define(&format!("{{id: plain, {IDLE}}}, {{id: defined, {IDLE}}}, {{id: released, {IDLE}}}")).await;
        world.program = program;
        let worker = world.worker(&[]).await;
        world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
        add_a_field(&world).await;
        // One service has the field only in its row. A newer worker has put it into the other's release.
        world
            .sql(
                r#"update towline.services set later = 'a' where id = 'defined';
                   update towline.releases set spec = spec || '{"later": "a"}' where service_id = 'released';
                   update towline.service_states set format = 3 where service_id = 'released';
                   update towline.services set image = 'b'"#,
            )
            .await;

        let left = [world.send("rolling_upgrade", "defined").await, world.send("restart", "released").await];
        world.run("rolling_upgrade", "plain").await.is("succeeded");
        until_equal(async || world.value("select count(*) from towline.tasks where format = 3").await, 2).await;
        for task in &left {
            assert_eq!(world.task(task).await.unwrap().is("queued").lease, 0);
        }
        let fields = "select spec -> 'later' from towline.releases where service_id <> 'plain' order by service_id";
        assert_eq!(world.column(fields).await, [Value::Null, "a".into()]);
        if world.program == *CURRENT_PROGRAM {
            worker.until_logged("needs format 3, and no worker that is new enough has taken it").await;
            assert_has(&world.cli("status defined").await.ok(), "format 3, which takes a newer Towline");
        }
        let claim = "select towline.claim_fairly('new', 1, '{restart}', 3, '1 hour', '0', '', '{}', 0) -> 0 -> 'id'";
        assert_eq!(world.value(claim).await, left[1]);
    }
}

#[tokio::test]
async fn a_field_that_is_set_after_the_claim_is_not_dropped_either() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    add_a_field(&world).await;
    // The claim then sees the service as it was before its row was changed.
    world
        .sql(
            "update towline.services set later = 'a';
             create or replace function towline.format_needed(task towline.tasks) returns integer
                 language sql return 1",
        )
        .await;
    world.worker(&[]).await;
    let start = world.send("start", "web").await;
    world.progress(&start, "takes a newer Towline").await.is("queued").cost_no_attempt();
    assert_eq!(world.value("select format from towline.tasks").await, 3);
}

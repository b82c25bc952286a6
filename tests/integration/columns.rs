//! A later migration can add a column to a definition table without breaking the workers that run.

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
                     towline.definition_parts(id, '{plugin_configs,exports}'),
                     towline.read_definition(id, '{pod,network,plugin_configs,exports}', 1000000))
                 from towline.services order by id";
    world.column(query).await
}

#[tokio::test]
async fn a_column_that_a_worker_does_not_know_changes_nothing_for_it() {
    for program in [CURRENT_PROGRAM.into(), released_file("towline")] {
        let mut world = World::new().await;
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

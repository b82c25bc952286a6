//! The roles that were given rights under a released version keep working.

use super::*;

/// Writes and reads every table that the released grants cover, and so fires every trigger.
async fn act_as_the_platform(world: &World, tenant: &str) {
    let statements = r#"
        set local role NAME;
        insert into towline.tenants (id) values ('ID');
        update towline.tenants set namespace = 'ID-moved' where id = 'ID';
        insert into towline.certificates values ('ID', 'ID', 'chain', 'key');
        insert into towline.services (id, tenant_id, image, replicas)
        values ('ID', 'ID', 'a', 0), ('ID-db', 'ID', 'a', 0);
        insert into towline.dependencies values ('ID', 'ID-db');
        insert into towline.ports (service_id, port, is_outer) values ('ID', 80, true);
        insert into towline.env values ('ID', 'A', 'a');
        insert into towline.config_files values ('ID', '/a', 'a');
        insert into towline.volumes values ('ID', 'v', '/v', 'memory');
        insert into towline.probes values ('ID', 'readiness', '/');
        insert into towline.node_selectors values ('ID', 'a', 'b');
        insert into towline.tolerations values ('ID', 'a');
        insert into towline.autoscaling values ('ID', 1, 2, 50);
        insert into towline.http_rules (service_id, domain, port)
        values ('ID', 'a.ID.test', 80), ('ID', '*.ID.test', 80);
        insert into towline.tcp_rules values ('ID', 80);
        insert into towline.plugins (service_id, id, image) values ('ID', 'p', 'a');
        insert into towline.plugin_env values ('ID', 'p', 'A', 'a');
        insert into towline.endpoints values ('ID-db', '192.0.2.1');
        delete from towline.endpoints where service_id = 'ID-db';
        delete from towline.autoscaling where service_id = 'ID';
        update towline.services set image = 'b' where id = 'ID';
        update towline.http_rules set path = '/b' where service_id = 'ID';
        select towline.enqueue('start', '{"service_id": "ID"}');
        select * from towline.service_status, towline.mirror_health;
        select kind, name from towline.resources limit 1;
        select number, good from towline.releases limit 1;
        select * from towline.task_events limit 1;"#;
    world.sql(&statements.replace("ID", tenant)).await;
    let state = format!("select state from towline.tasks where service_id = '{tenant}'");
    until_equal(async || world.value(&state).await, "succeeded").await;
}

async fn the_platforms_grants_still_serve(version: Released) {
    let mut world = World::released(version).await;
    world.env.insert("TOWLINE_TOLERATIONS".into(), "a".into());
    world.sql("create role NAME").await;
    let grants = version.file("examples/publishers/grants.sql").display().to_string();
    let role = format!("-vrole={}", world.name);
    run("psql", &[&world.env["DATABASE_URL"], "-qX", "-vON_ERROR_STOP=1", &role, "-f", &grants]).await;
    let released = world.worker(&[]).await;
    act_as_the_platform(&world, &format!("{}-before", world.name)).await;
    world.end_worker(&released, "TERM").await;

    // A careful administrator's defaults must not take anything from the functions that are made anew.
    let owner = database_owner();
    world.sql(&format!("alter default privileges for role {owner} revoke execute on functions from public")).await;
    world.install_current();
    world.worker(&[]).await;
    act_as_the_platform(&world, &format!("{}-after", world.name)).await;
    let document = json!({"tenant": {"id": world.name}, "services": [{"id": "web", "image": "a", "replicas": 0}]});
    world.sql(&format!("set local role NAME; select towline.define('{document}')")).await;
    assert_has(&world.cli(&format!("delete --tenant {}-before --wait", world.name)).await.ok(), "deleted namespace");
}

#[tokio::test]
async fn the_platforms_grants_of_schema_7_still_serve() {
    the_platforms_grants_still_serve(Released::Schema7).await;
}

#[tokio::test]
async fn the_platforms_grants_of_schema_47_still_serve() {
    the_platforms_grants_still_serve(Released::Schema47).await;
}

#[tokio::test]
async fn a_role_that_could_run_a_release_runs_the_current_version_once_the_owner_has_migrated() {
    for version in [Released::Schema7, Released::Schema47] {
        let mut world = World::released(version).await;
        world
            .sql(
                "create role NAME login password 'secret'; grant usage on schema towline to NAME;
                 grant select, insert, update, delete on all tables in schema towline to NAME",
            )
            .await;
        world.install_current();
        let url = format!("postgres://{0}:secret@127.0.0.1/{0}", world.name);
        let owners_url = world.env.insert("DATABASE_URL".into(), url).unwrap();
        let worker = world.unready_worker(&[]).await;
        worker.until_lacking(&format!("run `towline migrate` as the role {}", database_owner())).await;
        world.cli_with("migrate", &[("DATABASE_URL", &owners_url)], b"").await.ok();
        worker.until_ready().await;
        let file = world.file(&format!("{{id: web, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}"));
        world.deploy(&file).await.ok();
        until_equal(async || world.cli("doctor").await.code, 0).await;
        world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok();
    }
}

#[tokio::test]
async fn functions_that_were_taken_from_everyone_stay_so() {
    let mut world = World::released(Released::Schema47).await;
    world
        .sql(
            "create role NAME; create role NAME_other; select towline.grant_access('NAME', 'write');
             revoke execute on all functions in schema towline from public;
             grant execute on all functions in schema towline to NAME",
        )
        .await;
    world.install_current();
    world.worker(&[("TOWLINE_TOLERATIONS", "a")]).await;
    let open = format!(
        "select proname from pg_proc
         where pronamespace = 'towline'::regnamespace and has_function_privilege('{}_other', oid, 'execute')",
        world.name
    );
    assert_eq!(world.column(&open).await, [""; 0]);
    act_as_the_platform(&world, &world.name).await;
}

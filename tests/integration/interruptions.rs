//! Every task type, killed at every one of its writes, ends as if nothing had happened.

use crate::support::{killing::Victim, *};

/// What the test can see of a service or tenant, without its id.
async fn observe(world: &World, id: &str) -> String {
    let workloads = [world.objects("deployments", id).await, world.objects("statefulsets", id).await].concat();
    let workloads = Vec::from_iter(workloads.iter().map(|it| {
        let main = &it["spec"]["template"]["spec"]["containers"][0];
        json!([
            it["spec"]["replicas"],
            main["image"],
            main["resources"],
            it["metadata"]["annotations"]["deployment.kubernetes.io/revision"]
        ])
    }));
    let data = Vec::from_iter(world.objects("configmaps", id).await.iter().map(|it| it["data"].to_string()))
        .into_iter()
        .collect::<std::collections::BTreeSet<_>>();
    let releases =
        world.column(&format!("select cause from towline.releases where service_id = '{id}' order by number")).await;
    let services = Vec::from_iter(world.objects("services", id).await.iter().map(|it| {
        let ports = it["spec"]["ports"].as_array().unwrap();
        json!([
            Vec::from_iter(ports.iter().map(|port| &port["targetPort"])),
            it["spec"]["selector"]["towline/revision"]
        ])
    }));
    let pods = Vec::from_iter(
        world
            .objects("pods", id)
            .await
            .iter()
            .map(|it| json!([it["spec"]["containers"][0]["image"], it["status"]["containerStatuses"][0]["ready"]])),
    );
    let stable = world.value(&format!("select stable from towline.service_states where service_id = '{id}'")).await;
    format!("{:?} {workloads:?} {services:?} {pods:?} {data:?} {releases:?} {stable}", world.inventory(id).await)
}

/// Runs a task undisturbed, and then on a second service with its worker killed at every write. `change` is SQL to
/// run first, in which `ID` is the service.
async fn survives(fields: &str, kind: &str, started: bool, change: &str, expected: &str) {
    let world = World::new().await;
    world.create_namespace(json!({})).await;
    let mut victim = Victim::new(&world, &[]).await;
    let prepare = async |id: &str| {
        world.define(&format!("{{id: {id}, {WEB}, {}}}", fields.replace("ID", id))).await;
        if started {
            world.run("start", id).await.is("succeeded");
        }
        world.sql(&change.replace("ID", id)).await;
        world.until_all_ended().await;
        json!({
            "service_id": id,
            "tenant_id": world.name,
            "services": [{"service_id": id}],
            "release": 1,
            "domain": id,
            "username": "u",
            "password": "p",
        })
    };

    world.run_with(kind, prepare("calm").await).await.is(expected);
    let undisturbed = observe(&world, "calm").await;
    let (outcome, kills) = victim.run_killed_at_every_write(kind, prepare("killed").await).await;
    outcome.is(expected);
    assert!(kills > 1, "only {kills} kills");
    assert_eq!(observe(&world, "killed").await, undisturbed);
}

const NEW_POD: &str = "update towline.services set image = 'b' where id = 'ID';
                       update towline.config_files set content = 'b' where service_id = 'ID'";
const ENQUEUE_UPGRADE: &str = r#"select towline.enqueue('rolling_upgrade', '{"service_id": "ID"}')"#;
const BAD_NODE_PORT: &str = "insert into towline.tcp_rules values ('ID', 8080, 'tcp', 'node_port', 1)";
const NEW_PLUGIN_CONFIG: &str = "update towline.plugins set config = '1' where service_id = 'ID'";

const NO_PODS: &str =
    "config_files: [{path: /a, content: a}], plugins: [{id: p, image: localhost/pause:1}], memory: 24,
                       replicas: 0, http_rules: [{domain: ID.NAME.test}]";

macro_rules! cases {
    ($fields:expr; $($name:ident: $kind:literal, $started:literal, $change:expr, $expected:literal;)*) => {$(
        #[tokio::test]
        async fn $name() {
            survives(&$fields, $kind, $started, &$change, $expected).await;
        }
    )*};
}

cases! {
    NO_PODS;
    start: "start", false, "", "succeeded";
    stop: "stop", true, "", "succeeded";
    restart: "restart", true, "", "succeeded";
    upgrade: "rolling_upgrade", true, NEW_POD, "succeeded";
    group_start: "group_start", false, "", "succeeded";
    group_stop: "group_stop", true, "", "succeeded";
    group_upgrade: "group_upgrade", true, NEW_POD, "succeeded";
    rollback: "rollback", true, format!("{NEW_POD}; {ENQUEUE_UPGRADE}"), "succeeded";
    refused_start: "start", false, BAD_NODE_PORT, "failed/cluster_refused";
    refused_upgrade: "rolling_upgrade", true, format!("{NEW_POD}; {BAD_NODE_PORT}"), "failed/cluster_refused";
    resize: "vertical_scaling", true, "update towline.services set memory = 32 where id = 'ID'", "succeeded";
    rule: "apply_rule", true, "update towline.http_rules set path = '/b' where service_id = 'ID'", "succeeded";
    plugin_config: "apply_plugin_config", true, NEW_PLUGIN_CONFIG, "succeeded";
    registry: "apply_registry_auth_secret", false, "", "succeeded";
    policy: "apply_tenant", true, r#"update towline.tenants set isolated = true, quota = '{"cpu": 1000}'"#, "succeeded";
    gc: "service_gc", true, "", "succeeded";
    delete_tenant: "delete_tenant", true, "", "succeeded";
    scale: "horizontal_scaling", true, "update towline.services set replicas = 1 where id = 'ID'", "succeeded";
    autoscale: "refreshhpa", true, "insert into towline.autoscaling values ('ID', 1, 2, null, 50)", "succeeded";
}

const NEW_IMAGE: &str = "update towline.services set image = 'localhost/web:2' where id = 'ID'";
const BAD_IMAGE: &str = "update towline.services set image = 'Not/Valid' where id = 'ID'";
const NEW_PORT: &str = "update towline.ports set port = 9090 where service_id = 'ID';
                        update towline.services set command = '{sh, -c, trap exit TERM; httpd -f -p 9090 & wait}'
                        where id = 'ID'";

cases! {
    "config_files: [{path: /a, content: a}], settle_seconds: 1";
    going_back_with_pods: "rolling_upgrade", true, BAD_IMAGE, "failed/image_pull";
    port_move_with_pods: "rolling_upgrade", true, NEW_PORT, "succeeded";
}

cases! {
    "kind: stateful, strategy: recreate, replicas: 2, memory: 32, autoscale: {min: 1, max: 3, memory_percent: 90},
     settle_seconds: 1";
    stateful_recreate_under_an_autoscaler: "rolling_upgrade", true, NEW_IMAGE, "succeeded";
}

cases! {
    "kind: stateful";
    stateful_going_back: "rolling_upgrade", true, BAD_IMAGE, "failed/image_pull";
    stateful_stop: "stop", true, "", "succeeded";
}

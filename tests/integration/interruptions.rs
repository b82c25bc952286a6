//! Every task type, killed at every one of its writes, ends as if nothing had happened.

use futures::future::join_all;

use crate::support::{killing::*, *};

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

#[derive(Debug)]
struct Case {
    fields: &'static str,
    kind: &'static str,
    is_started: bool,
    /// SQL to run first, in which `ID` is the service and its tenant.
    change: String,
    expected: &'static str,
}

impl Case {
    /// A task that succeeds on a running service without pods.
    fn new(kind: &'static str, change: &str) -> Self {
        Self { fields: NO_PODS, kind, is_started: true, change: change.into(), expected: "succeeded" }
    }

    fn closed(self) -> Self {
        Self { is_started: false, ..self }
    }

    fn of(self, fields: &'static str) -> Self {
        Self { fields, ..self }
    }

    fn ends(self, expected: &'static str) -> Self {
        Self { expected, ..self }
    }

    /// The service, its tenant and its namespace all get that id.
    async fn prepare(&self, world: &World, id: String) -> Target<'static> {
        let file = format!("{{tenant: {{id: ID}}, services: [{{id: ID, {WEB}, {}}}]}}", self.fields.replace('\n', " "));
        world.define_file(&file.replace("ID", &id)).await.ok();
        if self.is_started {
            world.run("start", &id).await.is("succeeded");
        }
        world.sql(&self.change.replace("ID", &id)).await;
        let body = json!({
            "service_id": id,
            "tenant_id": id,
            "services": [{"service_id": id}],
            "release": 1,
            "domain": id,
            "username": "u",
            "password": "p",
        });
        Target { kind: self.kind, body, namespace: id }
    }
}

/// Runs each task undisturbed, and on a second service with its worker killed at every write. The cases run side by
/// side, because one new worker then serves them all.
async fn all_survive(cases: &[Case]) {
    let world = World::new().await;
    let mut victim = Victim::new(&world, &[]).await;
    let prepare = async |role: &str| {
        let id = |number: usize| format!("{}-{role}{number}", world.name);
        join_all(cases.iter().enumerate().map(|(number, case)| case.prepare(&world, id(number)))).await
    };
    let (calm, killed) = tokio::join!(prepare("calm"), prepare("killed"));
    world.until_all_ended().await;

    let run_calmly = async |(case, target): (&Case, &Target<'_>)| {
        world.run_with(case.kind, target.body.clone()).await.is(case.expected);
        observe(&world, &target.namespace).await
    };
    let undisturbed = join_all(cases.iter().zip(&calm).map(run_calmly)).await;
    let outcomes = victim.run_killed_at_every_write(&killed).await;
    for (index, (outcome, kills)) in outcomes.into_iter().enumerate() {
        let case = &cases[index];
        outcome.is(case.expected);
        assert!(kills > 1, "only {kills} kills of {case:?}");
        assert_eq!(observe(&world, &killed[index].namespace).await, undisturbed[index], "{case:?}");
    }
}

const NEW_POD: &str = "update towline.services set image = 'b' where id = 'ID';
                       update towline.config_files set content = 'b' where service_id = 'ID'";
const ENQUEUE_UPGRADE: &str = r#"select towline.enqueue('rolling_upgrade', '{"service_id": "ID"}')"#;
const BAD_NODE_PORT: &str = "insert into towline.tcp_rules values ('ID', 8080, 'tcp', 'node_port', 1)";
const NEW_PLUGIN_CONFIG: &str = "update towline.plugins set config = '1' where service_id = 'ID'";
const NEW_POLICY: &str = r#"update towline.tenants set isolated = true, quota = '{"cpu": 1000}' where id = 'ID'"#;

const NO_PODS: &str =
    "config_files: [{path: /a, content: a}], plugins: [{id: p, image: localhost/pause:1}], memory: 24,
     replicas: 0, http_rules: [{domain: ID.test}]";

#[tokio::test]
async fn tasks_without_pods() {
    all_survive(&[
        Case::new("start", "").closed(),
        Case::new("stop", ""),
        Case::new("restart", ""),
        Case::new("rolling_upgrade", NEW_POD),
        Case::new("group_start", "").closed(),
        Case::new("group_stop", ""),
        Case::new("group_upgrade", NEW_POD),
        Case::new("rollback", &format!("{NEW_POD}; {ENQUEUE_UPGRADE}")),
        Case::new("start", BAD_NODE_PORT).closed().ends("failed/cluster_refused"),
        Case::new("rolling_upgrade", &format!("{NEW_POD}; {BAD_NODE_PORT}")).ends("failed/cluster_refused"),
        Case::new("vertical_scaling", "update towline.services set memory = 32 where id = 'ID'"),
        Case::new("apply_env", "select towline.set_env('ID', 'ADDED', 'a')"),
        Case::new("apply_rule", "update towline.http_rules set path = '/b' where service_id = 'ID'"),
        Case::new("apply_plugin_config", NEW_PLUGIN_CONFIG),
        Case::new("apply_registry_auth_secret", "").closed(),
        Case::new("apply_tenant", NEW_POLICY),
        Case::new("suspend_tenant", ""),
        Case::new("resume_tenant", r#"select towline.enqueue('suspend_tenant', '{"tenant_id": "ID"}')"#),
        Case::new("service_gc", ""),
        Case::new("delete_tenant", ""),
    ])
    .await;
}

const NEW_IMAGE: &str = "update towline.services set image = 'localhost/web:2' where id = 'ID'";
const BAD_IMAGE: &str = "update towline.services set image = 'Not/Valid' where id = 'ID'";
const NEW_PORT: &str = "update towline.ports set port = 9090 where service_id = 'ID';
                        update towline.services set command = '{sh, -c, trap exit TERM; httpd -f -p 9090 & wait}'
                        where id = 'ID'";

#[tokio::test]
async fn tasks_with_pods() {
    let stateless = "config_files: [{path: /a, content: a}], settle_seconds: 1";
    let recreated = "kind: stateful, strategy: recreate, replicas: 2, memory: 32, settle_seconds: 1,
                     autoscale: {min: 1, max: 3, memory_percent: 90}";
    all_survive(&[
        Case::new("horizontal_scaling", "update towline.services set replicas = 1 where id = 'ID'"),
        Case::new("refreshhpa", "insert into towline.autoscaling values ('ID', 1, 2, null, 50)"),
        Case::new("rolling_upgrade", BAD_IMAGE).of(stateless).ends("failed/image_pull"),
        Case::new("rolling_upgrade", NEW_PORT).of(stateless),
        Case::new("rolling_upgrade", NEW_IMAGE).of(recreated),
        Case::new("rolling_upgrade", BAD_IMAGE).of("kind: stateful").ends("failed/image_pull"),
        Case::new("stop", "").of("kind: stateful"),
    ])
    .await;
}

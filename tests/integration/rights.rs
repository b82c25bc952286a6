//! A worker under an account that lacks a right, and what it must have before it migrates.

use crate::support::*;

/// The ClusterRole of the Helm chart, bound to an account of the world's own, under which its workers then run.
struct Role {
    file: String,
    as_in_chart: Value,
}

impl Role {
    async fn of_chart(world: &mut World) -> Self {
        world.create_namespace(json!({})).await;
        let chart = repository_file("deploy/helm/towline");
        let template = ["template", "w", chart.to_str().unwrap(), "-n", &world.name, "-s", "templates/rbac.yaml"];
        let file = world.write_file("rbac.yaml", &run("helm", &template).await);
        world.kubectl(&format!("apply -f {file}")).await;
        let token = world.kubectl("create token w").await;
        world.env.insert("KUBECONFIG".into(), world.kubeconfig(API_SERVER, Some(token.trim())));
        let role = world.kubectl(&format!("get clusterrole towline:{}:w -o json", world.name)).await;
        let mut as_in_chart: Value = serde_json::from_str(&role).unwrap();
        as_in_chart["metadata"] = json!({"name": name(&as_in_chart)});
        Self { file, as_in_chart }
    }

    /// Grants all that the chart does, but for these verbs in the rules that have that resource.
    async fn withhold(&self, world: &World, verbs: &[&str], resource: &str) {
        let mut role = self.as_in_chart.clone();
        let rules = role["rules"].as_array_mut().unwrap();
        for rule in rules.iter_mut().filter(|rule| rule["resources"].as_array().unwrap().contains(&json!(resource))) {
            rule["verbs"].as_array_mut().unwrap().retain(|verb| !verbs.contains(&verb.as_str().unwrap()));
        }
        rules.retain(|rule| rule["verbs"] != json!([]));
        world.kubectl(&format!("replace -f {}", world.write_file("role.json", &role.to_string()))).await;
    }

    async fn grant_all(&self, world: &World) {
        self.withhold(world, &[], "").await;
    }

    async fn remove(self, world: &World) {
        world.kubectl(&format!("delete -f {}", self.file)).await;
    }
}

const ALL_VERBS: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
const WAITS_TO_MIGRATE: &str = "it is migrated once this worker has";

async fn has_schema(world: &World) -> bool {
    world.value("select to_regnamespace('towline') is not null").await == true
}

/// Waits until the API server, whose authorizer lags a little behind a change of the role, refuses something.
async fn until_doctor_says(world: &World, part: &str) {
    until_true(part, async || world.cli("doctor").await.stdout.contains(part)).await;
}

#[tokio::test]
async fn a_worker_migrates_only_once_it_has_the_broker_the_cluster_and_every_right() {
    let mut world = World::unmigrated().await;
    let role = Role::of_chart(&mut world).await;
    let no_cluster = world.kubeconfig("https://127.0.0.1:1", None);
    for (setting, lack) in [(("AMQP_URL", "amqp://127.0.0.1:1"), "broker"), (("KUBECONFIG", &*no_cluster), "cluster")] {
        let worker = world.unready_worker(&[setting]).await;
        worker.until_logged(&format!("{lack} is unavailable")).await;
        // Once all else is there, the schema and this lack are all that is left to name.
        until_equal(async || worker.readiness().await.1.lines().count(), 2).await;
        worker.until_lacking(WAITS_TO_MIGRATE).await;
    }

    role.withhold(&world, &["patch"], "namespaces").await;
    let lack = "this account may not patch namespaces";
    until_doctor_says(&world, lack).await;
    let worker = world.unready_worker(&[]).await;
    worker.until_lacking(lack).await;
    worker.until_logged(lack).await;
    worker.until_logged("broker is available").await;
    worker.until_lacking(WAITS_TO_MIGRATE).await;
    assert_has(&world.cli("status").await.exits(1), "run `towline migrate`");
    world.cli_with("migrate", &[("AMQP_URL", "amqp://127.0.0.1:1")], b"").await.exits(1);
    assert!(!has_schema(&world).await);

    role.grant_all(&world).await;
    worker.until_ready().await;
    assert!(has_schema(&world).await);
    role.remove(&world).await;
}

#[tokio::test]
async fn the_charts_role_is_enough_and_only_a_pool_with_a_gateway_needs_rights_on_those() {
    let mut world = World::new().await;
    let role = Role::of_chart(&mut world).await;
    role.withhold(&world, ALL_VERBS, "httproutes").await;
    let with_gateway = world.unready_worker(&[("TOWLINE_GATEWAY", "edge/public")]).await;
    with_gateway.until_lacking("create/patch/delete httproutes").await;

    world.worker(&[]).await;
    let tenant = "pod_security: baseline, isolated: true, quota: {cpu: 1}";
    let service = format!("{{id: idle, {IDLE}, spread: require}}");
    world.deploy(&format!("tenant: {{id: {}-other, {tenant}}}\nservices: [{service}]", world.name)).await.ok();
    world.run("service_gc", "idle").await.is("succeeded");
    assert_has(&world.cli("doctor").await.stdout, "has all that a worker needs");

    role.grant_all(&world).await;
    with_gateway.until_ready().await;
    role.remove(&world).await;
}

#[tokio::test]
async fn a_job_that_a_worker_may_not_watch_is_not_taken_for_deleted() {
    let mut world = World::new().await;
    let role = Role::of_chart(&mut world).await;
    let first = world.worker(&[]).await;
    world.deploy(&world.file(&format!("{{id: web, {IDLE}}}"))).await.ok();
    let task = world.enqueue("run", json!({"service_id": "web", "command": ["sleep", "600"]})).await;
    world.progress(&task, "running the command").await;

    role.withhold(&world, &["list", "watch"], "jobs").await;
    let lack = "list/watch jobs";
    until_doctor_says(&world, lack).await;
    let second = world.unready_worker(&[]).await;
    second.until_lacking(lack).await;
    world.end_worker(&first, "TERM").await;
    second.until_logged("store (Job) is unavailable").await;
    assert_eq!(world.task(&task).await.unwrap().state, "queued");
    until_doctor_says(&world, "no worker is ready").await;

    role.grant_all(&world).await;
    until_equal(async || world.task(&task).await.unwrap().state, "running").await;
    world.cli(&format!("cancel {task}")).await.ok();
    world.outcome(&task).await.is("cancelled").cost_no_attempt();
    role.remove(&world).await;
}

#[tokio::test]
async fn a_right_that_is_taken_away_pauses_a_clean_up_until_it_is_back() {
    let mut world = World::new().await;
    let role = Role::of_chart(&mut world).await;
    let worker = world.worker(&[("TOWLINE_MAX_ATTEMPTS", "1")]).await;
    let nightly = "{id: nightly, kind: job, image: 'localhost/pause:1', schedule: '0 0 1 1 *'}";
    world.deploy(&world.file(nightly)).await.ok();

    role.withhold(&world, ALL_VERBS, "cronjobs").await;
    until_doctor_says(&world, "delete cronjobs").await;
    let task = world.enqueue("service_gc", json!({"service_id": "nightly"})).await;
    worker.until_lacking("delete cronjobs").await;
    until_equal(async || world.task(&task).await.map(|task| task.state), Some("queued".to_owned())).await;
    assert_eq!(world.objects("cronjobs", "nightly").await.len(), 1);

    role.grant_all(&world).await;
    world.outcome(&task).await.is("succeeded").cost_no_attempt();
    assert!(world.objects("cronjobs", "nightly").await.is_empty());
    role.remove(&world).await;
}

#[tokio::test]
async fn the_released_version_serves_on_while_a_new_worker_lacks_a_right() {
    let mut world = World::released(Released::Schema47).await;
    let role = Role::of_chart(&mut world).await;
    role.withhold(&world, &["list"], "nodes").await;
    until_doctor_says(&world, "`spread: require`").await;
    world.define(&format!("{{id: idle, {IDLE}}}")).await;
    world.worker(&[]).await;

    world.install_current();
    let new = world.unready_worker(&[]).await;
    new.until_lacking("this account may not list nodes").await;
    new.until_logged("broker is available").await;
    world.run("start", "idle").await.is("succeeded");
    assert_eq!(world.value("select max(version) from towline._sqlx_migrations").await, 47);

    role.grant_all(&world).await;
    new.until_ready().await;
    world.run("stop", "idle").await.is("succeeded");
    role.remove(&world).await;
}

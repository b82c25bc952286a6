//! A pool of two clusters: the stack's first is `eu`, and its second is `us`.
//!
//! The tenant `near` is in `eu`, and `far` in `us`. Both have the world's name for their namespace.

mod absence;
mod identity;
mod intake;
mod manual;
mod recovery;
mod reports;
mod settings;
mod tenants;

use std::time::Duration;

use crate::support::{
    StackCluster::{First, Second},
    tcp_proxy::{Line, Lines},
    *,
};

const CLUSTER_ID: &str = "TOWLINE_CLUSTER_ID";

/// Commands and workers are those of `eu`, unless they are told otherwise.
async fn world_of_two() -> World {
    let mut world = World::new().await;
    world.add_second_cluster().await;
    world.env.insert(CLUSTER_ID.into(), "eu".into());
    world
}

async fn worker_in_us(world: &World, env: &[(&str, &str)]) -> Worker {
    world.worker(&[&[(CLUSTER_ID, "us"), ("KUBECONFIG", &Second.kubeconfig())], env].concat()).await
}

struct TwoClusters {
    world: World,
    eu: Worker,
    us: Worker,
    /// Those of the worker in `us`.
    lines: Lines,
}

impl TwoClusters {
    async fn new(env: &[(&str, &str)]) -> Self {
        let world = world_of_two().await;
        let eu = world.worker(env).await;
        let lines = Lines::of_worker_in(&world, Second, Duration::ZERO).await;
        let us = worker_in_us(&world, &[&lines.env(), env].concat()).await;
        until_equal(async || world.column("select id from towline.clusters where not stale").await.len(), 2).await;
        Self { world, eu, us, lines }
    }
}

fn near(world: &World, services: &str) -> String {
    world.file(services).replacen("{id: ", "{id: near, namespace: ", 1)
}

fn far(world: &World, services: &str) -> String {
    world.file(services).replacen("{id: ", "{id: far, cluster: us, namespace: ", 1)
}

fn idle(ids: &[&str]) -> String {
    Vec::from_iter(ids.iter().map(|id| format!("{{id: {id}, {IDLE}}}"))).join(", ")
}

/// A service without pods that serves `NAME.test`.
fn routed(id: &str) -> String {
    format!("{{id: {id}, {WEB}, replicas: 0, http_rules: [{{domain: NAME.test}}]}}")
}

async fn deployments(world: &World, cluster: StackCluster) -> Vec<String> {
    world.objects_in(cluster, "deployments", "").await.iter().map(name).collect()
}

async fn until_status(world: &World, service: &str, status: &str) {
    until_equal(async || world.status(service).await, status).await;
}

async fn until_doctor_finds(world: &World, check: &str, part: &str) -> String {
    let finding = async || world.doctors_faults().await.remove(check).filter(|finding| finding.contains(part));
    until(&format!("the check {check} says {part:?}"), finding).await
}

async fn page(worker: &Worker, path: &str) -> (u16, String) {
    get(&format!("{}{path}", worker.url), None).await
}

async fn answer(worker: &Worker, path: &str) -> Value {
    serde_json::from_str(&page(worker, path).await.1).unwrap()
}

fn each(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| text(&item[key])).collect()
}

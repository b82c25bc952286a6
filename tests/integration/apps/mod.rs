//! Apps: several services that are released, and go back, as one.

mod definitions;
mod guestbook;
mod meetings;
mod releases;
mod rollbacks;

use crate::support::*;

/// A pod that is up at once, and has nothing to settle.
const QUICK: &str = "ports: [{port: 8080}], settle_seconds: 0, drain_seconds: 0";

/// A file with the app `shop`. In `services`, `APP` stands for the key that makes a service its member.
fn shop(world: &World, services: &str) -> String {
    shop_with(world, "", services)
}

fn shop_with(world: &World, env: &str, services: &str) -> String {
    let apps = format!("\napps: [{{id: shop, env: [{env}]}}]\nservices:");
    world.file(&services.replace("APP", "app: shop")).replacen("\nservices:", &apps, 1)
}

/// Members without pods, which all have that tag of `localhost/web`.
fn idle(ids: &[&str], tag: u32) -> String {
    Vec::from_iter(ids.iter().map(|id| format!("{{id: {id}, APP, image: 'localhost/web:{tag}', replicas: 0}}")))
        .join(",")
}

fn app(world: &World) -> Value {
    json!({"tenant_id": world.name, "app": "shop"})
}

/// Defines the file, and queues an upgrade of all of its tenant's services.
async fn begin_release(world: &World, file: &str) -> String {
    world.define_file(file).await.ok();
    let group = world.enqueue("group_upgrade", json!({"tenant_id": world.name})).await;
    until("the group is taken in", async || world.task(&group).await).await;
    group
}

async fn release(world: &World, file: &str) -> Task {
    world.outcome(&begin_release(world, file).await).await
}

async fn member_id(world: &World, group: &str, service: &str) -> String {
    text(
        &world
            .value(&format!("select id from towline.tasks where group_id = '{group}' and service_id = '{service}'"))
            .await,
    )
}

async fn member(world: &World, group: &str, service: &str) -> Task {
    world.outcome(&member_id(world, group, service).await).await
}

async fn until_reached(world: &World, group: &str, service: &str, milestone: &str) {
    let task = member_id(world, group, service).await;
    let reached = format!("select reached from towline.cohort_members where task_id = '{task}'");
    until_equal(async || world.value(&reached).await, milestone).await;
}

/// The tags in the templates of these services' workloads.
async fn tags(world: &World, services: &[&str]) -> Vec<String> {
    let tag = async |service: &&str| world.image(service).await.rsplit(':').next().unwrap().to_owned();
    futures::future::join_all(services.iter().map(tag)).await
}

async fn history(world: &World) -> Vec<Value> {
    world.column("select concat_ws(' ', number, good, releases) from towline.app_releases order by number").await
}

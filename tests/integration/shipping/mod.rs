//! A release is what was asked for: the definition that its task was queued for, one build, and a rollback that holds.

mod builds;
mod history;
mod queueing;
mod real_registry;
mod registries;
mod rollbacks;
mod settling;

use crate::support::{
    images::{CRASHING, serving},
    journal::Journal,
    registry::Registry,
    *,
};

const UPGRADE: &str = "rolling_upgrade";

/// The service `web`, which answers on port 8080.
fn web(image: &str, more: &str) -> String {
    format!("{{id: web, image: '{image}', ports: [{{port: 8080}}], settle_seconds: 0, {more}}}")
}

/// The same without pods, for what needs only its template.
fn idle(image: &str, more: &str) -> String {
    web(image, &format!("replicas: 0, {more}"))
}

async fn upgrade(world: &World, service: &str) -> Task {
    world.define(service).await;
    world.run(UPGRADE, "web").await
}

/// What each pod of `web` answers.
async fn pages(world: &World) -> Vec<String> {
    let mut pages = Vec::new();
    for pod in world.objects("pods", "web").await {
        pages.push(get(&format!("http://{}:8080", text(&pod["status"]["podIP"])), None).await.1);
    }
    pages
}

async fn latest(world: &World, column: &str) -> Value {
    world.value(&format!("select {column} from towline.release_history order by number")).await
}

//! The current version takes over a database, queues and a cluster from each released one, whose real binary runs.

mod fence;
mod roles;
mod services;
mod states;
mod tasks;

use crate::support::{journal::Journal, *};

async fn end(world: &World, worker: Worker, signal: &str) {
    worker.signal(signal).await;
    world.exit_of(&worker).await;
}

/// The service `migrating`, whose release command runs that script. `$V` is its version.
fn migrating(journal: &Journal, version: &str, script: &str) -> String {
    let command = journal.command(script);
    format!(
        "{{id: migrating, {WEB}, settle_seconds: 0, release_command: {command}, env: [{{name: V, value: {version}}}]}}"
    )
}

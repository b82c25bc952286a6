//! The current version takes over a database, queues and a cluster from each released one, whose real binary runs.

mod defaults;
mod fence;
mod roles;
mod services;
mod states;
mod tasks;

use crate::support::{journal::Journal, *};

/// Each new leader compares the cluster with SQL, and must take nothing that it finds for the sign of a restore.
async fn assert_nothing_is_in_doubt(world: &World) {
    let is_compared = "select compared_in_term = term and worker_id <> ''
                       from towline.cluster_records, towline.leaders where role = 'mirror'";
    until_equal(async || world.value(is_compared).await, true).await;
    let doubted = "select service_id from towline.service_states where doubted_after is not null";
    assert_eq!(world.column(doubted).await, [""; 0]);
}

/// The service `migrating`, whose release command runs that script. `$V` is its version.
fn migrating(journal: &Journal, version: &str, script: &str) -> String {
    let command = journal.command(script);
    format!(
        "{{id: migrating, {WEB}, settle_seconds: 0, release_command: {command}, env: [{{name: V, value: {version}}}]}}"
    )
}

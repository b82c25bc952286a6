//! Each disaster of `docs/recovery.md`, mended with the commands of that page.

mod cluster;
pub mod control_plane;
mod database;
mod edits;
mod maintenance;

use crate::support::{manual::Manual, *};

const REPAIR: (&str, &str) = ("TOWLINE_DRIFT", "repair");

/// A file for the manual's tenant, in the world's namespace.
fn acme(world: &World, services: &str) -> String {
    world.file(services).replacen("{id: ", "{id: acme, namespace: ", 1)
}

async fn deploy(world: &World, file: &str) {
    world.cli_with("deploy -f -", &[], file.as_bytes()).await.ok();
}

async fn until_in_doubt(world: &World, services: &[&str]) {
    let doubted = "select service_id from towline.service_states where doubted_after is not null order by 1";
    until_equal(async || world.column(doubted).await, services).await;
}

async fn until_mirror_is_current(world: &World) {
    let is_current = "select current_at > now() - interval '5 s' and not towline.awaits_comparison()
                      from towline.mirror_health";
    until_equal(async || world.value(is_current).await, true).await;
}

/// Waits until a repair has been considered for each of these, and checks that none was ever queued.
async fn assert_only_reported(world: &World, services: &[&str]) {
    let held = "select service_id from towline.drifts where drift is not null and policy = 'repair' order by 1";
    until_equal(async || world.column(held).await, services).await;
    assert_eq!(world.value("select count(repair_task) from towline.drifts").await, 0);
}

/// The line of one of the doctor's checks, which must be a fault.
#[track_caller]
fn fault<'a>(report: &'a str, check: &str) -> &'a str {
    let line = report.lines().find(|line| line.starts_with(&format!("FAULT {check} ")));
    line.unwrap_or_else(|| panic!("{check} is no fault in:\n{report}"))
}

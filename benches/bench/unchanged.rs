//! Upgrades that change nothing, beside the last release.

use crate::{measure::*, standard::*, support::*};

/// A round is so many bursts, each with one task for every standard service.
pub const BURSTS: usize = 5;

pub async fn run() {
    let (current, worker) = standard_world_of(Build::Current, STANDARD).await;
    let (released, _) = standard_world_of(Build::Released, STANDARD).await;
    for world in [&current, &released] {
        time_tasks(world, "start", STANDARD, "succeeded").await;
    }
    let writes = async || worker.metric(r#"towline_api_requests_total{verb="PATCH""#).await;
    let writes_before = writes().await;
    let mut rounds = Vec::new();
    for _ in 0..rounds_wanted() {
        rounds.push((rate(&current).await, rate(&released).await));
    }
    report_spread("Towline, upgrades/s", rounds.iter().map(|(current, _)| *current));
    report_spread("the release, upgrades/s", rounds.iter().map(|(_, released)| *released));
    report_spread("Towline / the release", rounds.iter().map(|(current, released)| current / released));
    report("API writes", writes().await - writes_before);
    clear(current).await;
    clear(released).await;
}

/// Of one round, in a world whose standard services are up to date.
pub async fn rate(world: &World) -> f64 {
    until_quiet().await;
    let mut took = 0.0;
    for _ in 0..BURSTS {
        took += time_tasks(world, "rolling_upgrade", STANDARD, "skipped").await;
    }
    (BURSTS * STANDARD.len()) as f64 / took
}

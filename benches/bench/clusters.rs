//! What a cluster's distance from the database and the broker costs, and what a second cluster gains.

use std::{ops::Range, time::Duration};

use crate::{
    fairness::claim_ms,
    latency::first_write,
    measure::*,
    standard::*,
    support::{
        StackCluster::{First, Second},
        api_proxy::ApiProxy,
        tcp_proxy::{Line, Lines},
        *,
    },
};

const DISTANCE: Duration = Duration::from_millis(75);

/// 25 requests a second, so that two API servers at that rate leave the cores some room.
const PACE: Duration = Duration::from_millis(40);
const UNDER_A_LIMIT: Range<usize> = 0..100;

pub async fn run() {
    let backlogs = [(1000, 1), (1000, 2), (1000, 100)];
    for ((queued, clusters), took) in backlogs.into_iter().zip(claim_ms(backlogs).await) {
        report(
            &format!("a claim, with {queued} tasks queued for each of {clusters} clusters"),
            format!("{took:.2} ms"),
        );
    }

    let mut rounds = Vec::new();
    for _ in 0..rounds_wanted() {
        rounds.push([starts_at(Duration::ZERO).await, starts_at(DISTANCE).await]);
    }
    report_spread("starts a second, nearby", rounds.iter().map(|[near, _]| near.per_second));
    report_spread("starts a second, 75 ms away", rounds.iter().map(|[_, far]| far.per_second));
    report_spread("75 ms away / nearby", rounds.iter().map(|[near, far]| far.per_second / near.per_second));
    report("leases lost, 75 ms away", rounds.iter().map(|[_, far]| far.lost_leases).sum::<u64>());

    let (world, _lines) = world_beside_a_near_cluster().await;
    first_write(&world, "75 ms away, beside a near cluster", 0..100).await;
    clear(world).await;
    let (world, _lines) = world_at(DISTANCE).await;
    first_write(&world, "75 ms away, and alone", 0..100).await;
    clear(world).await;

    report("an API server that hangs, to the metric that says so", format!("{:.1} s", time_to_silence(false).await));
    report("a link that goes silent, likewise", format!("{:.1} s", time_to_silence(true).await));

    let [one, two] = [starts_under_a_limit(&[First]).await, starts_under_a_limit(&[First, Second]).await];
    report("starts a second, with one API server of 25 requests a second", format!("{one:.2}"));
    report("starts a second, with two", format!("{two:.2}, which is {:.2} times that", two / one));
}

struct DistantStarts {
    per_second: f64,
    lost_leases: u64,
}

/// The pool's only worker is that far away, so it also does intake from there.
async fn world_at(distance: Duration) -> (World, Lines) {
    let world = World::new().await;
    world.create_namespace(json!({})).await;
    define_standard(&world, STANDARD).await;
    let lines = Lines::of_worker_in(&world, First, distance).await;
    world.worker(&[lines.env(), vec![("KUBECONFIG", &First.kubeconfig())]].concat()).await;
    until_mirrors_are_current(&world).await;
    (world, lines)
}

/// The services are in the distant cluster, and the other's worker does intake.
async fn world_beside_a_near_cluster() -> (World, Lines) {
    let (mut world, lines) = world_at(DISTANCE).await;
    world.add_second_cluster().await;
    world.worker(&[("KUBECONFIG", &Second.kubeconfig()), ("TOWLINE_CLUSTER_ID", "near")]).await;
    until_mirrors_are_current(&world).await;
    (world, lines)
}

async fn until_mirrors_are_current(world: &World) {
    until_equal(async || world.value("select bool_or(stale) from towline.clusters").await, false).await;
}

async fn starts_at(distance: Duration) -> DistantStarts {
    let (world, _lines) = world_at(distance).await;
    until_quiet().await;
    let per_second = STANDARD.len() as f64 / time_tasks(&world, "start", STANDARD, "succeeded").await;
    let lost_leases = world.value("select sum(cardinality(lapses)) from towline.tasks").await.as_u64().unwrap();
    clear(world).await;
    DistantStarts { per_second, lost_leases }
}

/// The same services are shared out among the clusters, each of which has one worker.
async fn starts_under_a_limit(clusters: &[StackCluster]) -> f64 {
    let mut world = World::new().await;
    world.add_second_cluster().await;
    for (&cluster, id) in clusters.iter().zip(["eu", "us"]) {
        let proxy = ApiProxy::to(&world, cluster, PACE).await;
        world.worker(&[proxy.env()[0], ("TOWLINE_CLUSTER_ID", id)]).await;
        let share = UNDER_A_LIMIT.filter(|at| clusters[at % clusters.len()] == cluster);
        let file = world.file(&standard_services(share));
        world.define_file(&file.replacen("{id: ", &format!("{{id: {id}, cluster: {id}, namespace: "), 1)).await.ok();
        world.run_with("apply_tenant", json!({"tenant_id": id})).await.is("succeeded");
    }
    until_mirrors_are_current(&world).await;
    until_quiet().await;
    let per_second = UNDER_A_LIMIT.len() as f64 / time_tasks(&world, "start", UNDER_A_LIMIT, "succeeded").await;
    clear(world).await;
    per_second
}

/// As a worker of another cluster sees it.
async fn time_to_silence(loses_its_link: bool) -> f64 {
    let mut world = World::new().await;
    world.add_second_cluster().await;
    let witness = world.worker(&[]).await;
    let lines = Lines::of_worker_in(&world, Second, DISTANCE).await;
    world.worker(&[lines.env(), vec![("TOWLINE_CLUSTER_ID", "us")]].concat()).await;
    until_mirrors_are_current(&world).await;
    let silent_clusters = async || witness.metric("towline_cluster_silent").await;
    until_equal(&silent_clusters, 0.0).await;

    let began = now();
    if loses_its_link {
        lines.set_link(Line::Silent);
    } else {
        lines.cluster.set(Line::Silent);
    }
    until_equal(&silent_clusters, 1.0).await;
    now() - began
}

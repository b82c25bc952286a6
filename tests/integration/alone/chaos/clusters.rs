//! The same load on two clusters, of which the second is distant, and is cut off again and again.
//!
//! `CHAOS_CUTS` says how often, and `CHAOS_CUT_SECONDS` for how long.

use super::*;
use crate::support::{
    StackCluster::{First, Second},
    tcp_proxy::Lines,
};

const WORKERS_IN_EACH: usize = 2;
const DISTANCE: Duration = Duration::from_millis(75);
const BATCHES_IN_A_SPELL: u32 = 10;

/// Each way to be cut off comes in turn.
fn cut(lines: &Lines, round: usize) {
    match round % 3 {
        0 => lines.set_link(Line::Silent),
        1 => lines.set_link(Line::Down),
        _ => lines.cluster.set(Line::Silent),
    }
}

#[tokio::test]
async fn nothing_is_lost_or_out_of_order_while_a_cluster_is_cut_off() {
    let (seed, count) = (setting("CHAOS_SEED", 1), setting("CHAOS_TASKS", 100));
    let (cuts, services) = (setting("CHAOS_CUTS", 1), (count / 100).max(12));
    let cut_length = Duration::from_secs(setting("CHAOS_CUT_SECONDS", 15) as u64);
    let (mut world, journal, mut random) = (World::new().await, Journal::new().await, Rng::with_seed(seed as u64));
    world.add_second_cluster().await;
    world.env.insert("TOWLINE_KEPT_RELEASES".into(), "10000".into());
    futures::future::join_all((0..WORKERS_IN_EACH).map(|_| world.worker(&[]))).await;
    let lines = Lines::of_worker_in(&world, Second, DISTANCE).await;
    let in_second = [lines.env(), vec![("TOWLINE_CLUSTER_ID", "us")]].concat();
    let distant = futures::future::join_all((0..WORKERS_IN_EACH).map(|_| world.worker(&in_second))).await;
    define(&world, &journal, services).await;
    // It has the services with pods. Groups at the border between the two tenants span the clusters.
    world.sql("update towline.tenants set cluster = 'us' where id = 'NAME-large'").await;
    world.sql("insert into towline.services (id, tenant_id, image) values ('probe', 'NAME', 'a')").await;

    let mut tasks = Vec::new();
    let batch = count.div_ceil(cuts * 2 * BATCHES_IN_A_SPELL as usize);
    let mut publish_for = async |length: Duration| {
        for _ in 0..BATCHES_IN_A_SPELL {
            tasks.extend(publish(&world, &journal, batch, services, &mut random).await);
            change_definitions(&world, services, &mut random).await;
            tokio::time::sleep(length / BATCHES_IN_A_SPELL).await;
        }
    };
    for round in 0..cuts {
        publish_for(cut_length / 2).await;
        cut(&lines, round);
        publish_for(cut_length).await;
        // The first cluster has gone on meanwhile.
        world.run("stop", "probe").await.is("skipped");
        lines.set_link(Line::Up);
        lines.cluster.set(Line::Up);
        futures::future::join_all(distant.iter().map(Worker::until_ready)).await;
    }

    settle(&world, &tasks).await;
    assert_eq!(check(&world, &journal, &tasks, services).await, [""; 0]);
    for (cluster, own) in [(First, world.name.clone()), (Second, format!("{}-large", world.name))] {
        for object in world.objects_in(cluster, "services", "").await {
            assert_eq!(object["metadata"]["namespace"], own, "{cluster:?}");
        }
    }
    assert_eq!(world.queue("dead").await, Some((0, 0)));
    let spanning = world.value("select count(*) from towline.task_status where cluster_id is null").await;
    println!(
        "seed {seed}: {} tasks on {services} services, {cuts} cuts, {spanning} groups over both clusters: {}",
        tasks.len(),
        tally_of_states(&world).await
    );
}

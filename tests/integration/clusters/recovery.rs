//! Each cluster recovers by itself.

use super::*;
use crate::recovery::control_plane::ControlPlane;

async fn doubted(world: &World) -> Vec<Value> {
    world.column("select service_id from towline.service_states where doubted_after is not null order by 1").await
}

#[tokio::test]
async fn a_replaced_cluster_is_rebuilt_alone() {
    let TwoClusters { world, us, .. } = TwoClusters::new(&[]).await;
    world.deploy(&near(&world, &idle(&["blog"]))).await.ok();
    world.deploy(&far(&world, &idle(&["shop"]))).await.ok();
    let of_eu = "select jsonb_build_array(epoch, term, writes) from towline.cluster_records
                 join towline.leaders l on l.cluster_number = number and role = 'mirror'
                 join towline.service_states s on s.cluster_number = number where id = 'eu'";
    let before = world.value(of_eu).await;

    world.end_worker(&us, "TERM").await;
    let successor = ControlPlane::new(&world).await;
    let us = worker_in_us(&world, &[("KUBECONFIG", &successor.kubeconfig)]).await;
    assert_has(&us.log(), "`towline converge --cluster us` rebuilds it");
    assert_eq!(doubted(&world).await, ["shop"]);
    until_doctor_finds(&world, "replacement", "cluster us was found replaced").await;
    assert_eq!(world.cli("status --cluster eu").await.stderr, "");

    world.cli("converge --cluster us --wait").await.ok();
    assert_eq!(successor.names("deployments").await, "shop");
    assert_eq!(world.column("select service_id from towline.tasks where type = 'converge'").await, ["shop"]);
    until_equal(async || doubted(&world).await.len(), 0).await;
    assert_eq!(world.value(of_eu).await, before);
}

#[tokio::test]
async fn after_a_restore_a_cluster_waits_only_for_its_own_comparison() {
    let TwoClusters { world, us, .. } = TwoClusters::new(&[]).await;
    world.deploy(&near(&world, &idle(&["blog"]))).await.ok();
    world.deploy(&far(&world, &idle(&["shop"]))).await.ok();
    world.end_worker(&us, "TERM").await;
    let brought_back = world.send("stop", "shop").await;
    until("the task is recorded", async || world.task(&brought_back).await).await;

    world.sql("select towline.declare_restore()").await;
    let awaiting = "select id from towline.clusters where towline.awaits_comparison(number)";
    until_equal(async || world.column(awaiting).await, ["us"]).await;
    world.deploy(&near(&world, &idle(&["wiki"]))).await.ok();
    assert_has(&world.define_file(&far(&world, &idle(&["cart"]))).await.exits(1), "compared it with cluster us");
    let sent_since = world.send("restart", "shop").await;
    until_equal(async || doubted(&world).await, ["shop"]).await;

    worker_in_us(&world, &[]).await;
    world.outcome(&brought_back).await.is("cancelled").says("may have run since");
    world.outcome(&sent_since).await.is("succeeded");
    until_equal(async || doubted(&world).await.len(), 0).await;
}

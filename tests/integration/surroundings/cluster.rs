//! Clusters that act otherwise than the stack's.

use crate::support::{api_proxy::*, *};

#[tokio::test]
async fn an_api_server_that_is_about_to_shut_down_is_used_for_as_long_as_it_serves() {
    let world = World::new().await;
    let proxy = ApiProxy::new(&world).await;
    proxy.set(Meddling::ShutDownSoon);
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.worker(&proxy.env()).await;
    world.run("start", "web").await.is("succeeded").cost_no_attempt();
}

#[tokio::test]
async fn under_karpenter_only_a_demand_to_be_spread_reaches_new_pods() {
    let world = World::new().await;
    world.define(&format!("{{id: prefers, {IDLE}}}, {{id: requires, {IDLE}, spread: require}}")).await;
    let pod_spec = async |service| world.object("deployments", service).await["spec"]["template"]["spec"].take();
    let before = world.worker(&[]).await;
    world.run("start", "prefers").await.is("succeeded");
    world.end_worker(&before, "TERM").await;

    let proxy = ApiProxy::new(&world).await;
    proxy.set(Meddling::HaveKarpenter);
    world.worker(&proxy.env()).await;
    world.run("rolling_upgrade", "prefers").await.is("skipped");
    assert_eq!(pod_spec("prefers").await["topologySpreadConstraints"][0]["whenUnsatisfiable"], "ScheduleAnyway");

    world.run("restart", "prefers").await.is("succeeded");
    let spec = pod_spec("prefers").await;
    assert!(spec["topologySpreadConstraints"].is_null() && spec["affinity"].is_null(), "{spec}");
    world.run("start", "requires").await.is("succeeded");
    assert_eq!(pod_spec("requires").await["topologySpreadConstraints"][0]["whenUnsatisfiable"], "DoNotSchedule");
}

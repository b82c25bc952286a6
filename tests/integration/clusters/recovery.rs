//! Each cluster recovers by itself.

use super::*;
use crate::{recovery::control_plane::ControlPlane, support::manual::Manual};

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

/// Takes the database back to a dump, as the manual says, while no worker runs.
async fn restore(world: &World, workers: [&Worker; 2]) {
    futures::future::join_all(workers.map(|worker| world.end_worker(worker, "TERM"))).await;
    Manual::section(world, "recovery", "A restored database").step("drop schema").await.ok();
}

/// The same, and then new workers compare both clusters with it.
async fn restore_and_compare(world: &World, workers: [&Worker; 2]) {
    restore(world, workers).await;
    tokio::join!(world.worker(&[]), worker_in_us(world, &[]));
    until_equal(async || world.value("select bool_and(is_compared) from towline.cluster_records").await, true).await;
}

#[tokio::test]
async fn a_tenant_that_has_moved_since_the_dump_is_named_and_is_adopted_where_it_runs() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    let doomed = |cluster: &str| {
        format!("tenant: {{id: {}-doomed, cluster: {cluster}}}\nservices: [{}]", world.name, idle(&["junk"]))
    };
    world.define_file(&doomed("us")).await.ok();
    // With nothing on record but its row, its deletion could run in either cluster.
    world.run_with("apply_tenant", json!({"tenant_id": format!("{}-doomed", world.name)})).await.is("succeeded");
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    Manual::section(&world, "recovery", "Backup").step("pg_dump").await.ok();
    let moved = far(&world, &routed("shop")).replace("cluster: us", "cluster: eu");
    world.deploy(&format!("{moved}---\n{}", doomed("eu"))).await.ok();
    let uid = async || world.object("deployments", "shop").await["metadata"]["uid"].take();
    let before = uid().await;

    restore_and_compare(&world, [&eu, &us]).await;
    until_doctor_finds(&world, "moves", &format!("shop (tenant far, namespace {})", world.name)).await;
    let rival = format!("tenant: {{id: NAME-rival}}\nservices: [{}]", routed("thief")).replace("NAME", &world.name);
    assert_has(&world.define_file(&rival).await.exits(1), "belongs to another tenant");
    for task in ["start", "stop"] {
        world.run(task, "shop").await.is("failed/in_use").says("of cluster eu");
    }
    let in_us = [("KUBECONFIG", &*Second.kubeconfig())];
    assert_has(&world.cli_with("diff shop", &in_us, b"").await.exits(1), "of cluster eu");
    assert_eq!(deployments(&world, Second).await, [""; 0]);

    world.run_with("delete_tenant", json!({"tenant_id": "far"})).await.is("succeeded").notes("of cluster eu stay");
    // In another namespace of that cluster it would still run twice.
    let misplaced = moved.replacen(&world.name, &format!("{}-other", world.name), 1);
    assert_has(&world.deploy(&misplaced).await.exits(1), "in_use");
    world.deploy(&moved).await.ok();
    assert_eq!(uid().await, before);

    // Deleted where SQL has it, the other leaves an orphan where it runs.
    world.cli(&format!("delete --tenant {}-doomed --wait", world.name)).await.ok();
    until_doctor_finds(&world, "orphans", "junk (tenant").await;
    world.cli("delete junk --wait").await.ok();
    assert_eq!([deployments(&world, First).await, deployments(&world, Second).await], [vec!["shop"], vec![]]);
    until_equal(async || world.doctors_faults().await.into_values().collect::<String>(), "").await;
}

#[tokio::test]
async fn a_moved_tenant_whose_objects_are_deleted_by_hand_frees_their_domains_and_may_start_again() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    Manual::section(&world, "recovery", "Backup").step("pg_dump").await.ok();
    world.deploy(&far(&world, &routed("shop")).replace("cluster: us", "cluster: eu")).await.ok();
    restore_and_compare(&world, [&eu, &us]).await;
    let kept_domains = async || world.value("select count(*) from towline.served_domains").await;
    until_equal(&kept_domains, 1).await;

    world.kubectl("delete deployments,services,ingresses --selector towline/service-id=shop").await;
    until_equal(&kept_domains, 0).await;
    world.run("start", "shop").await.is("succeeded");
}

#[tokio::test]
async fn a_tenant_that_has_moved_since_the_dump_keeps_its_suspension_and_the_ids_of_its_new_services() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    Manual::section(&world, "recovery", "Backup").step("pg_dump").await.ok();
    world.deploy(&far(&world, &routed("blog")).replace("cluster: us", "cluster: eu")).await.ok();
    world.cli("suspend far --wait").await.ok();
    let mark = format!("{}/{}.suspended", world.path("configmaps"), world.name);
    until_equal(async || First.api(reqwest::Method::GET, &mark, None).await.0, 200).await;

    restore_and_compare(&world, [&eu, &us]).await;
    world.run("start", "shop").await.is("failed/tenant_suspended");
    let rival = format!("tenant: {{id: {}-rival}}\nservices: [{}]", world.name, idle(&["blog"]));
    assert_has(&world.define_file(&rival).await.exits(1), "service blog belongs to another tenant");

    world.cli("resume far --wait").await;
    until_equal(async || First.api(reqwest::Method::GET, &mark, None).await.0, 404).await;
    until_equal(async || world.value("select count(*) from towline.stray_marks").await, 0).await;
}

#[tokio::test]
async fn a_tenant_that_was_suspended_before_the_dump_and_has_moved_since_loses_its_mark_when_it_is_resumed() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    world.cli("suspend far --wait").await.ok();
    Manual::section(&world, "recovery", "Backup").step("pg_dump").await.ok();
    world.sql("update towline.tenants set cluster = 'eu' where id = 'far'").await;
    world.run_with("apply_tenant", json!({"tenant_id": "far"})).await.is("succeeded");
    let mark = format!("{}/{}.suspended", world.path("configmaps"), world.name);
    until_equal(async || First.api(reqwest::Method::GET, &mark, None).await.0, 200).await;

    restore_and_compare(&world, [&eu, &us]).await;
    assert_eq!(world.value("select count(*) from towline.stray_marks").await, 1);
    world.cli("resume far --wait").await.ok();
    until_equal(async || First.api(reqwest::Method::GET, &mark, None).await.0, 404).await;
}

#[tokio::test]
async fn a_suspension_that_could_not_reach_a_moved_tenant_stops_it_once_sql_has_it_where_it_runs() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    world.define_file(&far(&world, &idle(&["shop"]))).await.ok();
    Manual::section(&world, "recovery", "Backup").step("pg_dump").await.ok();
    world.deploy(&far(&world, &idle(&["shop"])).replace("cluster: us", "cluster: eu")).await.ok();
    restore_and_compare(&world, [&eu, &us]).await;
    assert_has(&world.cli("suspend far --wait").await.exits(1), "in_use");

    world.run_with("delete_tenant", json!({"tenant_id": "far"})).await.is("succeeded");
    world.sql("update towline.tenants set cluster = 'eu' where id = 'far'").await;
    assert_has(&world.doctors_faults().await["orphans"], "shop (tenant far");
    until_equal(async || deployments(&world, First).await.len(), 0).await;
}

#[tokio::test]
async fn a_domain_that_was_given_away_before_its_cluster_was_compared_is_named() {
    let TwoClusters { world, eu, us, .. } = TwoClusters::new(&[]).await;
    Manual::section(&world, "recovery", "Backup").step("pg_dump").await.ok();
    world.deploy(&far(&world, &routed("shop"))).await.ok();
    restore(&world, [&eu, &us]).await;
    world.worker(&[]).await.until_logged("has been compared").await;
    world.deploy(&near(&world, &routed("blog"))).await.ok();

    worker_in_us(&world, &[]).await;
    until_doctor_finds(&world, "domains", &format!("{}.test (far and near)", world.name)).await;
    world.sql("delete from towline.http_rules").await;
    world.run("apply_rule", "blog").await.is("succeeded");
    world.deploy(&far(&world, &routed("shop"))).await.ok();
    assert!(!world.doctors_faults().await.contains_key("domains"));
}

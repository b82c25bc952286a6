//! Groups, and starting after dependencies.

use crate::support::*;

/// The members of a group, in the order in which they ended.
async fn order(world: &World, group: &str) -> Vec<Value> {
    world.column(&format!("select service_id from towline.tasks where group_id = '{group}' order by finished_at")).await
}

#[tokio::test]
async fn dependencies_start_first_and_stop_last_with_one_slot() {
    let world = World::new().await;
    world
        .define(&format!(
            "{{id: a, {IDLE}, depends_on: [b]}}, {{id: b, {IDLE}, depends_on: [c]}},
                          {{id: c, {WEB}, settle_seconds: 0}}"
        ))
        .await;
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let start = world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    assert_eq!(order(&world, &start.id).await, ["c", "b", "a"]);
    let stop = world
        .run_with("group_stop", json!({"services": [{"service_id": "c"}, {"service_id": "a"}]}))
        .await
        .is("succeeded");
    assert_eq!(order(&world, &stop.id).await, ["a", "c"]);
    world.run_with("group_stop", json!({"tenant_id": "nobody"})).await.is("failed/tenant_not_found");
}

#[tokio::test]
async fn a_cycle_and_independent_members_go_side_by_side_and_cancel_together() {
    let world = World::new().await;
    let services = format!(
        "{{id: a, {STUCK}, depends_on: [b]}}, {{id: b, {STUCK}, depends_on: [a]}},
         {{id: c, {STUCK}}}, {{id: d, {IDLE}, depends_on: [a]}}"
    );
    world.define(&services).await;
    for _ in 0..2 {
        world.worker(&[("TOWLINE_MAX_TASKS", "2")]).await;
    }
    let group = world.send_with("group_upgrade", json!({"tenant_id": world.name})).await;
    until_equal(
        async || world.column("select service_id from towline.tasks where state = 'running' order by 1").await,
        ["a", "b", "c"],
    )
    .await;
    world.cli(&format!("cancel {group}")).await.ok();
    world.outcome(&group).await.is("cancelled");
    assert!(world.inventory("d").await.is_empty());
}

#[tokio::test]
async fn a_failed_member_holds_back_only_its_dependants() {
    let services = format!(
        "{{id: bad, image: Not/Valid}}, {{id: next, {IDLE}, depends_on: [bad]}},
         {{id: last, {IDLE}, depends_on: [next]}}, {{id: free, {IDLE}}}"
    );
    let world = World::with("").await;
    let printed = world.cli_with("deploy -f -", &[], world.file(&services).as_bytes()).await.exits(1);
    for part in [
        "free: succeeded",
        "failed (members_failed): 1 of 4 services done; bad failed: ",
        "Not/Valid can't be pulled",
        "held back: next, last",
    ] {
        assert_has(&printed, part);
    }
    assert_eq!(world.objects("deployments", "").await.iter().map(name).collect::<Vec<_>>(), ["bad", "free"]);
}

#[tokio::test]
async fn overlapping_groups_cannot_deadlock() {
    let world = World::with(&format!(
        "{{id: a, {IDLE}, depends_on: [b]}}, {{id: b, {IDLE}, depends_on: [c]}}, {{id: c, {IDLE}}}"
    ))
    .await;
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let members = |ids: &str| json!({"services": Vec::from_iter(ids.chars().map(|id| json!({"service_id": id})))});
    let groups = [
        ("group_start", "abc"),
        ("group_stop", "cb"),
        ("group_upgrade", "ca"),
        ("group_stop", "bac"),
        ("group_start", "cab"),
    ];
    let ids = world.send_all(groups.into_iter().cycle().take(15).map(|(kind, ids)| (kind, members(ids)))).await;
    world.outcome(&ids[14]).await.is("succeeded");
    until_equal(async || world.value("select count(*) from towline.tasks where finished_at is null").await, 0).await;
    assert_eq!(world.inventory("").await, [["deployments"; 3], ["services"; 3]].concat());
}

#[tokio::test]
async fn a_stop_does_not_wait_behind_a_member_that_waits_for_another() {
    let world = World::with(&format!("{{id: db, {STUCK}}}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    world.send_with("group_start", json!({"tenant_id": world.name})).await;
    until_equal(async || world.objects("pods", "db").await.len(), 1).await;
    world.run("stop", "web").await.is("skipped");
    assert_eq!(
        world.column("select state from towline.tasks where type = 'start' order by service_id").await,
        ["running", "superseded"]
    );
}

#[tokio::test]
async fn a_startup_sequence_waits_without_a_slot_and_not_for_a_cycle() {
    let world = World::new().await;
    let services = format!(
        "{{id: web, {IDLE}, depends_on: [db, twin]}}, {{id: twin, {IDLE}, depends_on: [web]}},
         {{id: db, {WEB}}}, {{id: hasty, {IDLE}, timeout_seconds: 1}}"
    );
    world.define(&services).await;
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let web = world.send_with("start", json!({"service_id": "web", "configs": {"startup_sequence": "true"}})).await;
    world.progress(&web, "waiting for db to be ready").await;
    world
        .run_with("start", json!({"service_id": "hasty", "configs": {"boot_seq_dep_service_ids": "db"}}))
        .await
        .is("timed_out/dependency_not_ready");
    assert!(world.inventory("").await.is_empty());
    world.run("start", "db").await.is("succeeded");
    world.outcome(&web).await.is("succeeded").cost_no_attempt();
}

#[tokio::test]
async fn a_group_of_thousands_is_taken_in() {
    let world = World::with("").await;
    let members = Vec::from_iter((0..5000).map(|number| json!({"service_id": format!("s{number}")})));
    let group = world.send_with("group_stop", json!({"services": members})).await;
    until_equal(
        async || world.value(&format!("select count(*) from towline.tasks where group_id = '{group}'")).await,
        5000,
    )
    .await;
}

#[tokio::test]
async fn many_members_wait_for_many_through_one_gate() {
    let world = World::with("").await;
    let group = world.define_hourglass(12).await;
    let tiers = async |group: &str| {
        let mut tiers = Vec::from_iter(order(&world, group).await.iter().map(|id| text(id)[..5].to_owned()));
        tiers.dedup();
        tiers
    };
    let start = world.run_with("group_start", group.clone()).await.is("succeeded");
    assert_eq!(tiers(&start.id).await, ["lower", "upper"]);
    let stop = world.run_with("group_stop", group.clone()).await.is("succeeded");
    assert_eq!(tiers(&stop.id).await, ["upper", "lower"]);
    assert_eq!(world.value("select count(*) from towline.task_prerequisites").await, 0);

    world.define(&format!("{{id: lower7, {STUCK}}}")).await;
    let stuck = world.send_with("group_start", group).await;
    let member = async |service: &str| {
        let query = format!("select id from towline.tasks where group_id = '{stuck}' and service_id = '{service}'");
        until("the member is recorded", async || world.value(&query).await.as_str().map(str::to_owned)).await
    };
    let waiting = format!("task {}", member("upper1").await);
    until_true("it names what it waits for", async || world.cli(&waiting).await.ok().contains("behind start lower7"))
        .await;
    world.run("stop", "upper2").await.is("skipped");
    world.outcome(&member("upper2").await).await.is("superseded");

    world.cli(&format!("cancel {}", member("lower7").await)).await.ok();
    world.outcome(&stuck).await.is("cancelled").says("11 of 24 services done");
    world.outcome(&member("upper1").await).await.is("failed/dependency_failed").says("because lower7 did not");
    let left = "select (select count(*) from towline.gates) + count(*) from towline.gate_waits";
    assert_eq!(world.value(left).await, 0);
}

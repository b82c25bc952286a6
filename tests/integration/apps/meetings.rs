//! What other tasks do to a release that is under way.

use super::*;
use crate::support::journal::Journal;

const MEMBERS: [&str; 3] = ["web", "mailer", "cron"];

/// `web` has no pods, `cron` depends on `mailer`, and `mailer` has these fields.
fn file(world: &World, tag: u32, mailer: &str) -> String {
    let cron = format!("{{id: cron, APP, image: 'localhost/web:{tag}', replicas: 0, depends_on: [mailer]}}");
    shop(
        world,
        &format!("{}, {cron}, {{id: mailer, APP, image: 'localhost/web:{tag}', {mailer}}}", idle(&["web"], tag)),
    )
}

const NO_PODS: &str = "replicas: 0";
const NEVER_READY: &str = "probes: {readiness: {tcp: true, port: 1}}";

/// Begins a release of `web:2`, in which `web` is through, `mailer` hangs, and `cron` waits for that.
async fn hang(world: &World) -> String {
    let group = begin_release(world, &file(world, 2, NEVER_READY)).await;
    until_reached(world, &group, "web", "released").await;
    until_equal(async || tags(world, &MEMBERS).await, ["2", "2", "1"]).await;
    group
}

async fn released() -> World {
    let world = World::with("").await;
    release(&world, &file(&world, 1, NO_PODS)).await.is("succeeded");
    world
}

async fn assert_all_end(world: &World, group: &str, state: &str) {
    world.outcome(group).await.is(state);
    for service in MEMBERS {
        member(world, group, service).await.is(state);
    }
}

#[tokio::test]
async fn a_cancel_of_the_group_or_of_any_member_takes_all_back() {
    let world = released().await;
    for target in ["group", "web", "cron"] {
        let group = hang(&world).await;
        let moved = world.try_sql("update towline.services set app = null where id = 'web'").await.unwrap_err();
        assert_has(&moved, "can't change its app while a release of shop is under way");
        let task = if target == "group" { group.clone() } else { member_id(&world, &group, target).await };
        world.cli(&format!("cancel {task}")).await.ok();
        assert_all_end(&world, &group, "cancelled").await;
        world
            .outcome(&group)
            .await
            .says("was cancelled; the app's last good release is 1; now all members run localhost/web:1");
        assert_eq!(tags(&world, &MEMBERS).await, ["1"; 3]);
        until_equal(async || world.objects("pods", "").await.len(), 0).await;
    }
    let group = hang(&world).await;
    for task in [&group, &member_id(&world, &group, "mailer").await] {
        assert_has(&world.cli(&format!("task {task}")).await.ok(), "all of its members go back");
    }
    let leaving = file(&world, 2, NEVER_READY).replacen("app: shop,", "", 1);
    assert_has(&world.define_file(&leaving).await.exits(1), "line 3: services[0].app: service web can't change");
    world.cli(&format!("cancel {group} --wait")).await.ok();
    world.define_file(&leaving).await.ok();
}

#[tokio::test]
async fn a_stop_or_a_rollback_supersedes_all_and_goes_back_no_further() {
    let world = released().await;
    release(&world, &file(&world, 1, "replicas: 0, memory: 64")).await.is("succeeded");
    let group = hang(&world).await;
    let rollback = world.run_with("group_rollback", app(&world)).await;
    rollback.is("skipped").says("already undone, back to its release 2");
    assert_all_end(&world, &group, "superseded").await;
    assert_eq!(tags(&world, &MEMBERS).await, ["1"; 3]);

    let group = hang(&world).await;
    world.run("stop", "web").await.is("succeeded");
    assert_all_end(&world, &group, "superseded").await;
    assert_eq!(tags(&world, &["mailer", "cron"]).await, ["1"; 2]);
    world.run_with("group_start", app(&world)).await.is("succeeded");
    assert_eq!(tags(&world, &MEMBERS).await, ["1"; 3]);
}

#[tokio::test]
async fn a_newer_deploy_supersedes_all_if_any_member_differs() {
    let world = released().await;
    let first = hang(&world).await;
    // Only a member that waits in its line has changed.
    let with_memory = file(&world, 2, NEVER_READY).replacen("replicas: 0", "replicas: 0, memory: 64", 1);
    let second = begin_release(&world, &with_memory).await;
    assert_all_end(&world, &first, "superseded").await;
    until_reached(&world, &second, "web", "released").await;

    // It can't take over, because one of its members fails its check.
    let missing = "replicas: 0, env: [{name: A, from_secret: {name: gone, key: a}}]";
    release(&world, &file(&world, 3, missing)).await.is("failed/members_failed");
    assert_all_end(&world, &second, "superseded").await;
    assert_eq!(tags(&world, &MEMBERS).await, ["1"; 3]);

    let hanging = hang(&world).await;
    release(&world, &file(&world, 3, NO_PODS)).await.is("succeeded").says("all members run localhost/web:3");
    assert_all_end(&world, &hanging, "superseded").await;
}

#[tokio::test]
async fn a_migration_runs_to_its_end_and_the_same_deploy_again_waits() {
    let (world, journal) = (released().await, Journal::new().await);
    let migrating = |tag, gate| {
        file(&world, tag, &format!("replicas: 0, release_command: {}", journal.command(&format!("hold {gate}"))))
    };
    let first = begin_release(&world, &migrating(2, "first")).await;
    journal.until_written("first").await;
    let again = begin_release(&world, &migrating(2, "first")).await;
    let attempts = format!("select lease from towline.tasks where id = '{}'", member_id(&world, &first, "web").await);
    let before = world.value(&attempts).await;
    until_true("a waiting member has asked again", async || world.value(&attempts).await != before).await;
    journal.open("first");
    world.outcome(&first).await.is("succeeded");
    world.outcome(&again).await.is("skipped");

    let group = begin_release(&world, &migrating(1, "second")).await;
    journal.until_written("second").await;
    let stop = world.send("stop", "cron").await;
    world.progress(&member_id(&world, &group, "cron").await, "waiting for the release command").await;
    let verdict = format!("select verdict from towline.cohorts where group_id = '{group}'");
    until_equal(async || world.value(&verdict).await, "superseded").await;
    assert_eq!(world.task(&stop).await.unwrap().lease, 0);
    journal.open("second");
    world.outcome(&stop).await.is("succeeded");
    assert_all_end(&world, &group, "superseded").await;
    world.outcome(&group).await.says("before any pod was replaced, after the release command of mailer");
    world.run("restart", "web").await.is("succeeded").says("the rollback holds");
    assert_eq!(world.column("select state from towline.runs").await, ["succeeded"; 2]);
    assert_eq!(tags(&world, &["web", "mailer"]).await, ["2"; 2]);

    let group = begin_release(&world, &migrating(1, "third")).await;
    journal.until_written("third").await;
    let rollback = world.enqueue("group_rollback", app(&world)).await;
    until("the rollback is taken in", async || world.task(&rollback).await).await;
    journal.open("third");
    world.outcome(&group).await.is("superseded").says("before any pod was replaced");
    world.outcome(&rollback).await.is("skipped").says("already undone");
}

#[tokio::test]
async fn if_going_back_is_cut_short_the_outcome_names_what_each_member_runs() {
    let (world, journal) = (World::with("").await, Journal::new().await);
    let file = |tag: u32, mailer: &str| {
        // Once the gate is open, no new pod of the first version gets ready.
        let script = "httpd -f -p 8080 -h /www & wait";
        let once = if tag == 1 { "[ -e /data/ran ] && hold again; touch /data/ran" } else { "true" };
        let web = format!(
            "image: 'localhost/web:{tag}', {QUICK}, strategy: rolling,
             volumes: [{{name: data, path: /data, size: 1Mi}}], command: {}",
            journal.command(&format!("{once}; {script}"))
        );
        shop(&world, &format!("{{id: web, APP, {web}}}, {{id: mailer, APP, {mailer}, depends_on: [web]}}"))
    };
    release(&world, &file(1, IDLE)).await.is("succeeded");
    let group = begin_release(&world, &file(2, "image: Not/Valid")).await;
    journal.until_written("again").await;
    member(&world, &group, "mailer").await.is("failed/image_pull");
    world.cli(&format!("cancel {group}")).await.ok();
    let differ =
        "members differ: mailer runs localhost/web:1; web runs localhost/web:1 (not ready) beside localhost/web:2";
    world.outcome(&group).await.is("failed/members_failed").says(differ).says("going back did not finish");
    member(&world, &group, "web").await.is("failed/app_rolled_back").says("going back did not finish");
    assert_has(&world.cli(&format!("status --tenant {}", world.name)).await.ok(), &world.name);
    assert_has(&world.cli("status --tenant another").await.exits(1), "no tenant has the id another");
    let status = format!("status --tenant {} --app shop", world.name);
    until_true("status says so too", async || world.cli(&status).await.ok().contains(differ)).await;
}

#[tokio::test]
async fn a_cancel_after_its_workers_death_holds_all_members_until_the_migration_has_ended() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let worker = world.worker(&[]).await;
    release(&world, &file(&world, 1, NO_PODS)).await.is("succeeded");
    let command = journal.command("trap 'hold ending; exit 1' TERM; hold migrating");
    let group = begin_release(&world, &file(&world, 2, &format!("{NO_PODS}, release_command: {command}"))).await;
    journal.until_written("migrating").await;
    world.end_worker(&worker, "KILL").await;
    world.cli(&format!("cancel {group}")).await.ok();
    let restart = world.send("restart", "web").await;
    world.worker(&[]).await;

    journal.until_written("ending").await;
    until("the restart is taken in", async || world.task(&restart).await).await;
    assert_eq!(world.task(&member_id(&world, &group, "mailer").await).await.unwrap().state, "running");
    assert_eq!(world.task(&restart).await.unwrap().lease, 0);
    journal.open("migrating");
    journal.open("ending");
    member(&world, &group, "mailer").await.is("cancelled").says("the release command was ended");
    world.outcome(&restart).await.is("succeeded");
}

#[tokio::test]
async fn a_new_member_waits_for_a_release_of_the_others_and_does_not_start_on_what_was_rolled_back() {
    let (world, journal) = (released().await, Journal::new().await);
    let failing = format!("{NO_PODS}, release_command: {}", journal.command("hold migrating; exit 3"));
    let newcomer = "services: [{id: new, app: shop, image: 'localhost/web:2', replicas: 0}, ";
    let with_newcomer = file(&world, 2, &failing).replacen("services: [", newcomer, 1);
    let group = begin_release(&world, &with_newcomer).await;
    journal.until_written("migrating").await;

    world.define_file(&shop(&world, &idle(&["late"], 1))).await.ok();
    let late = world.enqueue("group_upgrade", json!({"services": [{"service_id": "late"}]})).await;
    until("the group is taken in", async || world.task(&late).await).await;
    world.progress(&member_id(&world, &late, "late").await, &format!("waiting for task {group}")).await;
    journal.open("migrating");
    world.outcome(&group).await.is("failed/members_failed");
    world.outcome(&late).await.is("succeeded");

    let retry = format!("retry {}", member_id(&world, &group, "new").await);
    assert_has(&world.cli(&retry).await.exits(1), &format!("`towline retry {group}`"));
    world.run("start", "new").await.is("failed/release_not_found").says("localhost/web:2, which was rolled back");
    world.run_with("group_stop", app(&world)).await.is("succeeded");
    world.run_with("group_start", app(&world)).await.is("succeeded");
    assert_eq!(tags(&world, &MEMBERS).await, ["1"; 3]);
    assert!(world.objects("deployments", "new").await.is_empty());

    for task in ["rolling_upgrade", "stop", "start"] {
        world.run(task, "new").await.is("succeeded");
    }
}

use super::*;
use crate::support::{images::serving, journal::Journal, killing::*, registry::Registry};

#[tokio::test]
async fn one_migration_comes_first_and_a_member_that_has_settled_goes_back_with_one_that_fails() {
    let (world, journal) = (World::with("").await, Journal::new().await);
    let file = |tag: u32, mailer: &str| {
        let migration = format!("release_command: {}", journal.command(&format!("note migration{tag}")));
        let services = format!(
            "{{id: db, image: 'localhost/web:{tag}', replicas: 0}},
             {{id: web, APP, image: 'localhost/web:{tag}', {QUICK}, {migration}, depends_on: [db], replicas: {tag},
              http_rules: [{{domain: v{tag}.NAME.test}}]}},
             {{id: mailer, APP, image: 'localhost/web:{tag}', {QUICK}, {migration}, depends_on: [web], {mailer}}},
             {{id: report, APP, image: 'localhost/web:{tag}', kind: job, schedule: '@yearly', depends_on: [mailer]}},
             {{id: outside, image: 'localhost/web:{tag}', replicas: 0, depends_on: [web]}}"
        );
        shop(&world, &services.replace("port: 8080", "port: 8080, outer: true"))
    };
    let printed = world.deploy(&file(1, "")).await.ok();
    let phases = ["checking 3 members", "running the release command of web", "releasing web, mailer, report"];
    let said = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("app shop: ")));
    assert_eq!(said, phases, "{printed}");
    assert_has(&printed, "app shop is at release 1: all members run localhost/web:1");

    let long_line = "x".repeat(250);
    let crash = format!("command: [sh, -c, 'echo {long_line}; echo {long_line}; echo no column note; exit 3']");
    let group = release(&world, &file(2, &crash)).await.is("failed/members_failed");
    let group = group.says("release 2 of app shop (localhost/web:2) failed, after the release command of web");
    let group = group.says("now all members run localhost/web:1").says("mailer failed").says("\nno column note");
    assert_eq!(group.release, Some(2));
    assert_eq!(journal.lines(), ["migration1", "migration2"]);
    assert_eq!(member(&world, &group.id, "mailer").await.is("failed/crash_loop").rolled_back_to, Some(1));
    assert_eq!(member(&world, &group.id, "web").await.is("failed/app_rolled_back").rolled_back_to, Some(1));
    member(&world, &group.id, "report").await.is("failed/app_rolled_back");
    member(&world, &group.id, "outside").await.is("failed/dependency_failed");
    assert_eq!(tags(&world, &["db", "web", "mailer", "outside"]).await, ["2", "1", "1", "1"]);
    assert_eq!(world.replicas("web").await, 1);
    until_page(INGRESS, Some(&format!("v1.{}.test", world.name)), "v1").await;
    let of_tenant = format!("select count(*) from towline.tasks where tenant_id is distinct from '{}'", world.name);
    assert_eq!(world.value(&of_tenant).await, 0);

    // The member that never had its turn keeps to the app's build too.
    world.run("stop", "report").await.is("succeeded");
    world.run("start", "report").await.is("succeeded").says("the rollback holds");
    assert_eq!(history(&world).await[0], r#"1 t {"web": 1, "mailer": 1, "report": 1}"#);
}

#[tokio::test]
async fn nothing_starts_that_cannot_finish() {
    let (world, journal) = (World::with("").await, Journal::new().await);
    let file = |tag: u32, fault: &str| {
        let web =
            format!("image: 'localhost/web:{tag}', replicas: 0, release_command: {}", journal.command("note ran"));
        shop(&world, &format!("{{id: web, APP, {web}}}, {{id: mailer, APP, {IDLE}, depends_on: [web], {fault}}}"))
    };
    let refused = "ports: [{port: 80, outer: true}], tcp_rules: [{port: 80, node_port: 1}]";
    let faults = [
        (refused, "failed/cluster_refused"),
        ("env: [{name: A, from_secret: {name: gone, key: a}}]", "failed/missing_config"),
        ("volumes: [{name: v, path: /v, from: web}]", "failed/invalid_definition"),
    ];
    for (fault, expected) in faults {
        let group = release(&world, &file(1, fault)).await.is("failed/members_failed");
        let group = group.says("of app shop (localhost/web:1) failed before any pod was replaced");
        member(&world, &group.id, "mailer").await.is(expected);
        member(&world, &group.id, "web").await.is("failed/app_rolled_back");
    }
    assert!(journal.lines().is_empty() && world.inventory("").await.is_empty());

    let dry_run = json!({"tenant_id": world.name, "app": "shop", "dry_run": true});
    world.define_file(&file(1, "")).await.ok();
    world.run_with("group_upgrade", dry_run).await.is("skipped").notes("web skipped: dry run");
    assert!(journal.lines().is_empty());
    assert_eq!(history(&world).await, ["1 f {}", "2 f {}", "3 f {}"]);
}

#[tokio::test]
async fn a_first_release_starts_what_its_command_needs_and_leaves_its_pods_for_inspection() {
    let world = World::with("").await;
    let volume = "name: files, path: /files";
    let file = |mailer: &str, more: &str| {
        let services = format!(
            "{{id: cache, APP, image: 'localhost/web:1', {QUICK}, volumes: [{{{volume}, type: shared, size: 1Mi}}]}},
             {{id: web, APP, {IDLE}, depends_on: [cache], release_command: [wget, -qO-, 'http://cache:8080']}},
             {{id: mailer, APP, {mailer}, volumes: [{{{volume}, from: cache}}]}} {more}"
        );
        shop(&world, &services)
    };
    let group = release(&world, &file("image: 'localhost/crash:1'", "")).await.is("failed/members_failed");
    member(&world, &group.id, "mailer").await.is("failed/crash_loop").says("stays up for inspection");
    member(&world, &group.id, "cache").await.is("failed/app_rolled_back").says("stays as it is");
    assert_eq!(world.column("select state from towline.runs").await, ["succeeded"]);
    assert_eq!(world.objects("pods", "mailer").await.len(), 1);
    release(&world, &file(IDLE, "")).await.is("succeeded");

    // Now there is something to go back to, and in that the new member didn't run.
    let group = release(&world, &file(IDLE, ", {id: new, APP, image: Not/Valid}")).await.says("new runs nothing");
    member(&world, &group.id, "new").await.is("failed/image_pull").says("was removed");
    assert!(world.inventory("new").await.is_empty());
}

#[tokio::test]
async fn members_with_canary_steps_go_first_and_are_aborted_if_another_canary_fails() {
    let (world, journal) = (World::with("").await, Journal::new().await);
    let file = |tag: u32, check: &str| {
        let canary = format!("image: 'localhost/web:{tag}', {QUICK}, canary: [{{weight: 50, seconds: 1}}]");
        let check = format!("check_command: {}", journal.command(check));
        let services = format!(
            "{{id: web, APP, {canary}, depends_on: [api]}}, {{id: www, APP, {canary}, {check}}}, {}",
            idle(&["api"], tag)
        );
        shop(&world, &services)
    };
    release(&world, &file(1, "true")).await.is("succeeded");
    let group = begin_release(&world, &file(2, "hold check; exit 1")).await;
    journal.until_written("check").await;
    until_reached(&world, &group, "web", "tried").await;
    assert_eq!(tags(&world, &["api"]).await, ["1"]);
    journal.open("check");
    world.outcome(&group).await.is("failed/members_failed").says("now all members run localhost/web:1");
    member(&world, &group, "web").await.is("failed/app_rolled_back").says("the canary is aborted");
    assert_eq!(world.objects("deployments", "").await.len(), 3);

    let group = release(&world, &file(2, "true")).await.is("succeeded").says("all members run localhost/web:2");
    let last = format!(
        "select service_id from towline.releases where task_id in
                        (select id from towline.tasks where group_id = '{}') order by created_at desc limit 1",
        group.id
    );
    assert_eq!(world.value(&last).await, "api");
}

#[tokio::test]
async fn a_tag_that_one_member_resolves_anew_is_one_build_for_all() {
    let mut world = World::new().await;
    let registry = Registry::listed(&mut world).await;
    world.worker(&[]).await;
    let image = registry.image("web:main");
    let file = |version: u32| {
        let member = format!("APP, image: '{image}', replicas: 0");
        shop(&world, &format!("{{id: web, {member}, version: v{version}}}, {{id: mailer, {member}}}"))
    };
    for version in [1, 2] {
        let digest = registry.push("web:main", &serving("up"));
        release(&world, &file(version)).await.is("succeeded");
        assert_eq!(registry.requests().len(), 1);
        for service in ["web", "mailer"] {
            assert_eq!(world.image(service).await, format!("{image}@{digest}"));
        }
    }
}

#[tokio::test]
async fn a_release_and_its_way_back_survive_when_killed_at_every_write() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let mut victim = Victim::new(&world, &[]).await;
    let file = |tag: u32, mailer: &str| {
        let command = journal.command(&format!("note migration{tag}"));
        let web = format!("{{id: web, APP, image: 'localhost/web:{tag}', replicas: 0, release_command: {command}}}");
        shop(
            &world,
            &format!("{web}, {}, {{id: mailer, APP, {mailer}, depends_on: [web, cron]}}", idle(&["cron"], tag)),
        )
    };
    release(&world, &file(1, IDLE)).await.is("succeeded");
    world.define_file(&file(2, "image: Not/Valid")).await.ok();
    let target = Target { kind: "group_upgrade", body: app(&world), namespace: world.name.clone() };
    let (group, kills) = victim.run_killed_at_every_write(&[target]).await.remove(0);
    group.is("failed/members_failed").says("now all members run localhost/web:1");
    assert!(kills > 5, "only {kills} kills");
    assert_eq!(journal.lines(), ["migration1", "migration2"]);
    assert_eq!(tags(&world, &["web", "cron", "mailer"]).await, ["1"; 3]);

    victim.replace().await;
    release(&world, &file(2, IDLE)).await.is("succeeded");
    let target = Target { kind: "group_rollback", body: app(&world), namespace: world.name.clone() };
    let (group, kills) = victim.run_killed_at_every_write(&[target]).await.remove(0);
    assert_eq!((group.is("succeeded").rolled_back_to, kills > 1), (Some(1), true));
    assert_eq!(tags(&world, &["web", "cron", "mailer"]).await, ["1"; 3]);
}

#[tokio::test]
async fn the_example_is_released() {
    let world = World::with("").await;
    let file = std::fs::read_to_string(repository_file("examples/library.yaml")).unwrap();
    let file = file.replace("town", &world.name).replace("    image:", "    settle_seconds: 0\n    image:");
    let printed = world.deploy(&file).await.ok();
    assert_has(&printed, "desk | the schema is up to date");
    assert_has(&printed, "4 of 4 services done; app library is at release 1: all members run localhost/web:1");
    until_page(INGRESS, Some("library.test"), "v1").await;
}

#[tokio::test]
async fn members_need_room_together_and_take_turns_with_one_spare_pod_to_go_back() {
    let world = World::with("").await;
    let file = |tag: u32, replicas: u32, check: &str| {
        let pod = format!("APP, image: 'localhost/web:{tag}', replicas: {replicas}, {QUICK}");
        shop(&world, &format!("{{id: web, {pod}}}, {{id: mailer, {pod}, depends_on: [web], {check}}}"))
    };
    release(&world, &file(1, 1, "")).await.is("succeeded");
    world.set_quota(json!({"pods": "4"})).await;
    let refused = release(&world, &file(2, 2, "")).await.is("failed/members_failed");
    refused.says("before any pod was replaced").says("that counts what the app's other members add");

    // A pod that is slow to get ready keeps the spare room for longer than a way back's patience.
    release(&world, &file(1, 1, "").replace(QUICK, &format!("{QUICK}, min_ready_seconds: 6"))).await.is("succeeded");
    world.kubectl("delete resourcequota quota").await;
    world.set_quota(json!({"pods": "3"})).await;
    let group = release(&world, &file(2, 1, "check_command: ['false']")).await.says("all members run localhost/web:1");
    for service in ["web", "mailer"] {
        let message = member(&world, &group.id, service).await.says("rolled back to release").message.unwrap();
        assert!(!message.contains("for lack of room"), "{message}");
    }
}

//! A release names its build, though its tag moves.

use super::*;

async fn with_registry() -> (World, Registry) {
    let mut world = World::new().await;
    let registry = Registry::listed(&mut world).await;
    world.worker(&[]).await;
    (world, registry)
}

#[tokio::test]
async fn scaling_and_rollbacks_keep_to_the_build_that_latest_once_was() {
    let (world, registry) = with_registry().await;
    let service = web(&registry.image("web:latest"), "");
    let first = registry.push("web:latest", &serving("first"));
    upgrade(&world, &service).await.is("succeeded").says(&first[7..19]);
    world.run(UPGRADE, "web").await.is("skipped");

    let second = registry.push("web:latest", &serving("second"));
    world.cli("scale web 2 --wait").await.ok();
    assert_eq!(pages(&world).await, ["first"; 2]);
    world.cli("scale web 1 --wait").await.ok();
    world.run(UPGRADE, "web").await.is("succeeded");
    assert_eq!((pages(&world).await, latest(&world, "digest").await), (vec!["second".into()], json!(second)));
    world.run("rollback", "web").await.is("succeeded");
    assert_eq!(pages(&world).await, ["first"]);
    world.run("restart", "web").await.is("succeeded").says("the rollback holds");
    assert_eq!(pages(&world).await, ["first"]);

    let crashing = registry.push("web:latest", CRASHING);
    upgrade(&world, &web(&registry.image("web:latest"), "strategy: recreate")).await.is("failed/crash_loop");
    assert_eq!((pages(&world).await, latest(&world, "digest").await), (vec!["first".into()], json!(first)));
    assert_eq!(
        world.column(&format!("select good from towline.release_history where digest = '{crashing}'")).await,
        [false]
    );
}

#[tokio::test]
async fn a_build_has_its_release_command_first_whichever_task_brings_it_in() {
    let (world, registry) = with_registry().await;
    let journal = Journal::new().await;
    let service = |tag, version| {
        let command = journal.command("note $BUILD");
        web(&registry.image(tag), &format!("version: {version}, release_command: {command}"))
    };
    let assert_runs_what_was_migrated = async |page: &str, migrations: usize| {
        assert_eq!((pages(&world).await, journal.lines().len()), (vec![page.to_owned()], migrations));
        assert_eq!(Some(world.exec("web", None, "echo $BUILD").await.trim().to_owned()), journal.lines().pop());
    };
    registry.push("web:main", &serving("a"));
    upgrade(&world, &service("web:main", "a")).await.is("succeeded");
    registry.push("web:main", &serving("b"));
    registry.requests();
    world.run(UPGRADE, "web").await.is("skipped");
    assert!(registry.requests().is_empty());
    upgrade(&world, &service("web:main", "b")).await.is("succeeded").says("version b");
    assert_runs_what_was_migrated("b", 2).await;
    upgrade(&world, &service("web:main", "c"))
        .await
        .is("succeeded")
        .says("no pod was replaced, because the build is the same");

    world.sql("update towline.services set pull_policy = 'always'").await;
    registry.push("web:main", &serving("c"));
    world.run("restart", "web").await.is("succeeded");
    assert_runs_what_was_migrated("c", 3).await;
    world.run("stop", "web").await.is("succeeded");
    registry.push("web:main", &serving("d"));
    world.run("start", "web").await.is("succeeded");
    assert_runs_what_was_migrated("d", 4).await;
}

#[tokio::test]
async fn a_tag_that_is_not_resolved_is_pulled_anew_and_its_pods_tell_the_build() {
    let world = World::with("").await;
    let registry = Registry::new(&world).await;
    let define = async |version| {
        world.define(&web(&registry.image("web:main"), &format!("version: {version}"))).await;
        registry.push("web:main", &serving(version))
    };
    for version in ["a", "b"] {
        let digest = define(version).await;
        world.run(UPGRADE, "web").await.is("succeeded").notes("TOWLINE_REGISTRIES doesn't list it");
        until_equal(async || latest(&world, "digest").await, digest).await;
        assert_eq!(pages(&world).await, [version]);
    }
    registry.push("web:main", CRASHING);
    world.cli("scale web 2 --wait").await.ok();
    assert_eq!(pages(&world).await, ["b"; 2]);
    world.cli("scale web 1 --wait").await.ok();
    world.run("rollback", "web").await.is("succeeded");
    assert_eq!(pages(&world).await, ["a"]);

    define("c").await;
    world.cli("canary web --weight 50 --wait").await.ok();
    registry.push("web:main", CRASHING);
    world.cli("canary web --weight 66 --wait").await.ok();
    let mut all = pages(&world).await;
    all.sort();
    assert_eq!(all, ["a", "c", "c"]);
    assert!(registry.requests().is_empty());
}

#[tokio::test]
async fn what_follows_a_command_or_a_job_runs_its_build_though_the_tag_is_not_resolved() {
    let world = World::with("").await;
    let (registry, journal) = (Registry::new(&world).await, Journal::new().await);
    let image = registry.image("web:main");
    let migrated = registry.push("web:main", &serving("migrated"));
    let job = format!("{{id: job, kind: job, image: '{image}', command: ['true']}}");
    world
        .define(&format!("{job}, {}", web(&image, &format!("release_command: {}", journal.command("hold run")))))
        .await;
    world.run("start", "job").await.is("succeeded").says(&migrated[7..19]);
    let start = world.send("start", "web").await;
    journal.until_written("run").await;
    registry.push("web:main", &serving("later"));
    journal.open("run");
    world.outcome(&start).await.is("succeeded");
    assert_eq!(world.image("web").await, format!("{image}@{migrated}"));

    world.define(&web(&image, "version: b, release_command: ['false']")).await;
    world.run(UPGRADE, "web").await.is("failed/release_command_failed").notes("the nodes pull it anew");
    world.cli("scale web 2 --wait").await.ok();
    assert_eq!(pages(&world).await, ["migrated"; 2]);
}

#[tokio::test]
async fn a_pool_of_the_last_release_learns_its_builds_and_replaces_no_pod() {
    let mut world = World::released(Released::Schema47).await;
    let (registry, journal) = (Registry::listed(&mut world).await, Journal::new().await);
    let released = world.worker(&[]).await;
    let first = registry.push("web:latest", &serving("first"));
    let migrating = format!("release_command: {}", journal.command("note run"));
    upgrade(&world, &web(&registry.image("web:latest"), &migrating)).await.is("succeeded");
    for (image, kind) in [("a:1", "start"), ("a:2", UPGRADE)] {
        world.define(&format!("{{id: held, image: 'localhost/{image}', replicas: 0}}")).await;
        world.run(kind, "held").await.is("succeeded");
    }
    world.run_with("rollback", json!({"service_id": "held", "release": 1})).await.is("succeeded");
    let pods = world.pod_uids("web").await;
    world.end_worker(&released, "TERM").await;

    world.install_current();
    world.worker(&[]).await;
    let digest = "select digest from towline.release_history where service_id = 'web'";
    until_equal(async || world.value(digest).await, first).await;
    for kind in [UPGRADE, "converge"] {
        world.run(kind, "web").await.is("skipped");
    }
    world.cli("scale web 2 --wait").await.ok();
    assert!(world.pod_uids("web").await.is_superset(&pods));
    assert_eq!(journal.count("run"), 1);
    world.run("restart", "held").await.is("succeeded").says("the rollback holds (localhost/a:1)");

    world.cli("scale web 1 --wait").await.ok();
    registry.push("web:latest", CRASHING);
    world.run(UPGRADE, "web").await.is("failed/crash_loop");
    assert_eq!(journal.count("run"), 2);
    world.kubectl("delete pods --all").await;
    until_equal(async || pages(&world).await, ["first"]).await;
}

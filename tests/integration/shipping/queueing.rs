//! A task ships what it was queued for.

use super::*;

#[tokio::test]
async fn of_two_deploys_behind_a_running_task_the_first_is_superseded() {
    let journal = Journal::new().await;
    let world = World::with(&web("localhost/web:1", "")).await;
    let orders = [("crash:1", "web:2", 0, "v2"), ("web:1", "crash:1", 1, "v2")];
    for (round, (first, second, exit_code, page)) in orders.into_iter().enumerate() {
        let gate = format!("gate{round}");
        let command = journal.command(&format!("hold {gate}"));
        let image = if round == 0 { "localhost/web:1" } else { "localhost/web:2" };
        world.define(&web(image, &format!("release_command: {command}, env: [{{name: A, value: {gate}}}]"))).await;
        world.send(UPGRADE, "web").await;
        journal.until_written(&gate).await;

        let files = [first, second].map(|image| world.file(&web(&format!("localhost/{image}"), "")));
        let until_in_line = async |count| {
            let queued = "select count(*) from towline.tasks where state = 'queued' and service_id = 'web'";
            until_equal(async || world.value(queued).await, count).await;
        };
        let later = async {
            until_in_line(1).await;
            world.deploy(&files[1]).await
        };
        let release = async {
            until_in_line(2).await;
            journal.open(&gate);
        };
        let (earlier, later, ()) = tokio::join!(world.deploy(&files[0]), later, release);
        let earlier = earlier.exits(1);
        assert!(earlier.contains("superseded") && !earlier.contains("fatal"), "{earlier}");
        assert_has(&later.exits(exit_code), &format!("localhost/{second}"));
        assert_eq!(pages(&world).await, [page]);
    }
}

#[tokio::test]
async fn a_task_goes_by_what_has_become_of_its_definition() {
    let world = World::new().await;
    world.define_many("s", 8).await;
    let worker = world.worker(&[]).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.run("stop", "s8").await.is("succeeded");
    world.end_worker(&worker, "TERM").await;

    let enqueue = async |kind, service: &str| world.enqueue(kind, json!({"service_id": service})).await;
    let restart = enqueue("restart", "s1").await;
    let mismatches = [
        enqueue(UPGRADE, "s2").await,
        enqueue("start", "s8").await,
        world.enqueue("canary", json!({"service_id": "s3", "weight": 10})).await,
    ];
    let (edited, replaced) = (enqueue(UPGRADE, "s4").await, enqueue(UPGRADE, "s5").await);
    world
        .sql(
            "update towline.services set image = 'localhost/a:2' where id in ('s1', 's2', 's8');
             update towline.services set version = 'b' where id = 's3';
             select towline.set_env(id, 'A', 'b') from unnest('{s4,s5}'::text[]) id",
        )
        .await;
    let replacing = enqueue(UPGRADE, "s5").await;
    // A transaction is queued as it commits, in whichever order it writes, and however it checks its constraints.
    world
        .sql(
            r#"set constraints all immediate;
               select towline.enqueue('rolling_upgrade', '{"service_id": "s6"}', 'first');
               update towline.services set image = 'localhost/a:2' where id = 's6';
               select towline.enqueue('rolling_upgrade', '{"service_id": "s6"}', 'again')"#,
        )
        .await;
    let open = world.begin("update towline.services set image = 'localhost/a:2' where id = 's7'").await;
    let beside_open = enqueue(UPGRADE, "s7").await;

    world.worker(&[]).await;
    let note = "queued for localhost/a:1, but SQL has localhost/a:2";
    world.outcome(&restart).await.is("succeeded").says("as it was released (localhost/a:1)").notes(note);
    for task in mismatches {
        world.outcome(&task).await.is("failed/version_mismatch").says("queued for localhost/a:1, but");
    }
    world.outcome(&edited).await.is("succeeded").says("env (A added)");
    world.outcome(&replaced).await.is("superseded").says(&replacing);
    world.outcome(&replacing).await.is("succeeded");
    world.outcome("first").await.is("succeeded").says("localhost/a:2");
    world.outcome(&beside_open).await.is("skipped");
    open.roll_back().await;
    for service in ["s1", "s2"] {
        assert_eq!(world.image(service).await, "localhost/a:1");
    }
}

#[tokio::test]
async fn a_member_that_a_later_upgrade_replaces_holds_back_no_dependant() {
    let world = World::new().await;
    world.define(&format!("{{id: db, {IDLE}}}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    let group = world.enqueue("group_upgrade", json!({"tenant_id": world.name})).await;
    world.sql("update towline.services set version = 'b' where id = 'db'").await;
    world.enqueue(UPGRADE, json!({"service_id": "db"})).await;
    world.worker(&[]).await;
    world.outcome(&group).await.is("superseded");
    let members = "select state from towline.tasks where group_id is not null order by service_id";
    assert_eq!(world.column(members).await, ["superseded", "succeeded"]);
}

#[tokio::test]
async fn an_upgrade_keeps_its_definition_through_its_command_its_steps_and_its_workers() {
    let journal = Journal::new().await;
    let mut world = World::new().await;
    world.use_keys(&[&new_key()]);
    let first = world.worker(&[]).await;
    upgrade(&world, &web("localhost/web:1", "")).await.is("succeeded");
    let fields = format!(
        "release_command: {}, canary: [{{weight: 50, seconds: 3}}], replicas: 2, version: v2",
        journal.command("hold v2")
    );
    world.define(&web("localhost/web:2", &fields)).await;
    world.sql("select towline.set_env('web', 'PW', 'hunter2', secret => true)").await;
    let mark = "select written_by from towline.definition_marks";
    let before_sealing = world.value(mark).await;
    let task = world.send(UPGRADE, "web").await;
    journal.until_written("v2").await;
    until_equal(async || world.value("select sealed from towline.env").await, true).await;
    assert_eq!(world.value(mark).await, before_sealing);
    let phase = format!("select phase from towline.task_status where id = '{task}'");
    assert_eq!(world.value(&phase).await, "migrating");
    assert!(!text(&world.value("select definition from towline.kept_definitions").await).contains("hunter2"));

    world
        .define(&web("localhost/crash:1", "version: v3, env: [{name: A, from_secret: {name: missing, key: a}}]"))
        .await;
    world.end_worker(&first, "TERM").await;
    world.worker(&[]).await;
    journal.open("v2");
    until_equal(async || world.value(&phase).await, "canary").await;
    world.outcome(&task).await.is("succeeded").says("upgraded (localhost/web:2, version v2)");
    assert_eq!(pages(&world).await, ["v2"; 2]);
    assert_eq!((journal.count("v2"), world.value(&phase).await), (1, json!("ended")));
    assert_eq!(world.value("select count(*) from towline.kept_definitions").await, 0);
}

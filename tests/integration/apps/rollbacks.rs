use super::*;

#[tokio::test]
async fn a_rollback_restores_every_member_however_long_ago_its_release_was() {
    let world = World::new().await;
    world.worker(&[("TOWLINE_KEPT_RELEASES", "3")]).await;
    let cli = async |command: &str| world.cli(&format!("{command} --tenant {} --app shop", world.name)).await;
    release(&world, &shop(&world, &idle(&["web", "mailer", "cron"], 1))).await.is("succeeded");
    assert_has(&cli("rollback --wait").await.exits(1), "no earlier good release");
    release(&world, &shop(&world, &idle(&["web", "mailer", "cron", "new"], 2))).await.is("succeeded");

    // A task for one member still works alone, and would use up the releases that are kept of it.
    for tag in 3..8 {
        world.sql(&format!("update towline.services set image = 'localhost/web:{tag}' where id = 'web'")).await;
        world.run("rolling_upgrade", "web").await.is("succeeded");
    }
    let status = cli("status").await.ok();
    assert_has(&status, "members differ: cron, mailer, new run localhost/web:2; web runs localhost/web:7");
    assert_has(&status, "the pods of web are not those of release 2");
    assert_has(&cli("rollback --wait").await.ok(), "at release 3, which restores release 2: all members run");

    world.run("stop", "cron").await.is("succeeded");
    assert_has(&cli("rollback --wait").await.ok(), "already undone, back to its release 2");
    let group = world.run_with("group_rollback", json!({"tenant_id": world.name, "app": "shop", "release": 1})).await;
    let group = group.is("succeeded").says("members differ");
    assert_eq!((group.release, group.rolled_back_to), (Some(4), Some(1)));
    member(&world, &group.id, "new").await.is("skipped").says("was not in release 1");
    world.run("start", "cron").await.is("succeeded").says("the rollback holds");
    assert_eq!(tags(&world, &["web", "mailer", "cron", "new"]).await, ["1", "1", "1", "2"]);

    assert_has(&cli("rollback --to 9 --wait").await.exits(1), "app shop has no release 9");
    let history = cli("history").await.ok();
    assert_has(history.lines().nth(1).unwrap(), "group_rollback to 1");
    assert_has(&cli("history --diff").await.ok(), "mailer: image (localhost/web:1 to localhost/web:2)");
    assert_has(&world.cli("history --app shop").await.exits(1), "tenant default has no app shop");
    world.cli("rollback").await.exits(2);
}

#[tokio::test]
async fn a_rollback_goes_only_to_what_was_good_and_not_after_a_release_that_has_failed() {
    let world = World::with("").await;
    let rollback = async || world.run_with("group_rollback", app(&world)).await;
    let web = |tag: u32, more: &str| format!("{{id: web, image: 'localhost/web:{tag}', {QUICK}, {more}}}");
    world.deploy(&world.file(&format!("{}, {{id: bad, image: Not/Valid}}", web(1, "")))).await.exits(1);

    // The services join the app as one of them is upgraded. The other has never been good.
    world.define_file(&shop(&world, "{id: bad, APP, image: Not/Valid}")).await.ok();
    world.deploy(&shop(&world, &web(2, "APP"))).await.ok();
    assert_eq!(history(&world).await, [r#"0 t {"web": 1}"#, r#"1 t {"web": 2}"#]);

    for fault in ["release_command: ['false']", "env: [{name: A, from_secret: {name: gone, key: a}}]"] {
        let failure = world.deploy(&shop(&world, &web(1, &format!("APP, version: next, {fault}")))).await.exits(1);
        assert_has(&failure, "the app's last good release is 1");
        rollback().await.is("skipped").says("already undone, back to its release 1");
    }
    let shown = world.cli(&format!("history --tenant {} --app shop", world.name)).await.ok();
    assert_eq!(shown.matches("localhost/web:1, version next").count(), 2, "{shown}");
    let to = async |number: i32| {
        world.run_with("group_rollback", json!({"tenant_id": world.name, "app": "shop", "release": number})).await
    };
    to(2).await.is("failed/release_not_found").says("was never good");
    to(0).await.is("succeeded");
    assert_eq!(tags(&world, &["web"]).await, ["1"]);

    world.sql("update towline.services set app = null; delete from towline.apps").await;
    assert_eq!(history(&world).await, [""; 0]);
}

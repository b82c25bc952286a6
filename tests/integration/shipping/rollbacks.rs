//! A rollback holds, and brings back no secret unasked.

use super::*;

/// The plain variables in the workload's template.
async fn variables(world: &World) -> String {
    let env = world.object("deployments", "web").await["spec"]["template"]["spec"]["containers"][0]["env"].take();
    let pairs = env.as_array().into_iter().flatten().map(|it| format!("{}={}", text(&it["name"]), text(&it["value"])));
    Vec::from_iter(pairs).join(" ")
}

#[tokio::test]
async fn only_an_upgrade_ships_again_what_was_rolled_back() {
    let world = World::with("").await;
    upgrade(&world, &web("localhost/web:1", "version: good")).await.is("succeeded");
    let failed = upgrade(&world, &web("localhost/crash:1", "version: bad")).await.is("failed/crash_loop");
    failed.says("shipped localhost/crash:1, version bad; rolled back to release 1 (localhost/web:1, version good)");

    world.run("stop", "web").await.is("succeeded");
    let for_the_bad_one = json!({"service_id": "web", "if_version": "bad"});
    world.run_with("start", for_the_bad_one).await.is("failed/version_mismatch").says("was rolled back");
    world.sql("select towline.set_env('web', 'A', 'while it was stopped')").await;
    world.run("apply_env", "web").await.is("succeeded");
    world.run("start", "web").await.is("succeeded").says("the rollback holds").notes("SQL still has release 2");
    assert_eq!(variables(&world).await, "A=while it was stopped");

    world.sql("select towline.set_env('web', 'A', null), towline.set_env('web', 'B', 'b')").await;
    world.run("apply_env", "web").await.is("succeeded").says("env (B added, A removed)");
    assert_eq!((pages(&world).await, variables(&world).await), (vec!["v1".into()], "B=b".into()));
    world.run(UPGRADE, "web").await.is("failed/crash_loop");
}

#[tokio::test]
async fn a_rollback_that_changed_neither_image_nor_version_holds_while_the_pod_in_sql_is_the_same() {
    let world = World::with("").await;
    let service = |value, more| idle("localhost/web:1", &format!("env: [{{name: A, value: {value}}}], {more}"));
    upgrade(&world, &service("good", "")).await.is("succeeded");
    upgrade(&world, &service("bad", "")).await.is("succeeded");
    world.cli("rollback web --to 1 --wait").await.ok();
    world.define(&service("bad", "timeout_seconds: 99, memory: 64")).await;
    world.run("vertical_scaling", "web").await.is("succeeded");
    world.run("restart", "web").await.is("succeeded").says("the rollback holds").notes("env (A changed)");
    assert_eq!(variables(&world).await, "A=good");

    world.define(&service("mended", "")).await;
    world.run("stop", "web").await.is("succeeded");
    assert_has(&world.cli("start web --current --wait").await.ok(), "started as it was released");
    assert_eq!(variables(&world).await, "A=good");
    world.run("restart", "web").await.is("succeeded");
    assert_eq!(variables(&world).await, "A=mended");
}

#[tokio::test]
async fn a_rollback_keeps_the_running_secrets_unless_it_asks_for_the_earlier_ones() {
    let mut world = World::new().await;
    world.use_keys(&[&new_key()]);
    world.worker(&[]).await;
    let service = |image, password| {
        web(
            image,
            &format!(
                "env: [{{name: PW, value: {password}, secret: true}}],
                 config_files: [{{path: /pw, content: '${{PW}}'}}]"
            ),
        )
    };
    let passwords = async || world.exec("web", None, "echo $PW $(cat /pw)").await.trim().to_owned();
    upgrade(&world, &service("localhost/web:1", "leaked")).await.is("succeeded");
    upgrade(&world, &service("localhost/web:1", "fresh")).await.is("succeeded");
    world.run("rollback", "web").await.is("skipped").says("only in its secrets: PW; `secrets: true`");

    upgrade(&world, &service("localhost/web:2", "fresher")).await.is("succeeded");
    world.run("rollback", "web").await.is("succeeded").notes("keep their running values: PW");
    assert_eq!((pages(&world).await, passwords().await), (vec!["v1".into()], "fresher fresher".into()));
    world.cli("rollback web --to 1 --secrets --wait").await.ok();
    assert_eq!(passwords().await, "leaked leaked");
    let said = "select concat((select jsonb_agg(h) from towline.release_history h),
                              (select jsonb_agg(t) from towline.task_status t))";
    let said = text(&world.value(said).await) + &world.logs();
    assert!(!said.contains("leaked") && !said.contains("fresh"), "{said}");
}

#[tokio::test]
async fn apply_env_takes_only_variables_and_files_and_runs_no_command() {
    let world = World::with("").await;
    let service =
        |image, value, more| idle(image, &format!("args: ['--a=${{A}}'], env: [{{name: A, value: {value}}}], {more}"));
    upgrade(&world, &service("localhost/web:1", "a", "")).await.is("succeeded");
    world.run("apply_env", "web").await.is("skipped");
    let more = "memory: 64, release_command: ['false'], config_files: [{path: /c, content: c}]";
    world.define(&service("localhost/web:2", "b", more)).await;
    world.run("apply_env", "web").await.is("succeeded").says("command, config files (/c added), env (A changed)");
    let main = world.object("deployments", "web").await["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!(json!([main["image"], main["args"], main["resources"]]), json!(["localhost/web:1", ["--a=b"], {}]));

    let null_flag = ("'web', 'A', 'hunter2', null", "secret: expected true or false");
    for (arguments, reason) in
        [null_flag, ("'none', 'A', 'b'", "no service has the id none"), ("'web', 'A=', 'hunter2'", "name")]
    {
        let refusal = world.try_sql(&format!("select towline.set_env({arguments})")).await.unwrap_err();
        assert!(refusal.contains(reason) && !refusal.contains("hunter2"), "{refusal}");
    }
    world.sql("update towline.pool set allows_plain_secrets = false").await;
    assert_has(
        &world.try_sql("select towline.set_env('web', 'PW', 'hunter2', true)").await.unwrap_err(),
        "secret_key_missing",
    );
}

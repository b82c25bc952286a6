use super::*;

async fn template_env(world: &World, service: &str) -> Value {
    let spec = format!(
        "select spec #> '{{pod,template,spec,containers,0,env}}' from towline.releases
         where service_id = '{service}' order by number desc limit 1"
    );
    let env = world.value(&spec).await;
    let pair = |it: &Value| (text(&it["name"]), it.get("value").cloned().unwrap_or("secret".into()));
    Value::Object(env.as_array().unwrap().iter().map(pair).collect())
}

#[tokio::test]
async fn an_apps_variables_reach_its_members_are_sealed_and_are_applied_as_one() {
    let mut world = World::new().await;
    world.use_keys(&[&new_key()]);
    world.worker(&[]).await;
    let env = "{name: MODE, value: app}, {name: HOST, value: db}, {name: TOKEN, value: hunter2, secret: true}";
    let services = format!(
        "{{id: web, APP, {IDLE},
           env: [{{name: MODE, value: own}}, {{name: URL, value: 'pg://${{HOST}}', scope: both}}]}},
         {{id: mailer, APP, {IDLE}}}, {{id: outside, {IDLE}, depends_on: [web]}}"
    );
    world.deploy(&shop_with(&world, env, &services)).await.ok();
    assert_eq!(template_env(&world, "mailer").await, json!({"MODE": "app", "HOST": "db", "TOKEN": "secret"}));
    assert_eq!(template_env(&world, "web").await["MODE"], "own");
    assert_eq!(template_env(&world, "outside").await, json!({"URL": "pg://db"}));

    world
        .sql(
            "select towline.set_app_env('NAME', 'shop', 'KEY', 'hunter3', secret => true),
                    towline.set_app_env('NAME', 'shop', 'HOST', 'db2'),
                    towline.set_app_env('NAME', 'shop', 'MODE', null)",
        )
        .await;
    assert_has(&world.cli("status mailer").await.ok(), "SQL differs");
    world.run_with("apply_env", app(&world)).await.is("succeeded").says("app shop is at release 2");
    assert_eq!(template_env(&world, "mailer").await, json!({"KEY": "secret", "HOST": "db2", "TOKEN": "secret"}));
    let plain = "select count(*) from towline.app_env where value like 'hunter%'";
    until_equal(async || world.value(plain).await, 0).await;
    world.run_with("group_upgrade", app(&world)).await.is("skipped");

    // What a member only exports leaves it the app's variable of that name.
    world
        .sql("insert into towline.env (service_id, name, value, scope) values ('mailer', 'HOST', 'own', 'outer')")
        .await;
    let only_the_app = shop_with(&world, "{name: HOST, value: db3}", "");
    assert_has(&world.cli_with("deploy -f - --prune", &[], only_the_app.as_bytes()).await.ok(), "at release 3");
    assert_eq!(template_env(&world, "mailer").await, json!({"HOST": "db3"}));
    assert_eq!(world.column("select service_id from towline.service_states where not open").await, ["outside"]);
    assert!(!world.logs().contains("hunter"));

    let unknown = world.try_sql("select towline.set_app_env('NAME', 'nope', 'A', 'b')").await.unwrap_err();
    assert_has(&unknown, "has no app nope");
    world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok();
    assert_eq!(history(&world).await, [""; 0]);
}

#[tokio::test]
async fn a_mistake_gets_its_line_and_cause_from_a_file_and_from_sql_alike() {
    let world = World::new().await;
    world.define_file("tenant: {id: neighbour}\napps: [{id: theirs}]").await.ok();
    let member = |id: &str, more: &str| format!("\n- {{id: {id}, image: a, app: shop, {more}}}");
    let shared = "volumes: [{name: tmp, path: /tmp, type: memory}, {name: files, path: /f, type: shared}]";
    let cases = [
        ("\n- {id: a, image: a, app: theirs}".to_owned(), 4, "services[0].app: the tenant has no such app"),
        (member("a", shared) + &member("b", shared), 5, "services[1].volumes[1]: a and b of app shop each have"),
        (
            member("a", "depends_on: [x]") + &member("b", "") + "\n- {id: x, image: a, depends_on: [b]}",
            6,
            "services[2].depends_on[0]: x depends on b, and so the dependencies leave app shop and return",
        ),
        (
            String::from_iter((0..101).map(|at| member(&format!("m{at}"), ""))),
            104,
            "services[100].app: app shop has 101 members, and the limit is 100",
        ),
    ];
    for (services, line, cause) in cases {
        let file = format!("tenant: {{id: {}}}\napps: [{{id: shop}}]\nservices:{services}\n", world.name);
        assert_has(&world.define_file(&file).await.exits(1), &format!("line {line}: {cause}"));
        let document: Value = serde_saphyr::from_str(&file).unwrap();
        assert_has(&world.try_sql(&format!("select towline.define('{document}')")).await.unwrap_err(), cause);
    }
    assert_eq!(world.column("select id from towline.services union select id from towline.apps").await, ["theirs"]);
    let twice = world.define_file("apps:\n- {id: a}\n- {id: a}").await.exits(1);
    assert_has(&twice, "line 3: apps[1].id: a is defined twice");
}

#[tokio::test]
async fn rows_that_no_file_could_have_written_fail_the_release_and_hang_nothing() {
    let world = World::with("").await;
    let file = shop(&world, &format!("{}, {{id: x, {IDLE}, depends_on: [b]}}", idle(&["a", "b"], 1)));
    world.define_file(&file).await.ok();
    world.sql("insert into towline.dependencies values ('a', 'x')").await;
    let group = world.run_with("group_start", json!({"tenant_id": world.name})).await;
    group.is("failed/members_failed").says("leave app shop and return");
    assert!(world.inventory("a").await.is_empty() && world.inventory("b").await.is_empty());

    world.run_with("group_stop", json!({"tenant_id": world.name, "app": "nope"})).await.is("failed/app_not_found");
    world.run_with("group_stop", json!({"app": "shop"})).await.is("rejected/bad_message").says("`tenant_id`");
    let foreign =
        world.run_with("group_start", json!({"tenant_id": "nobody", "services": [{"service_id": "a"}]})).await;
    assert!(!foreign.is("failed/members_failed").message.unwrap().contains("shop"));
}

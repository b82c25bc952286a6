//! The dashboard as whoever is on call uses it, in a real browser.

use crate::support::{browser::Browser, tcp_proxy::*, *};

const LIGHT: &str = "return document.querySelector('#live').textContent";
const ROWS: &str = "return [...document.querySelectorAll('tbody tr')].map(row => row.dataset.key)";

async fn until_script(browser: &Browser, script: &str, expected: Value) {
    until_equal(async || browser.script(script).await, expected).await;
}

async fn page(worker: &Worker, path: &str) -> String {
    get(&format!("{}{path}", worker.url), None).await.1
}

#[tokio::test]
async fn the_page_is_live_only_while_it_is_and_keeps_selection_focus_and_typed_text() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let database = TcpProxy::to(5432).await;
    let worker = world.worker(&[("DATABASE_URL", &world.database_at(database.port))]).await;
    let first = world.run("start", "web").await.id;
    let browser = Browser::new(&world).await;
    browser.open(&format!("{}/tasks", worker.url)).await;
    browser.script("document.querySelector('input').focus()").await;
    browser.press("half").await;
    let hold = "const link = document.querySelector('tbody a'); link.focus(); getSelection().selectAllChildren(link)";
    browser.script(hold).await;

    let second = world.run("stop", "web").await.id;
    until_script(&browser, ROWS, json!([second, first])).await;
    let kept = "return [document.activeElement.pathname, `${getSelection()}`, document.querySelector('input').value]";
    let as_it_was = json!([format!("/tasks/{first}"), "start", "half"]);
    assert_eq!(browser.script(kept).await, as_it_was);

    database.set(Line::Down);
    until_script(&browser, LIGHT, json!("stale")).await;
    assert_has(&text(&browser.script("return document.querySelector('#outage').innerText").await), "database");
    assert_eq!(browser.script(ROWS).await, json!([second, first]));
    database.set(Line::Up);
    until_script(&browser, LIGHT, json!("live")).await;
    assert_eq!(browser.script(kept).await, as_it_was);

    worker.signal("KILL").await;
    until_script(&browser, LIGHT, json!("stale")).await;
    let next = world.unready_worker(&[("KUBECONFIG", &world.kubeconfig("https://127.0.0.1:1", None))]).await;
    browser.open(&format!("{}/workers", next.url)).await;
    browser.until_showing(&[&worker.id, "lost"]).await;
    for path in ["", "services", "tenants", &format!("tenants/{}", world.name)] {
        browser.open(&format!("{}/{path}", next.url)).await;
        browser.until_showing(&["the mirror is stale"]).await;
    }
}

#[tokio::test]
async fn filters_mean_what_they_say_and_pages_have_a_count_and_a_way_back() {
    let world = World::new().await;
    world
        .sql(
            "insert into towline.tenants (id) values ('t1'), ('t10');
             insert into towline.services (id, tenant_id, image) values ('one', 't1', 'a'), ('ten', 't10', 'a');
             insert into towline.tasks
                 (id, type, scope, service_id, tenant_id, body, digest, state, created_at, finished_at)
             select 'n' || n, 'start', 'service', 'ten', 't10', '{}'::jsonb, '', 'succeeded',
                    now() - n * interval '1 s', now()
             from generate_series(1, 100) n
             union all select state, 'start', 'service', 'one', 't1', '{}', '', state, now() - age::interval, now()
             from (values ('failed', '1 h'), ('timed_out', '3 h'), ('cancelled', '4 h')) ended (state, age);
             insert into towline.dead_letters (id, reason, bytes) select n, 'junk', 1 from generate_series(1, 1001) n",
        )
        .await;
    let worker = world.worker(&[]).await;
    let browser = Browser::new(&world).await;
    let lists = [
        ("services?search=t1", json!(["one"])),
        ("services?tenant=t1", json!(["one"])),
        ("tasks?tenant=t1", json!(["failed", "timed_out", "cancelled"])),
        ("tasks?tenant=t1&until=2h", json!(["timed_out", "cancelled"])),
        ("tasks?state=went_wrong&since=2h", json!(["failed"])),
        ("tenants", json!(["t1", "t10"])),
        ("tenants/t1", json!(["one", "failed", "timed_out", "cancelled"])),
        ("tasks?state=went_wrong", json!(["failed", "timed_out"])),
    ];
    for (path, rows) in lists {
        browser.open(&format!("{}/{path}", worker.url)).await;
        assert_eq!(browser.script(ROWS).await, rows, "{path}");
    }

    browser
        .script("document.querySelector('select').value = ''; document.querySelector('[name=tenant]').focus()")
        .await;
    browser.press(&format!("t10{}", Browser::ENTER)).await;
    browser.until_showing(&["1 to 50 of 100"]).await;
    browser.script("history.back()").await;
    until_script(&browser, ROWS, json!(["failed", "timed_out"])).await;
    let form = "return [document.querySelector('[name=tenant]').value, document.querySelector('select').value]";
    until_script(&browser, form, json!(["", "went_wrong"])).await;

    browser.open(&format!("{}/tasks?tenant=t10&page=9", worker.url)).await;
    browser.until_showing(&["51 to 100 of 100"]).await;
    assert_eq!(browser.script("return document.querySelector('[rel=next]')").await, Value::Null);
    browser.script("document.querySelector('[rel=prev]').click()").await;
    browser.until_showing(&["1 to 50 of 100", "Next"]).await;
    assert_has(&page(&worker, "/dead-letters?page=21").await, "1001 to 1001 of 1001");
    let mistyped = page(&worker, "/tasks?since=soon").await;
    assert!(mistyped.contains("no valid time") && mistyped.contains(r#"value="soon""#));
}

#[tokio::test]
async fn a_stuck_task_has_a_root_cause_a_deadline_and_a_command_that_frees_it() {
    let world = World::new().await;
    world.define(&format!("{{id: db, {STUCK}, timeout_seconds: 900}}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    let worker = world.worker(&[]).await;
    world.send_with("group_start", json!({"tenant_id": world.name})).await;
    let last = world.send("refreshhpa", "web").await;
    let browser = Browser::new(&world).await;
    browser.open(&format!("{}/tasks/{last}", worker.url)).await;
    let facts = ["behind start web", "start db (", "ready 0/1", "in 15 min", "towline cancel"];
    browser.until_showing(&facts).await;
    let printed = world.cli(&format!("task {last}")).await.ok();
    facts.iter().for_each(|fact| assert_has(&printed, fact));

    let command = text(&browser.script("return document.querySelector('#obstacle code').textContent").await);
    world.cli(command.strip_prefix("towline ").unwrap()).await.ok();
    world.outcome(&last).await.is("skipped");
}

/// On a phone: the texts that lie past the right edge or are tiny, and the header if it takes over two lines.
const OUT_OF_SIGHT: &str = "
    const boxes = [...document.querySelectorAll('td, dd, .notice, header a, .chart text')].filter(it => it.textContent);
    const is_lost = box => box.right > innerWidth || box.left < 0 || box.height < 10;
    return [...boxes.filter(it => is_lost(it.getBoundingClientRect())).map(it => it.textContent),
            ...document.querySelector('header').offsetHeight > 80 ? ['the header'] : []]";

#[tokio::test]
async fn a_failure_stays_in_view_with_its_true_facts_also_on_a_phone() {
    let world = World::new().await;
    let image = format!("registry.example/{}/app:v1.2.3", "team".repeat(15));
    let [east, west] = ["east", "west"].map(|end| format!("a-rather-long-name-of-a-database-in-the-{end}"));
    world
        .define(&format!(
            "{{id: web, {WEB}, depends_on: [{east}, {west}],
               plugins: [{{id: p, kind: init, image: localhost/crash:1}}]}},
             {{id: {east}, {WEB}}}, {{id: idle, image: '{image}', replicas: 0}},
             {{id: {west}, kind: third_party, ports: [{{port: 1}}], endpoints: [{{address: {OUTSIDE_IP}, port: 5432}}]}}"
        ))
        .await;
    let worker = world.worker(&[]).await;
    for service in [&east, &west, "idle"] {
        world.run("start", service).await.is("succeeded");
    }
    let failed = world.run("start", "web").await.is("failed/crash_loop").id;
    // A later failure of another kind is made good, and must not take the first with it.
    world
        .run_with("rolling_upgrade", json!({"service_id": "web", "if_version": "a"}))
        .await
        .is("failed/version_mismatch");
    world
        .sql(
            "insert into towline.tasks (id, type, scope, service_id, tenant_id, body, digest, state, finished_at)
             values ('good', 'rolling_upgrade', 'service', 'web', 'NAME', '{}', '', 'skipped', now())",
        )
        .await;
    world.send_all(vec![("refreshhpa", json!({"service_id": "web"})); 11]).await;
    world
        .publish(
            json!({"id": "bad", "type": "start", "user": "\u{202e}aim", "body": {"service_id": 7}}),
            Default::default(),
        )
        .await;
    world.outcome("bad").await.is("rejected/bad_message");
    world.until_all_ended().await;

    let browser = Browser::new(&world).await;
    browser.resize(320).await;
    let pages = [
        (String::new(), vec!["1 failure that no later task", "keeps exiting"]),
        ("services".into(), vec!["app:v1.2.3"]),
        ("services/web".into(), vec!["Init:CrashLoopBackOff"]),
        (format!("services/{west}"), vec![":5432"]),
        (format!("tasks/{failed}"), vec!["crash_loop"]),
        ("tasks/bad".into(), vec!["it is not on record", "\u{fffd}aim"]),
        ("tasks".into(), vec!["rejected"]),
        ("tenants".into(), vec![&world.name]),
        ("workers".into(), vec!["ready"]),
        ("dead-letters".into(), vec!["body.service_id"]),
    ];
    for (path, parts) in pages {
        browser.open(&format!("{}/{path}", worker.url)).await;
        browser.until_showing(&parts).await;
        assert_eq!(browser.script(OUT_OF_SIGHT).await, json!([]), "{path}");
    }
    let detail = page(&worker, "/services/web").await;
    assert!(detail.contains(&format!(">{east}</text>")) && detail.contains(&format!(">{west}</text>")));
    assert_ne!(world.cli_json("status web").await["pods"][0]["restarts"], 0);

    world.run("stop", "web").await.is("succeeded");
    until_true("nothing needs attention", async || page(&worker, "/").await.contains("Nothing.")).await;
}

#[tokio::test]
async fn every_error_of_the_api_is_json() {
    let world = World::new().await;
    let worker = world.worker(&[("TOWLINE_HTTP_TOKEN", "t0ken")]).await;
    let requests = [
        ("GET", "v1/tasks", "wrong", 401, "send the token"),
        ("GET", "v1/tasks?limit=many", "t0ken", 400, "limit"),
        ("GET", "v1/tasks?since=soon", "t0ken", 400, "write an age"),
        ("GET", "v1/tasks/%ff", "t0ken", 400, "UTF-8"),
        ("POST", "v1/tasks", "t0ken", 405, "method not allowed"),
        ("GET", "v2", "t0ken", 404, "not found"),
    ];
    for (method, path, token, status, reason) in requests {
        let request =
            http_client().build().unwrap().request(method.parse().unwrap(), format!("{}/api/{path}", worker.url));
        let response = request.bearer_auth(token).send().await.unwrap();
        assert_eq!(response.status(), status, "{path}");
        assert_eq!(response.headers()["content-type"], "application/json");
        assert_has(&text(&response.json::<Value>().await.unwrap()["error"]), reason);
    }
}

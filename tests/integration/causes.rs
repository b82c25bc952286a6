//! The dashboard answers "what is wrong, since which change, and what do I do?"

use crate::support::{browser::Browser, journal::Journal, *};

const ROWS: &str = "return [...document.querySelectorAll('main > * tbody tr')].map(row => row.dataset.key)";

/// On an address that needs the token, which its URL then has.
async fn guarded_worker(world: &World) -> String {
    let worker = world.worker(&[("TOWLINE_HTTP_ADDR", &format!("{NODE_IP}:0")), ("TOWLINE_HTTP_TOKEN", "t0ken")]).await;
    worker.url.replace("//", "//mia:t0ken@")
}

async fn text_of(browser: &Browser, selector: &str) -> String {
    text(&browser.script(&format!("return document.querySelector('{selector}')?.innerText")).await)
}

async fn until_part(browser: &Browser, selector: &str, parts: &[&str]) {
    let lacking = async || {
        let shown = text_of(browser, selector).await;
        parts.iter().any(|part| !shown.contains(part)).then_some(shown)
    };
    until_equal(lacking, None::<String>).await;
}

/// At both widths, nothing is out of sight, or needs scrolling sideways.
async fn assert_all_fits(browser: &Browser) {
    let lost = "return [...document.querySelectorAll('td, dd, header a, .scroll')].filter(it =>
        it.getBoundingClientRect().right > innerWidth
        || it.matches('.scroll:has(table)') && it.scrollWidth > it.clientWidth
    ).map(it => it.textContent)";
    for width in [320, 1280] {
        browser.resize(width).await;
        assert_eq!(browser.script(lost).await, json!([]), "at {width} px");
    }
}

#[tokio::test]
async fn a_services_page_has_its_logs_its_changes_its_crash_and_its_drift() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let url = guarded_worker(&world).await;
    let digest = "1f".repeat(32);
    let file = |mode: &str| {
        let command = journal.command(r#"echo "<img src=x> $MODE $PASSWORD"; hold crash; echo fatal: no disk; exit 3"#);
        let services = format!(
            "{{id: web, app: shop, image: localhost/web:1, settle_seconds: 0, memory: 32, command: {command},
               env: [{{name: MODE, value: {mode}}}, {{name: PASSWORD, value: hunter2, secret: true}}]}},
             {{id: cron, kind: job, image: localhost/web:1, schedule: '@yearly',
               command: {}}},
             {{id: idle, image: 'a@sha256:{digest}', replicas: 0, env: [{{name: MODE, value: {mode}}}]}}",
            journal.command("echo on schedule; hold cron")
        );
        format!("apps: [{{id: shop}}]\n{}", world.file(&services))
    };
    world.deploy(&file("slow")).await.ok();
    world.deploy(&file("fast")).await.ok();
    let browser = Browser::new(&world).await;
    browser.open(&format!("{url}/services/web")).await;
    browser.until_showing(&["<img src=x> fast [secret]", "env (MODE changed)", "shop"]).await;
    assert_eq!(browser.script("return document.querySelectorAll('main img').length").await, 0);

    journal.open("crash");
    let trouble = ["with code 3", "fatal: no disk", "release 2", "MODE changed", "towline rollback --tenant"];
    until_part(&browser, "#trouble", &trouble).await;
    assert_all_fits(&browser).await;
    browser.script("document.querySelector('a[href$=\"/apps/shop\"]').click()").await;
    browser.until_showing(&["App shop", "with code 3", "web: env (MODE changed)"]).await;

    world.kubectl("create job --from=cronjob/cron by-hand").await;
    browser.open(&format!("{url}/services/cron")).await;
    until_part(&browser, "pre.log", &["on schedule"]).await;

    world.kubectl("set env deployment/idle MODE=debug ADDED=by-hand").await;
    world
        .sql("update towline.services set memory = 48 where id = 'idle'; select towline.set_env('idle', 'MODE', 'new')")
        .await;
    browser.open(&format!("{url}/services/idle")).await;
    until_part(
        &browser,
        "#drift",
        &["env.MODE.value", "fast", "debug", "by-hand", "towline converge idle", "towline upgrade idle"],
    )
    .await;
    until_part(&browser, "#pending", &["env MODE", "fast", "new", "48Mi", "towline upgrade idle", "towline define"])
        .await;
    assert_eq!(text_of(&browser, "td[data-heading=Build]").await, digest[..12]);
    assert_all_fits(&browser).await;

    // What is put in a secret's place is most likely a secret too.
    world.kubectl("set env deployment/web PASSWORD=swordfish").await;
    browser.open(&format!("{url}/services/web")).await;
    until_part(&browser, "#drift", &["was edited", "env.PASSWORD.valueFrom"]).await;
    assert!(!text_of(&browser, "#drift").await.contains("swordfish"));
    world.cli("converge web --dry-run").await.ok();

    let refused = world.run_with("start", json!({"service_id": "idle", "if_version": "a"})).await.id;
    browser.open(&format!("{url}/services/idle")).await;
    until_part(&browser, "#setback", &["the task is for version a", &format!("towline retry {refused}")]).await;
}

#[tokio::test]
async fn a_service_that_is_up_between_two_crashes_is_unwell() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let worker = world.worker(&[]).await;
    // The volume outlasts a container, and the third one stays up.
    let command = journal.command("hold crash; echo >>/v/n; [ $(wc -l </v/n) -gt 2 ] && sleep 900; exit 4");
    let fields = "image: localhost/web:1, settle_seconds: 0, volumes: [{name: v, path: /v, type: scratch}]";
    world.deploy(&world.file(&format!("{{id: web, {fields}, command: {command}}}"))).await.ok();
    journal.open("crash");
    let trouble = "a container is up for now, but keeps exiting with code 4";
    until_true("the Overview has it", async || page(&worker, "/").await.contains(trouble)).await;
    let status = world.cli("status web").await.ok();
    assert!(status.contains(trouble) && status.contains("`towline upgrade web` releases it"), "{status}");
}

#[tokio::test]
async fn the_overview_has_each_open_problem_once_and_causes_before_consequences() {
    let world = World::new().await;
    let url = guarded_worker(&world).await;
    let crashing = "image: localhost/crash:1";
    world.define(&format!("{{id: db, {crashing}}}, {{id: web, {WEB}, settle_seconds: 0}}")).await;
    world.define_many("user", 12).await;
    let dependants = "insert into towline.dependencies
                      select 'user' || n, case when n > 6 then 'user1' else 'db' end from generate_series(1, 12) n";
    world.sql(dependants).await;
    let group = world.run_with("group_start", json!({"tenant_id": world.name})).await.is("failed/members_failed").id;
    let start = text(&world.value("select id from towline.tasks where service_id = 'db'").await);
    let browser = Browser::new(&world).await;
    browser.open(&format!("{url}/tasks/{group}")).await;
    assert_eq!(browser.script(ROWS).await[0], start);
    browser.until_showing(&["12 other services failed with it"]).await;
    assert_eq!(browser.script("return document.querySelector('table').tBodies[0].rows.length").await, 2);

    // The canary comes up, and crashes once its task has ended.
    world.sql("update towline.services set image = 'localhost/web:2' where id = 'web'").await;
    world.run_with("canary", json!({"service_id": "web", "weight": 10})).await.is("succeeded");
    let abort = until("the leader aborts it", async || {
        let pods = world.objects("pods", "web").await;
        let canary = pods.iter().find(|pod| pod["metadata"]["labels"]["towline/part"] == "canary");
        if let Some(canary) = canary.filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true) {
            let mut kill = tokio::process::Command::new("kubectl");
            _ = kill.args(["exec", "-n", &world.name, &name(canary), "--", "kill", "1"]).output().await;
        }
        world
            .value("select id from towline.tasks where type = 'abort' and state = 'succeeded'")
            .await
            .as_str()
            .map(String::from)
    })
    .await;
    let upgrade = world.run_with("rolling_upgrade", json!({"service_id": "web", "if_version": "a"})).await.id;
    let run =
        world.run_with("run", json!({"service_id": "web", "command": ["false"]})).await.is("failed/job_failed").id;
    world.define_other_tenant().await;
    world.run_with("start", json!({"service_id": "other", "if_version": "a"})).await.is("failed/version_mismatch");
    world.cli(&format!("delete --tenant {}-other --wait", world.name)).await.ok();

    browser.open(&url).await;
    let problems = ROWS.replace("main > *", "#attention");
    until_equal(async || browser.script(&problems).await, json!([run, upgrade, abort, start])).await;
    until_part(&browser, "#attention", &["with code 3", "12 other services failed with it"]).await;
    assert_all_fits(&browser).await;

    // What was held back is still down when its cause is mended.
    world.run("stop", "db").await.is("succeeded");
    world.run("rolling_upgrade", "web").await.is("succeeded");
    until_part(&browser, "#attention", &["1 failure", "11 other services fared the same"]).await;
}

#[tokio::test]
async fn long_lists_begin_with_what_is_wrong_and_can_be_searched() {
    let world = World::new().await;
    world.define_many("a-service-with-a-rather-long-name-for-a-table-", 100).await;
    world
        .sql(
            "update towline.services set image = 'registry.example/a-team/a-long-repository-name:v1.2.3-rc.1';
             insert into towline.observed_status
             select id, 'abnormal', 1, 0 from towline.services order by id desc limit 14;
             update towline.tenants set pod_security = 'restricted', isolated = true;
             insert into towline.services (id, tenant_id, image) values ('Cron', 'NAME', 'a');
             insert into towline.runs
                 (id, service_id, tenant_id, cause, name, state, started_at, finished_at, is_jobs_own)
             select 'r' || n, 'Cron', 'NAME', 'schedule', 'j', case n when 11 then 'failed' else 'succeeded' end,
                    timestamptz '2026-12-30 20:00Z' - n * interval '1 h', now(), true
             from generate_series(1, 60) n",
        )
        .await;
    // No worker that is ready takes the tasks in, or corrects the statuses.
    let inbox = world.begin("lock table towline.intake").await;
    let worker = world.unready_worker(&[("KUBECONFIG", &world.kubeconfig("https://127.0.0.1:1", None))]).await;
    let queued = world.enqueue("stop", json!({"service_id": "Cron"})).await;
    let browser = Browser::new(&world).await;
    let rows = async |path: &str| {
        browser.open(&format!("{}/{path}", worker.url)).await;
        browser.script(ROWS).await.as_array().unwrap().clone()
    };
    let unwell = rows("services?status=Unwell").await;
    assert_eq!((unwell.len(), &rows(&format!("tenants/{}", world.name)).await[..14]), (14, &unwell[..]));
    browser.until_showing(&["Unwell: 14 of 101 services", "Defined, and not in force: restricted, isolated"]).await;
    assert_eq!(rows("services").await[..14], unwell);
    assert_all_fits(&browser).await;

    let loosely = format!("tasks?service=cro&tenant={}&state=QUEUED", world.name.to_uppercase());
    assert_eq!(rows(&loosely).await, [&*queued]);
    assert_eq!(get(&format!("{}/api/v1/{loosely}", worker.url), None).await.1, "[]");
    assert_eq!(rows("services/Cron/runs?state=went_wrong").await, ["r11"]);
    assert_eq!(rows("services/Cron/runs?page=2").await.len(), 10);
    assert_eq!(rows("services/Cron/runs?since=2026-12-30&until=2026-12-30").await.len(), 20);
    let mistakes = [
        ("tasks?limit=many", "limit: write a whole number"),
        ("services?drifted=maybe", "write true or false"),
        ("services?status=odd", "write one of unwell"),
        ("tasks?state=failed&state=queued", "duplicate field"),
        ("services/%ff", "UTF-8"),
    ];
    for (path, reason) in mistakes {
        let (status, page) = get(&format!("{}/{path}", worker.url), None).await;
        assert!(status == 400 && page.contains("<nav") && page.contains(reason), "{path}: {status} {page}");
    }
    for path in [
        "tasks?until=0000-01-01",
        "tasks?until=9999-12-30",
        "tasks?since=-009999-01-03&limit=0",
        "tasks?page=4294967295",
    ] {
        assert!(matches!(get(&format!("{}/{path}", worker.url), None).await.0, 200 | 400), "{path}");
    }

    inbox.commit().await;
    world.worker(&[]).await;
    world.run_with("apply_tenant", json!({"tenant_id": world.name})).await.is("succeeded");
    world.sql("update towline.tenants set pod_security = 'baseline'").await;
    rows(&format!("tenants/{}", world.name)).await;
    until_part(&browser, ".facts", &["restricted, isolated"]).await;
    browser.until_showing(&["not in force: baseline, isolated"]).await;

    world.outcome(&queued).await;
    world.publish(json!({"id": queued, "type": "start", "body": {"service_id": "Cron"}}), Default::default()).await;
    world.publish(json!({"id": "bad", "type": "start"}), Default::default()).await;
    until_equal(async || rows("dead-letters").await.len(), 2).await;
    let links = "return [...document.querySelectorAll('tbody a')].map(it => it.pathname)";
    assert_eq!(browser.script(links).await, json!(["/tasks/bad"]));
}

async fn page(worker: &Worker, path: &str) -> String {
    get(&format!("{}{path}", worker.url), None).await.1
}

#[tokio::test]
async fn a_lock_is_named_on_each_task_behind_it_and_once_in_the_overview() {
    let world = World::new().await;
    world.define_many("s", 8).await;
    let [worker, _] = [world.worker(&[]).await, world.worker(&[]).await];
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    let lock = world.begin("select from towline.service_states for update").await;
    let tasks = world.send_all((1..=8).map(|number| ("stop", json!({"service_id": format!("s{number}")})))).await;
    let stall = format!("waits for a lock that session {} ", lock.pid);
    for task in &tasks {
        until_true("the task has the stall", async || {
            let shown = page(&worker, &format!("/tasks/{task}")).await;
            shown.contains(&format!("stalled: it {stall}")) && !shown.contains("towline cancel")
        })
        .await;
    }
    let stalls = async || {
        let shown = page(&worker, "/").await;
        (shown.matches("stalled").count(), shown.contains(&format!("each of 8 tasks {stall}")))
    };
    until_equal(stalls, (1, true)).await;
    lock.commit().await;
    world.until_all_ended().await;

    let lock = world.begin("lock table towline.tasks").await;
    let holder = format!("session {} ", lock.pid);
    for path in ["/", "/tasks", "/api/v1/tasks"] {
        until_true("the page names the session", async || {
            let (status, shown) = get(&format!("{}{path}", worker.url), None).await;
            assert_ne!(status, 0, "it took too long");
            status == 503 && shown.contains(&holder)
        })
        .await;
    }
    assert_has(&world.cli("tasks").await.exits(1), &holder);
    let findings = world.cli("doctor").await.exits(1);
    assert!(findings.contains(&holder) && !findings.contains("towline seal"), "{findings}");
}

#[tokio::test]
async fn a_waiting_task_gets_advice_that_is_true() {
    let world = World::new().await;
    let services = format!("{{id: db, {STUCK}, timeout_seconds: 900}}, {{id: web, {IDLE}, depends_on: [db]}}");
    world.define(&services).await;
    world.define_other_tenant().await;
    world.sql("update towline.tenants set max_tasks = 1 where id = 'NAME-other'").await;
    let worker = world.worker(&[]).await;
    let group = world.send_with("group_start", json!({"tenant_id": world.name})).await;
    let member = until("the member is in line", async || {
        world.value("select id from towline.tasks where service_id = 'web'").await.as_str().map(String::from)
    })
    .await;
    until_true("the advice is given", async || {
        page(&worker, &format!("/tasks/{member}")).await.contains("towline status db")
    })
    .await;
    let advice = world.cli(&format!("task {member}")).await.ok();
    assert_has(&advice, &format!("Cancelling that task would fail this one too; `towline cancel {group}`"));

    world
        .sql(
            "insert into towline.tasks (id, type, scope, service_id, tenant_id, body, digest, state, lease_until)
             values ('busy', 'start', 'service', 'busy', 'NAME-other', '{}', '', 'running', now() + interval '1 h')",
        )
        .await;
    let held = world.send("start", "other").await;
    until_true("the cap is named", async || page(&worker, &format!("/tasks/{held}")).await.contains("max_tasks: 1"))
        .await;
}

#[tokio::test]
async fn a_healthy_first_start_says_nothing_that_reads_like_a_fault() {
    let world = World::with(&format!(
        "{{id: db, {WEB}, kind: stateful, replicas: 2, settle_seconds: 0, volumes: [{{name: data, path: /data}}]}},
         {{id: web, {WEB}, settle_seconds: 0, release_command: [sleep, '1']}}"
    ))
    .await;
    world.listen(Some("status.#")).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.run("restart", "web").await.is("succeeded");
    until_equal(async || world.status("db").await, "running").await;
    while let Some(event) = world.try_take("listener").await {
        assert!(!text(&body(&event)["status"]).contains("abnormal"), "{}", body(&event));
    }
    let said = world.column("select state || ': ' || message from towline.task_events order by id").await;
    let said = Vec::from_iter(said.iter().map(text)).join("\n");
    assert_has(&said, "running: running the release command");
    for litter in ["queued", "is not running", "on node", "pod web-", "pod db-"] {
        assert!(!said.contains(litter), "{litter:?} is in:\n{said}");
    }
}

#[tokio::test]
async fn the_doctor_names_a_full_disk() {
    let world = World::new().await;
    let disk = stack_file(&world.name).display().to_string();
    std::fs::create_dir(&disk).unwrap();
    run("mount", &["-t", "tmpfs", "-o", "size=64k,mode=700", "full", &disk]).await;
    run("chown", &["--reference", &stack_file("postgres").display().to_string(), &disk]).await;
    world.sql(&format!("create tablespace NAME owner {} location '{disk}'", database_owner())).await;
    world.sql("alter database NAME set default_tablespace = NAME").await;

    let faults = world.doctors_faults().await;
    world.sql("alter database NAME reset default_tablespace").await;
    world.sql("checkpoint").await;
    world.sql("drop tablespace NAME").await;
    run("umount", &["--lazy", &disk]).await;
    assert_has(&faults["writes"], "No space left on device");
}

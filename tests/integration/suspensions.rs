//! `suspend_tenant` and `resume_tenant`.

use crate::support::{journal::Journal, *};

impl World {
    async fn for_tenant(&self, kind: &str) -> Task {
        self.run_with(kind, json!({"tenant_id": self.name})).await
    }

    async fn open_services(&self) -> Vec<Value> {
        self.column("select service_id from towline.service_states where open order by 1").await
    }

    async fn dump(&self) -> String {
        let file = self.folder.join("dump.sql").display().to_string();
        run("pg_dump", &["--schema=towline", "--file", &file, &self.env["DATABASE_URL"]]).await;
        file
    }

    async fn restore(&self, dump: &str) {
        run("psql", &[&self.env["DATABASE_URL"], "-qX1", "-c", "drop schema towline cascade", "-f", dump]).await;
    }

    async fn until_marked(&self, is_marked: bool) {
        let path = format!("{}/{}.suspended", self.path("configmaps"), self.name);
        until_equal(async || api(http::Method::GET, &path, None).await.0 == 200, is_marked).await;
    }
}

#[tokio::test]
async fn all_that_runs_ends_and_exactly_what_was_open_comes_back_as_it_was_released() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[("TOWLINE_DRIFT", "repair")]).await;
    let [migration, once] = ["note migration", "note once"].map(|script| journal.command(script));
    world
        .define(&format!(
            "{{id: db, {WEB}, settle_seconds: 0, volumes: [{{name: data, path: /data}}]}},
             {{id: web, {WEB}, settle_seconds: 0, depends_on: [db], release_command: {migration},
               http_rules: [{{domain: NAME.test}}]}},
             {{id: once, kind: job, image: localhost/web:1, command: {once}}},
             {{id: nightly, kind: job, image: localhost/web:1, schedule: '@yearly'}},
             {{id: before, {IDLE}}}, {{id: during, {IDLE}}}"
        ))
        .await;
    world.for_tenant("group_start").await.is("succeeded");
    world.run("stop", "before").await.is("succeeded");
    world.exec("db", None, "echo kept > /data/file").await;
    world.sql("update towline.services set image = 'localhost/web:2', release_command = null where id = 'web'").await;
    world.run_with("canary", json!({"service_id": "web", "weight": 50})).await.is("succeeded");
    // The first leaves its line, and the second holds a volume and stays there.
    let mut runs = Vec::new();
    for service in ["web", "db"] {
        runs.push(world.send_with("run", json!({"service_id": service, "command": journal.command("hold run")})).await);
    }
    until_equal(async || journal.count("run"), 2).await;

    assert_has(&world.cli(&format!("suspend {} --wait", world.name)).await.ok(), "suspended the tenant");
    for plural in ["pods", "jobs", "cronjobs", "deployments", "ingresses"] {
        assert_eq!(world.objects(plural, "").await, [Value::Null; 0], "{plural}");
    }
    for run in runs {
        world.outcome(&run).await.is("superseded").says("its tenant was suspended");
    }
    let statuses = "select distinct status from towline.service_status";
    until_equal(async || world.column(statuses).await, ["suspended"]).await;
    assert_eq!(world.value("select min(canary_state) from towline.release_history").await, "aborted");

    // The domain stays the tenant's for as long as the release that is to be resumed has it.
    world.sql("delete from towline.http_rules").await;
    let thief = format!("{{id: thief, {WEB}, http_rules: [{{domain: {0}.test}}]}}", world.name);
    world.for_tenant("group_converge").await.is("skipped");
    assert_has(
        &world.define_file(&format!("tenant: {{id: rival}}\nservices: [{thief}]")).await.exits(1),
        "another tenant",
    );
    world.run("stop", "during").await.is("succeeded").says("stays stopped");

    assert_has(&world.cli(&format!("resume --tenant {} --wait", world.name)).await.ok(), "resumed the tenant");
    assert_eq!(world.open_services().await, ["db", "nightly", "once", "web"]);
    until_page(INGRESS, Some(&format!("{}.test", world.name)), "v1").await;
    assert_has(&world.exec("db", None, "cat /data/file").await, "kept");
    assert_eq!([journal.count("migration"), journal.count("once"), world.objects("cronjobs", "").await.len()], [1; 3]);
    let order = "select service_id from towline.tasks where type = 'resume' and service_id in ('db', 'web')
                 order by started_at";
    assert_eq!(world.column(order).await, ["db", "web"]);
    until_equal(async || [world.status("before").await, world.status("during").await], ["closed"; 2]).await;
    assert_eq!(world.value("select count(repair_task) from towline.drifts").await, 0);
}

#[tokio::test]
async fn each_task_is_judged_by_its_own_place_in_line() {
    let world = World::new().await;
    let apps =
        format!("apps: [{{id: shop}}]\n{}", world.file(&format!(
        "{{id: web, {IDLE}, app: shop}}, {{id: mailer, {IDLE}, app: shop, depends_on: [web]}}, {{id: new, {IDLE}}}"
    )));
    world.define_file(&apps).await.ok();
    world.define_other_tenant().await;
    let worker = world.worker(&[]).await;
    let (tenant, web) = (json!({"tenant_id": world.name}), json!({"service_id": "web", "weight": 5, "command": ["a"]}));
    let app = json!({"tenant_id": world.name, "app": "shop"});
    world.run_with("group_start", app.clone()).await.is("succeeded");
    world.end_worker(&worker, "TERM").await;

    let refused = "failed/tenant_suspended";
    let dry = json!({"tenant_id": world.name, "dry_run": true});
    let mut tasks = vec![
        ("suspend_tenant", dry.clone(), "skipped"),
        ("suspend", web.clone(), "skipped"),
        ("run", web.clone(), "superseded"),
        ("suspend_tenant", tenant.clone(), "succeeded"),
        ("start", json!({"service_id": "new"}), refused),
        ("start", json!({"service_id": "other"}), "succeeded"),
        ("resume_tenant", dry, "skipped"),
        ("group_start", tenant.clone(), refused),
        ("group_upgrade", app, refused),
        ("converge", web.clone(), "skipped"),
        ("apply_env", web.clone(), "skipped"),
        ("apply_rule", web.clone(), "skipped"),
        ("abort", web.clone(), "skipped"),
    ];
    let for_pods = "start restart rolling_upgrade horizontal_scaling vertical_scaling rollback canary run resume";
    tasks.extend(for_pods.split(' ').map(|kind| (kind, web.clone(), refused)));
    tasks.extend([
        ("resume_tenant", tenant.clone(), "succeeded"),
        ("restart", web.clone(), "succeeded"),
        ("suspend_tenant", json!({"tenant_id": "nobody"}), "failed/tenant_not_found"),
    ]);
    // One batch takes all of them in.
    let ids = world.send_all(tasks.iter().map(|(kind, body, _)| (*kind, body.clone()))).await;
    world.worker(&[]).await;
    for (id, (kind, _, expected)) in ids.iter().zip(tasks) {
        eprintln!("{kind}");
        world.outcome(id).await.is(expected);
    }
    assert_eq!(world.open_services().await, ["mailer", "other", "web"]);
    assert_eq!(world.value("select count(*) from towline.app_releases").await, 1);
}

#[tokio::test]
async fn it_supersedes_a_waiting_task_and_no_failing_service_holds_another_back() {
    let world =
        World::with(&format!("{{id: db, {STUCK}, timeout_seconds: 900}}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    world.run("start", "web").await.is("succeeded");
    let stuck = world.send("start", "db").await;
    world.progress(&stuck, "ready 0/1").await;
    world.for_tenant("suspend_tenant").await.is("succeeded");
    world.outcome(&stuck).await.is("superseded");

    world.sql("update towline.releases set spec = spec || '{\"timeout_seconds\": 1}'").await;
    world.for_tenant("resume_tenant").await.is("failed/members_failed").says("resumed the tenant").says("db timed_out");
    assert_eq!(world.open_services().await, ["db", "web"]);
}

#[tokio::test]
async fn no_cancel_ends_more_than_the_wait_of_one_member() {
    let world = World::with(&format!("{{id: db, {IDLE}}}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    world.for_tenant("group_start").await.is("succeeded");
    world.set_undeletable("deployments", "web", true).await;
    let suspension = world.enqueue("suspend_tenant", json!({"tenant_id": world.name})).await;
    until_equal(async || world.open_services().await, ["db"]).await;
    let members = world.column("select id from towline.tasks where type = 'suspend' order by service_id").await;
    let [queued, running] = [text(&members[0]), text(&members[1])];
    let repeated = world.enqueue("suspend_tenant", json!({"tenant_id": world.name})).await;
    until_equal(async || world.value("select count(*) from towline.tasks where type = 'suspend'").await, 4).await;
    for id in [&suspension, &queued, &repeated] {
        assert_has(&world.cli(&format!("cancel {id}")).await.exits(1), "can't be cancelled");
        assert_eq!(world.value(&format!("select towline.cancel('{id}')")).await, 0);
        world.run_with("cancel", json!({"task_id": id})).await.is("failed/tenant_suspended");
    }
    assert_eq!(world.open_services().await, ["db"]);

    world.cli(&format!("cancel {running}")).await.ok();
    world.outcome(&running).await.is("cancelled");
    world.outcome(&queued).await.is("succeeded");
    world.set_undeletable("deployments", "web", false).await;
    until_equal(async || world.status("web").await, "suspended").await;
}

#[tokio::test]
async fn what_a_member_has_left_open_is_stopped_unasked_even_where_drift_is_off() {
    let world = World::with(&format!("{{id: db, {IDLE}, drift: off}}, {{id: web, {IDLE}, depends_on: [db]}}")).await;
    world.for_tenant("group_start").await.is("succeeded");
    world.set_undeletable("deployments", "web", true).await;
    let suspension = world.enqueue("suspend_tenant", json!({"tenant_id": world.name})).await;
    until_equal(async || world.open_services().await, ["db"]).await;
    let exhausted = r#"{"state": "failed", "code": "attempts_exhausted", "message": "workers died"}"#;
    let of_db = "towline.tasks where type = 'suspend' and service_id = 'db'";
    world.sql(&format!("select towline.end_task(id, '{exhausted}') from {of_db}")).await;
    world.set_undeletable("deployments", "web", false).await;
    world.outcome(&suspension).await.is("failed/members_failed").notes("Towline stops the rest by itself");

    until_equal(async || world.status("db").await, "suspended").await;
    assert_eq!(world.objects("deployments", "").await, [Value::Null; 0]);
    world.for_tenant("resume_tenant").await.is("succeeded");
    assert_eq!(world.open_services().await, ["db", "web"]);
    until_equal(async || world.value("select count(*) from towline.drifts").await, 0).await;
}

#[tokio::test]
async fn no_release_command_puts_it_off_for_long_and_no_output_outlasts_the_tenant() {
    let world = World::with(&format!("{{id: web, {IDLE}}}")).await;
    world.run("start", "web").await.is("succeeded");
    world
        .sql("update towline.services set image = 'localhost/web:1', release_command = '{sleep,900}', replicas = 1")
        .await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "running the release command").await;
    let suspension = world.enqueue("suspend_tenant", json!({"tenant_id": world.name})).await;
    world.until_marked(true).await;
    assert_eq!(world.open_services().await, ["web"]);
    let overdue_at = world.value("select towline.rfc3339(began_at + interval '1 min') from towline.suspensions").await;
    let shown = world.cli_json(&format!("task {suspension}")).await;
    assert_eq!(text(&shown["gives_up_at"])[..19], text(&overdue_at)[..19]);
    world.sql("update towline.suspensions set began_at = began_at - interval '1 min'").await;
    world.outcome(&upgrade).await.is("failed/tenant_suspended").says("was ended before it finished");
    world.outcome(&suspension).await.is("succeeded");

    assert_eq!(world.value("select count(*) from towline.runs").await, 1);
    world.cli(&format!("delete --tenant {} --wait", world.name)).await.ok();
    assert_eq!(world.value("select count(*) from towline.runs").await, 0);
}

#[tokio::test]
async fn a_suspension_outlasts_an_older_database_and_ends_with_its_tenant() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    let dump = world.dump().await;
    world.for_tenant("suspend_tenant").await.is("succeeded");
    world.until_marked(true).await;

    world.end_worker(&worker, "TERM").await;
    world.restore(&dump).await;
    let sent_meanwhile = world.send("rolling_upgrade", "web").await;
    world.worker(&[]).await;
    world.outcome(&sent_meanwhile).await.is("failed/tenant_suspended");
    world.cli("converge --all --wait").await.ok();
    until_equal(async || world.status("web").await, "suspended").await;
    assert_eq!(world.objects("deployments", "").await, [Value::Null; 0]);
    world.for_tenant("resume_tenant").await.is("succeeded");
    assert_eq!(world.open_services().await, ["web"]);
    world.until_marked(false).await;

    world.for_tenant("suspend_tenant").await.is("succeeded");
    // The next customer has the id before the clean-up has begun.
    let anew = "insert into towline.tenants (id, namespace) values ('NAME', 'NAME')";
    world.sql(&format!("delete from towline.services; delete from towline.tenants; {anew}")).await;
    world.for_tenant("delete_tenant").await.is("succeeded");
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.run("start", "web").await.is("succeeded");
}

#[tokio::test]
async fn a_database_from_before_its_end_stops_nothing_by_itself() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let worker = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    world.for_tenant("suspend_tenant").await.is("succeeded");
    let dump = world.dump().await;
    world.for_tenant("resume_tenant").await.is("succeeded");

    world.end_worker(&worker, "TERM").await;
    world.restore(&dump).await;
    world.worker(&[]).await.until_logged("has been compared with the cluster, and tasks go on").await;
    until_equal(async || world.value("select count(drift) from towline.drifts").await, 1).await;
    assert_eq!(world.value("select towline.may_repair(1, 'web')").await, false);
    assert_eq!(world.value("select count(repair_task) from towline.drifts").await, 0);
    assert_eq!(world.objects("deployments", "").await.len(), 1);
    world.for_tenant("resume_tenant").await.is("succeeded");
    assert_eq!(world.open_services().await, ["web"]);
}

//! A platform's open transaction holds up only what it touches.

use crate::support::*;

const SERVICES: usize = 10;

/// Services `s0` and up, with domains under one parent, and another tenant's that is started.
async fn world_with_domains() -> World {
    let service = |at| format!("{{id: s{at}, {WEB}, replicas: 0, http_rules: [{{domain: s{at}.NAME.test}}]}}");
    let world = World::with(&Vec::from_iter((0..SERVICES).map(service)).join(",")).await;
    world.define_other_tenant().await;
    world.run("start", "other").await.is("succeeded");
    world
}

async fn start_all(world: &World) -> Vec<String> {
    world.send_all((0..SERVICES).map(|at| ("start", json!({"service_id": format!("s{at}")})))).await
}

fn add_rule(service: &str, domain: &str) -> String {
    format!(
        "insert into towline.http_rules (service_id, domain, path, port) values ('{service}', '{domain}', '/new', 8080)"
    )
}

#[tokio::test]
async fn an_uncommitted_rule_holds_up_only_its_own_domain() {
    let world = world_with_domains().await;
    let open = world.begin(&add_rule("s0", "s0.NAME.test")).await;
    let starts = start_all(&world).await;
    for start in &starts[1..] {
        world.outcome(start).await.is("succeeded");
    }
    world.sql(&add_rule("s1", "more.NAME.test")).await;
    world.progress(&starts[0], &format!("which session {} (user {}", open.pid, database_owner())).await;
    open.commit().await;
    world.outcome(&starts[0]).await.is("succeeded").cost_no_attempt();
}

#[tokio::test]
async fn tasks_that_wait_for_a_wildcard_hold_no_slot_and_no_connection() {
    let world = world_with_domains().await;
    let open = world.begin(&add_rule("s0", "*.NAME.test")).await;
    let starts = start_all(&world).await;
    for start in &starts {
        world.progress(start, &format!("which session {} ", open.pid)).await;
    }
    world.run("stop", "other").await.is("succeeded");
    let connections =
        "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'towline'";
    assert!(world.value(connections).await.as_i64().unwrap() <= 16);
    world.run("stop", "s1").await.is("skipped");
    world.outcome(&starts[1]).await.is("superseded");

    open.roll_back().await;
    for start in &starts[2..] {
        world.outcome(start).await.is("succeeded").cost_no_attempt();
    }
}

#[tokio::test]
async fn two_tenants_cannot_take_one_domain_side_by_side() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {WEB}}}")).await;
    world.define_other_tenant().await;
    world.sql("insert into towline.ports (service_id, port) values ('other', 8080)").await;
    for (first, second) in [("a.b.test", "A.b.test."), ("a.c.test", "*.c.test"), ("*.d.test", "a.d.test")] {
        let open = world.begin(&add_rule("web", first)).await;
        let rival = add_rule("other", second).replace("/new", "/rival");
        let commit_once_awaited = async {
            let waiting =
                format!("select count(*) from pg_stat_activity where {} = any(pg_blocking_pids(pid))", open.pid);
            until_equal(async || world.value(&waiting).await, 1).await;
            open.commit().await;
        };
        let (refusal, ()) = tokio::join!(world.try_sql(&rival), commit_once_awaited);
        assert_has(&refusal.unwrap_err(), "belongs to another tenant");
    }
}

#[tokio::test]
async fn a_cancellation_holds_up_nothing_and_takes_effect_at_its_commit() {
    let world = World::with(&format!("{{id: web, {GATED}}}")).await;
    world.define_other_tenant().await;
    let running = world.send("start", "web").await;
    let queued = world.send("apply_rule", "web").await;
    world.progress(&running, "ready 0/1").await;
    let cancel = format!("select towline.cancel('unknown'), towline.cancel('{running}'), towline.cancel('{queued}')");

    let open = world.begin(&cancel).await;
    world.run("start", "other").await.is("succeeded");
    world.outcome(&world.enqueue("stop", json!({"service_id": "other"})).await).await.is("succeeded");
    open.roll_back().await;
    world.task(&queued).await.unwrap().is("queued");

    // This fires the cancellation early, and it then holds the rows of its tasks.
    let open = world.begin(&format!("{cancel}; set constraints all immediate")).await;
    world.run("start", "other").await.is("succeeded");
    open.roll_back().await;

    let behind = world.send("refreshhpa", "web").await;
    world.begin(&cancel).await.commit().await;
    world.task(&queued).await.unwrap().is("cancelled");
    world.outcome(&running).await.is("cancelled");
    world.outcome(&behind).await.is("skipped");
}

#[tokio::test]
async fn a_role_that_may_only_read_tasks_cannot_cancel() {
    let world = World::new().await;
    world
        .sql(
            "create role NAME; grant usage on schema towline to NAME; grant select on towline.tasks to NAME;
             insert into towline.tasks (id, type, scope, service_id, body, digest)
             values ('t', 'start', 'service', 'a', '{}', '')",
        )
        .await;
    let attempts = [
        "select towline.cancel('t')",
        "insert into towline.cancellations (task_id) values ('t')",
        "create temp table own (id bigint, task_id text);
         create trigger own after insert on own for each row execute function towline.carry_out_cancellation()",
    ];
    for attempt in attempts {
        world.try_sql(&format!("set local role NAME; {attempt}")).await.unwrap_err();
    }
    world.task("t").await.unwrap().is("queued");
    world.sql("grant update on towline.tasks to NAME; set local role NAME; select towline.cancel('t')").await;
    world.task("t").await.unwrap().is("cancelled");
}

#[tokio::test]
async fn a_file_that_waits_for_a_lock_holds_up_no_other_tenants_file() {
    let world = World::new().await;
    let web = format!("{{id: web, {IDLE}}}");
    world.define_file(&format!("tenant: {{id: first}}\nservices: [{web}]")).await.ok();
    let open = world.begin("update towline.services set replicas = 3").await;
    let meanwhile = async {
        let waiting = format!("select count(*) from pg_stat_activity where {} = any(pg_blocking_pids(pid))", open.pid);
        until_equal(async || world.value(&waiting).await, 1).await;
        world.define_file(&format!("tenant: {{id: second}}\nservices: [{{id: other, {IDLE}}}]")).await.ok();
        open.commit().await;
    };
    let file = format!("tenant: {{id: first}}\nservices: [{web}]");
    tokio::join!(world.define_file(&file), meanwhile).0.ok();
}

#[tokio::test]
async fn the_server_ends_a_statement_that_the_worker_has_given_up() {
    let world = World::new().await;
    let lines = tcp_proxy::Lines::new(&world).await;
    let worker = world.worker(&lines.env()).await;
    let _open = world.begin("lock table towline.workers").await;
    let waiting =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    until_true("the heartbeat waits", async || world.value(waiting).await != 0).await;
    // The server now can't learn that the worker has hung up.
    lines.database.set(tcp_proxy::Line::Silent);
    worker.until_lacking("database").await;
    until_equal(async || world.value(waiting).await, 0).await;
}

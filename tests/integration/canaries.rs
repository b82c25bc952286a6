//! Canaries, with real traffic through Traefik.

use reqwest::Method;

use crate::support::{api_proxy::*, journal::Journal, killing::*, tls::*, *};

/// It answers `$V`, and exits with 7 at SIGUSR1.
const COMMAND: &str = r#"command: [sh, -c, 'trap exit TERM; trap "exit 7" USR1; echo $V >/www/index.html;
                                            httpd -f -p 8080 -h /www & wait']"#;

/// Defines the service `web`, which answers with that version.
async fn define(world: &World, version: &str, more: &str) {
    let fields = format!("{WEB}, {COMMAND}, env: [{{name: V, value: {version}, secret: true}}], {more}");
    let rules = if more.contains("http_rules") { "" } else { "http_rules: [{domain: NAME.test}]," };
    let settling = if more.contains("settle_seconds") { "" } else { "settle_seconds: 0," };
    world.define(&format!("{{id: web, {rules} {settling} {fields}}}")).await;
}

/// Starts `v1`, and returns its domain.
async fn start(world: &World, more: &str) -> String {
    define(world, "v1", more).await;
    world.run("start", "web").await.is("succeeded");
    let domain = format!("{}.test", world.name);
    until_page(INGRESS, Some(&domain), "v1").await;
    domain
}

async fn canary(world: &World, weight: u32) -> Task {
    world.run_with("canary", json!({"service_id": "web", "weight": weight})).await
}

async fn crash_the_canary(world: &World) {
    world.kubectl("exec deploy/web-canary -- kill -USR1 1").await;
}

/// The percentage of 200 requests that this version answers. Traefik takes turns, so it errs by little.
async fn share(domain: &str, version: &str) -> usize {
    let mut answers = Vec::new();
    for _ in 0..200 {
        answers.push(get(INGRESS, Some(domain)).await);
    }
    assert_all_served(&answers);
    answers.iter().filter(|(_, body)| body == version).count() / 2
}

/// The other requests of the test take turns too, so this allows for three standard deviations.
async fn assert_share(domain: &str, version: &str, percent: usize) {
    let found = share(domain, version).await;
    let error = 3.0 * (percent as f64 * (100 - percent) as f64 / 200.0).sqrt();
    assert!(found.abs_diff(percent) as f64 <= error, "{version} got {found}%, and not {percent}%");
}

/// The name and count of each Deployment.
async fn deployments(world: &World) -> Vec<String> {
    let all = world.objects("deployments", "web").await;
    all.iter().map(|it| format!("{} {}", name(it), it["spec"]["replicas"])).collect()
}

async fn assert_no_canary_is_left(world: &World) {
    assert_eq!(world.objects("deployments", "web").await.len(), 1);
    for service in world.objects("services", "web").await {
        assert!(!name(&service).contains("canary"));
        assert_eq!(service["spec"]["selector"]["towline/part"], "workload");
    }
    world.run("converge", "web").await.is("skipped");
    assert_eq!(world.value("select canary from towline.service_status").await, Value::Null);
}

async fn canary_pods(world: &World) -> Vec<Value> {
    let mut pods = world.objects("pods", "web").await;
    pods.retain(|pod| pod["metadata"]["labels"]["towline/part"] == "canary");
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

/// Whether the budget lets the pod go.
async fn evict(world: &World, pod: &Value) -> bool {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
    let path = format!("{}/{}/eviction", world.path("pods"), name(pod));
    let (status, answer) = api(Method::POST, &path, Some(eviction)).await;
    assert!(matches!(status, 201 | 429), "{answer}");
    status == 201
}

/// Evicts the canary's pods as a drain of their node would, and waits for as many others.
async fn drain_the_canary(world: &World) {
    let pods = canary_pods(world).await;
    for pod in &pods {
        until_true("the pod is evicted", async || evict(world, pod).await).await;
    }
    let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    until_equal(async || canary_pods(world).await.iter().filter(is_ready).count(), pods.len()).await;
}

/// A pod then takes longer to start than a canary may be unready.
const SLOW_START: &str = "probes: {readiness: {tcp: true, initial_delay: 4, period: 1}}";

#[tokio::test]
async fn on_a_gateway_a_drain_costs_no_request_and_no_canary_unless_its_pods_cannot_be_replaced() {
    let world = World::new().await;
    world.worker(&GATEWAY).await;
    let domain = start(&world, "").await;
    define(&world, "v2", &format!("{SLOW_START}, timeout_seconds: 20")).await;
    canary(&world, 50).await.is("succeeded");
    let aborts = "select id from towline.tasks where type = 'abort'";

    let drains = async {
        drain_the_canary(&world).await;
        assert_share(&domain, "v2", 50).await;
        assert_eq!(world.column(aborts).await.len(), 0);

        world.set_quota(json!({"pods": "1"})).await;
        let pods = canary_pods(&world).await;
        until_true("one pod is evicted", async || evict(&world, &pods[0]).await).await;
        assert!(!evict(&world, &pods[1]).await);
        let abort = until("an abort is queued", async || world.column(aborts).await.first().map(text)).await;
        world.outcome(&abort).await.is("succeeded").says("a pod that it lost is not replaced");
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), drains).await);
    assert_eq!(world.objects("poddisruptionbudgets", "web").await.len(), 0);
    assert_no_canary_is_left(&world).await;
}

#[tokio::test]
async fn without_a_gateway_a_drain_fails_no_step_whether_the_canary_has_some_of_the_traffic_or_all() {
    let world = World::new().await;
    world.worker(&[]).await;
    let domain = start(&world, "").await;

    let drains = async {
        for (weight, pods) in [(10, 1), (100, 2)] {
            define(
                &world,
                &format!("v{weight}"),
                &format!("{SLOW_START}, canary: [{{weight: {weight}, seconds: 3600}}]"),
            )
            .await;
            let upgrade = world.send("rolling_upgrade", "web").await;
            world.progress(&upgrade, "must serve at").await;
            assert_eq!(canary_pods(&world).await.len(), pods);
            drain_the_canary(&world).await;
            world.progress(&upgrade, "must serve at").await;
            world.run("abort", "web").await.is("succeeded");
            world.outcome(&upgrade).await.is("superseded");
        }
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), drains).await);
}

#[tokio::test]
async fn on_a_gateway_the_weights_are_exact_through_scaling_a_renewal_a_second_candidate_and_promotion() {
    let world = World::new().await;
    let worker = world.worker(&GATEWAY).await;
    renew(&world).await;
    let rules = "http_rules: [{domain: NAME.test, certificate: cert}]";
    let domain = start(&world, rules).await;
    let stable_pods = world.pod_uids("web").await;

    let release = async {
        define(&world, "v2", rules).await;
        canary(&world, 10).await.is("succeeded").says("release 2 has 2 pods, and 10% of the requests");
        assert_share(&domain, "v2", 10).await;
        for _ in 0..10 {
            assert_eq!(get(&world.service_url("web").await, None).await.1, "v1");
        }
        canary(&world, 10).await.is("skipped");
        canary(&world, 50).await.is("succeeded");
        assert_share(&domain, "v2", 50).await;

        world.cli("scale web 3 --wait").await.ok();
        assert_eq!(deployments(&world).await, ["web 3", "web-canary 2"]);
        let old = presented(&domain).await.unwrap();
        renew(&world).await;
        world.run_with("apply_rule", json!({"certificate_id": "cert"})).await.is("succeeded");
        until_true("the new certificate is served", async || presented(&domain).await.unwrap() != old).await;
        assert_share(&domain, "v2", 50).await;

        let shown = json!({"release": 2, "stable_release": 1, "image": "localhost/web:1", "weight": 50, "share": 50,
                           "status": "running", "replicas": 2, "ready_replicas": 2});
        until_equal(async || world.value("select canary from towline.service_status").await, shown).await;
        let status = world.cli("status web").await.ok().split_whitespace().collect::<Vec<_>>().join(" ");
        assert_has(
            &status,
            "stable 1 localhost/web:1 50% 50% running 3/3 canary 2 localhost/web:1 50% 50% running 2/2",
        );
        assert!(!status.contains("drift") && !status.contains("SQL differs"), "{status}");
        assert_has(&get(&format!("{}/services/web", worker.url), None).await.1, r#"<tr data-key="canary">"#);

        define(&world, "v3", &format!("{rules}, replicas: 3")).await;
        canary(&world, 100).await.is("succeeded");
        assert_share(&domain, "v3", 100).await;
        assert_eq!(deployments(&world).await, ["web 3", "web-canary 3"]);
        assert!(world.pod_uids("web").await.is_superset(&stable_pods));

        assert_has(&world.cli("promote web --wait").await.ok(), "promoted the canary of release 6");
        assert_share(&domain, "v3", 100).await;
    };
    let answers = under_traffic(INGRESS, Some(&domain), release).await;
    assert_all_served(&answers);
    assert!(answers.iter().rev().take(100).all(|(_, body)| body == "v3"));
    assert_no_canary_is_left(&world).await;
    world.run("rolling_upgrade", "web").await.is("skipped");
    for task in ["promote", "abort"] {
        world.run(task, "web").await.is("skipped").says("has no canary");
    }
}

#[tokio::test]
async fn without_a_gateway_the_share_follows_the_pods_and_an_abort_or_an_upgrade_ends_it() {
    let world = World::new().await;
    world.worker(&[]).await;
    let plugin = |config: u8| format!("replicas: 2, plugins: [{{id: p, image: localhost/pause:1, config: {config}}}]");
    let domain = start(&world, &plugin(1)).await;
    let stable_pods = world.pod_uids("web").await;

    let release = async {
        define(&world, "v2", &plugin(2)).await;
        let outcome = world.cli("canary web --weight 0 --wait").await.ok();
        assert_has(&outcome, "reached only through the Service web-canary");
        until_page(&world.service_url("web-canary").await, None, "v2").await;
        assert_share(&domain, "v2", 0).await;
        let config = "-c plugin-p -- cat /etc/towline/plugin/config.json";
        assert_eq!(world.kubectl(&format!("exec deploy/web-canary {config}")).await, "2");
        let stable_pod = world.kubectl("get pods -l towline/part=workload -o jsonpath={.items[0].metadata.name}").await;
        assert_eq!(world.kubectl(&format!("exec {stable_pod} {config}")).await, "1");

        canary(&world, 10).await.is("succeeded").says("1 of 3 pods, and so about 33% of the traffic");
        assert_share(&domain, "v2", 33).await;
        assert_has(&world.cli("abort web --wait").await.ok(), "aborted the canary of release 2");
        assert_share(&domain, "v2", 0).await;
        assert_no_canary_is_left(&world).await;
        assert_eq!(world.pod_uids("web").await, stable_pods);
        assert_eq!(world.objects("secrets", "web").await.len(), 1);

        canary(&world, 100).await.is("succeeded");
        assert_share(&domain, "v2", 100).await;
        define(&world, "v1", &plugin(1)).await;
        let diff = world.cli("diff web").await.ok();
        assert_has(&diff, "it differs from the stable side of release 5 in its canary (removed)\n");
        world.run("rolling_upgrade", "web").await.is("succeeded").says("the canary was aborted first");
        assert_share(&domain, "v1", 100).await;
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), release).await);
    assert_eq!(world.pod_uids("web").await, stable_pods);
}

#[tokio::test]
async fn a_canary_that_crashes_or_whose_task_is_cancelled_is_aborted_unasked() {
    let world = World::new().await;
    world.worker(&GATEWAY).await;
    let autoscale = "autoscale: {max: 3, cpu_percent: 50}, cpu: 100";
    let domain = start(&world, autoscale).await;
    define(&world, "v2", autoscale).await;
    canary(&world, 50).await.is("succeeded");
    assert_eq!(world.object("horizontalpodautoscalers", "web").await["spec"]["scaleTargetRef"]["name"], "web");
    world.kubectl("scale deployment web --replicas 2").await;

    let aborts = async |count: usize| {
        let ids = "select id from towline.tasks where type = 'abort' order by seq";
        let id = until("an abort is queued", async || world.column(ids).await.get(count - 1).map(text)).await;
        world.outcome(&id).await.is("succeeded")
    };
    crash_the_canary(&world).await;
    aborts(1).await.says("aborted the canary of release 2, because pod web-canary-").says("with code 7");
    assert_share(&domain, "v1", 100).await;
    assert_eq!(deployments(&world).await, ["web 2"]);

    // Its pod never gets ready, so it must never get a request.
    define(&world, "v3", &format!("{autoscale}, probes: {{readiness: {{tcp: true, port: 1}}}}")).await;
    let cut_short = async {
        let stuck = world.send_with("canary", json!({"service_id": "web", "weight": 50})).await;
        world.progress(&stuck, "canary: ready 0/2").await;
        world.cli(&format!("cancel {stuck} --wait")).await.ok();
        aborts(2).await.says("its task was cut short");
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), cut_short).await);
    assert_no_canary_is_left(&world).await;
}

#[tokio::test]
async fn a_promotion_that_fails_leaves_the_canary_serving() {
    let world = World::new().await;
    world.worker(&GATEWAY).await;
    let domain = start(&world, "").await;
    // Only a pod of the canary's gets ready.
    let probe = "probes: {readiness: {command: [grep, -q, canary, /etc/hostname], period: 1}}";
    define(&world, "v2", &format!("{probe}, timeout_seconds: 20")).await;
    canary(&world, 100).await.is("succeeded");
    let promotion = async {
        assert_eq!(world.run("promote", "web").await.is("timed_out/probe_failing").rolled_back_to, Some(2));
    };
    let answers = under_traffic(INGRESS, Some(&domain), promotion).await;
    assert!(answers.iter().all(|answer| *answer == (200, "v2".into())), "{answers:?}");
    assert_eq!(deployments(&world).await, ["web 1", "web-canary 2"]);
    world.run("stop", "web").await.is("succeeded");
    assert_eq!(world.inventory("web").await, ["services"]);
}

#[tokio::test]
async fn a_promotion_ends_with_its_canarys_crash_and_one_that_is_cancelled_leaves_no_canary() {
    let world = World::new().await;
    world.worker(&GATEWAY).await;
    let domain = start(&world, "").await;
    define(&world, "v2", "settle_seconds: 600").await;
    canary(&world, 100).await.is("succeeded");
    let promotion = world.send("promote", "web").await;
    world.progress(&promotion, "must stay up").await;
    crash_the_canary(&world).await;
    world.outcome(&promotion).await.is("failed/crash_loop").says("the canary has failed").says("the canary is aborted");
    assert_share(&domain, "v1", 100).await;

    canary(&world, 50).await.is("succeeded");
    let cut_short = async {
        let promotion = world.send("promote", "web").await;
        world.progress(&promotion, "must stay up").await;
        world.cli(&format!("cancel {promotion} --wait")).await.ok();
        until_equal(async || world.objects("services", "web").await.len(), 2).await;
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), cut_short).await);
    assert_eq!(deployments(&world).await, ["web 1"]);
    assert_share(&domain, "v2", 100).await;
}

#[tokio::test]
async fn an_upgrade_takes_its_steps_though_its_worker_is_killed_at_every_write() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let mut victim = Victim::new(&world, &GATEWAY).await;
    let domain = start(&world, "").await;
    let steps = "canary: [{weight: 10, seconds: 1}, {weight: 100, seconds: 1}]";
    define(&world, "v2", &format!("{steps}, replicas: 2, release_command: {}", journal.command("note migrated"))).await;

    let upgrade = async {
        let task =
            Target { kind: "rolling_upgrade", body: json!({"service_id": "web"}), namespace: world.name.clone() };
        let (outcome, kills) = victim.run_killed_at_every_write(&[task]).await.remove(0);
        outcome.is("succeeded").says("its canary was promoted");
        assert!(kills >= 15, "only {kills} kills");
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), upgrade).await);
    assert_eq!((journal.count("migrated"), deployments(&world).await), (1, vec!["web 2".to_owned()]));
    let weights = world.column("select spec #> '{canary,weight}' from towline.releases order by number").await;
    assert_eq!(json!(weights), json!([null, 10, 100, null, null]));
    assert_share(&domain, "v2", 100).await;
    assert_no_canary_is_left(&world).await;
}

#[tokio::test]
async fn a_waiting_step_holds_no_slot_and_ends_with_a_crash_or_an_abort() {
    let world = World::new().await;
    world.define(&format!("{{id: other, {IDLE}}}")).await;
    world.worker(&[("TOWLINE_MAX_TASKS", "1")]).await;
    let domain = start(&world, "").await;
    define(&world, "version-2", "canary: [{weight: 50, seconds: 3600}]").await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "must serve at 50% for 3600 s").await;
    world.run("start", "other").await.is("succeeded");
    world.run("service_gc", "other").await.is("succeeded");
    world.sql("delete from towline.services where id = 'other'").await;
    crash_the_canary(&world).await;
    let failed =
        world.outcome(&upgrade).await.is("failed/crash_loop").says("with code 7").says("the canary is aborted");
    assert_eq!(failed.rolled_back_to, Some(1));
    assert_no_canary_is_left(&world).await;

    world.run("rollback", "web").await.is("skipped").says("the latest change was a canary");

    let aborting = async {
        let upgrade = world.send("rolling_upgrade", "web").await;
        world.progress(&upgrade, "must serve at 50%").await;
        world.run("abort", "web").await.is("succeeded");
        world.outcome(&upgrade).await.is("superseded");
    };
    assert_all_served(&under_traffic(INGRESS, Some(&domain), aborting).await);
    assert_share(&domain, "v1", 100).await;
}

#[tokio::test]
async fn a_promotion_holds_a_slot_though_its_task_was_taken_over_while_parked() {
    let world = World::new().await;
    let first = world.worker(&[]).await;
    start(&world, "").await;
    // The promotion then waits long enough for its parking to be recorded.
    define(&world, "v2", "canary: [{weight: 50, seconds: 3600}], min_ready_seconds: 5").await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "must serve at 50%").await;
    let is_parked = "select parked_at_ms is not null from towline.tasks where type = 'rolling_upgrade'";
    until_equal(async || world.value(is_parked).await, true).await;
    world.end_worker(&first, "KILL").await;

    let skip_the_step_and_note_parking = "
        update towline.tasks set waited_ms = waited_ms + 3600000 where state = 'running';
        create table public.parkings (waited_ms bigint);
        create function public.note() returns trigger language plpgsql security definer as $$
            begin insert into public.parkings values (new.waited_ms); return null; end $$;
        create trigger note after update on towline.tasks for each row
        when (old.parked_at_ms is null and new.parked_at_ms is not null) execute function public.note()";
    world.sql(skip_the_step_and_note_parking).await;
    world.worker(&[]).await;
    world.outcome(&upgrade).await.is("succeeded").says("its canary was promoted");
    // Only a wait that has stalled for 15 s may give up its slot.
    assert_eq!(world.value("select count(*) from public.parkings where waited_ms < 15000").await, 0);
}

#[tokio::test]
async fn a_canary_that_replaces_another_leaves_nothing_of_it() {
    let world = World::new().await;
    world.worker(&[]).await;
    start(&world, "").await;
    for version in ["v2", "v3"] {
        define(&world, version, "").await;
        canary(&world, 0).await.is("succeeded");
    }
    assert_eq!([world.objects("pods", "web").await.len(), world.objects("secrets", "web").await.len()], [2, 2]);
}

#[tokio::test]
async fn what_can_have_no_canary_is_refused_with_the_reason() {
    let world = World::with(&format!("{{id: web, {WEB}, replicas: 0}}, {{id: db, {IDLE}, kind: stateful}}")).await;
    let canary_of = async |service| world.run_with("canary", json!({"service_id": service, "weight": 10})).await;
    canary_of("web").await.is("skipped").says("closed");
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    canary_of("db").await.is("failed/canary_refused").says("each member has its own name and data");
    canary_of("web").await.is("skipped").says("the definition has the stable pod");
    world.sql("update towline.services set image = 'other'").await;
    canary_of("web").await.is("failed/canary_refused").says("no replicas");
    world.sql("update towline.services set strategy = 'recreate'").await;
    canary_of("web").await.is("failed/canary_refused").says("may never run side by side");
    canary(&world, 101).await.is("rejected/bad_message").says("body.weight: 101 is not between 0 and 100");
    let steps = "kind: stateful, canary: [{weight: 10, seconds: 1}]";
    assert_has(&world.define_file(&world.file(&format!("{{id: db, {IDLE}, {steps}}}"))).await.exits(1), "canary");
}

#[tokio::test]
async fn a_canary_task_that_puts_an_upgrade_in_order_frees_the_domain_that_is_not_served() {
    let world = World::new().await;
    world.worker(&[]).await;
    let domain = start(&world, "").await;
    let never_ready = "probes: {readiness: {tcp: true, port: 1}}";
    define(&world, "v2", &format!("{never_ready}, http_rules: [{{domain: other.NAME.test}}]")).await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    world.progress(&upgrade, "ready 0/1").await;
    world.cli(&format!("cancel {upgrade} --wait")).await.ok();
    let reserved = "select domain from towline.served_domains";
    assert_eq!(world.column(reserved).await, [format!("other.{domain}")]);

    define(&world, "v3", "").await;
    canary(&world, 50).await.is("succeeded").says("an earlier change was put in order first");
    assert_eq!(world.column(reserved).await, [domain]);
}

#[tokio::test]
async fn a_promoted_upgrade_succeeds_though_the_next_definition_lacks_its_secret() {
    let world = World::new().await;
    world.worker(&[]).await;
    let domain = start(&world, "").await;
    define(&world, "v2", "canary: [{weight: 50, seconds: 1}]").await;
    let upgrade = world.send("rolling_upgrade", "web").await;
    until_equal(async || world.value("select candidate from towline.service_states").await, "canary_step").await;
    world.define(&format!("{{id: web, {WEB}, env: [{{name: V, from_secret: {{name: missing, key: a}}}}]}}")).await;
    world.outcome(&upgrade).await.is("succeeded").says("its canary was promoted");
    assert_share(&domain, "v2", 100).await;
}

#[tokio::test]
async fn an_abort_does_not_take_what_a_lagging_store_still_shows_for_a_leftover() {
    let world = World::new().await;
    // Nobody leads, so no abort is queued unasked.
    world.sql("insert into towline.leaders values ('mirror', 'absent', 1, now() + interval '1 h', '', 1)").await;
    world.define(&format!("{{id: web, {WEB}, replicas: 0}}")).await;
    let first = world.worker(&[]).await;
    world.run("start", "web").await.is("succeeded");
    world.end_worker(&first, "TERM").await;
    let metadata = json!({"name": "web-canary", "labels": world.own_service("web").await["metadata"]["labels"]});
    world.create("services", json!({"metadata": metadata, "spec": {"ports": [{"port": 8080}]}})).await;

    let proxy = ApiProxy::new(&world).await;
    world.worker(&proxy.env()).await;
    proxy.set(Meddling::StallWatches);
    let leftover = format!("{}/web-canary", world.path("services"));
    assert_eq!(api(reqwest::Method::DELETE, &leftover, None).await.0, 200);
    world.run("abort", "web").await.is("skipped");
    assert_eq!(proxy.writes(), [""; 0]);
}

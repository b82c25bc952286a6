//! Compares the ledger, the events and the cluster with a model of what was published.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;

use super::load::Published;
use crate::support::{journal::Journal, *};

/// What a service should be like after its tasks so far.
#[derive(Default)]
struct Model {
    open: bool,
    released: bool,
    hostname: Option<String>,
    /// A task has gone back to an earlier release, whose host name the model doesn't keep.
    went_back: bool,
    /// A task was superseded, perhaps before all of its writes, and no upgrade has succeeded since.
    may_be_partial: bool,
}

impl Model {
    /// Applies a task that has ended, and returns the states in which it may have.
    fn apply(&mut self, kind: &str, hostname: &str, row: &Value) -> &'static [&'static str] {
        const ANY: &[&str] = &["succeeded", "skipped", "superseded"];
        let was_open = self.open;
        let is_superseded = row["state"] == "superseded";
        if is_superseded && row["release"].is_null() {
            return ANY;
        }
        match kind {
            "service_gc" | "delete_tenant" => {
                *self = Self::default();
                return &["succeeded"];
            }
            "apply_registry_auth_secret" | "apply_tenant" => return &["succeeded"],
            // A clean-up behind it ends its Job.
            "run" if self.released && text(&row["message"]).contains("was lost") => return &["failed"],
            "run" => return if self.released { &["succeeded"] } else { &["failed"] },
            "stop" => {
                self.open = false;
                return if was_open { &["succeeded"] } else { &["succeeded", "skipped"] };
            }
            "start" | "rolling_upgrade" => {
                self.open = true;
                self.released = true;
            }
            "converge" => {}
            "apply_env" if self.released => {}
            _ if !was_open => return &["skipped"],
            "rollback" if row["code"] == "release_not_found" => return &["failed"],
            _ => {}
        }
        self.may_be_partial |= is_superseded;
        // A restart that keeps to the stable release takes no host name, and doesn't say so if it is cut short.
        let may_be_held = text(&row["message"]).contains("the rollback holds") || (is_superseded && kind == "restart");
        self.went_back |= may_be_held;
        if matches!(kind, "rolling_upgrade" | "restart") && !may_be_held {
            self.hostname = Some(hostname.to_owned());
            self.went_back = false;
            self.may_be_partial = is_superseded;
        }
        self.went_back |=
            (kind == "rollback" && row["state"] != "skipped") || text(&row["message"]).contains("went back");
        ANY
    }
}

/// Each task's distinct outcomes, as the events exchange carried them.
async fn announced(world: &World) -> BTreeMap<String, BTreeSet<String>> {
    let (count, _) = world.queue("listener").await.unwrap();
    let options = lapin::options::BasicConsumeOptions { no_ack: true, ..Default::default() };
    let queue = format!("{}.listener", world.name);
    let events = world.channel().await.basic_consume(queue.into(), "".into(), options, Default::default()).await;
    let mut events = events.unwrap().take(count as usize);
    let mut outcomes = BTreeMap::<_, BTreeSet<_>>::new();
    while let Some(event) = events.next().await {
        let event = body(&event.unwrap());
        if event["step"] == "last" || event["step"] == "callback" {
            outcomes.entry(text(&event["id"])).or_default().insert(text(&event["state"]));
        }
    }
    outcomes
}

/// Every task, by its id, and a group's member by that of its group and its service.
async fn ledger(world: &World) -> Value {
    let rows = "select jsonb_object_agg(coalesce(group_id || '/' || service_id, id), jsonb_build_object(
                    'id', id, 'type', type, 'service', service_id, 'state', state, 'code', code, 'message', message,
                    'release', release,
                    'runs', array(select state from towline.runs where task_id = t.id),
                    'began', extract(epoch from started_at), 'ended', extract(epoch from finished_at),
                    'outcomes', (select count(*) from towline.task_events
                                 where task_id = t.id and state not in ('queued', 'running'))))
                from towline.tasks t";
    world.value(rows).await
}

/// Every broken promise.
pub async fn check(world: &World, journal: &Journal, tasks: &[Published], services: usize) -> Vec<String> {
    let rows = ledger(world).await;
    let announced = announced(world).await;
    let mut faults = Vec::new();
    let all_rows = || rows.as_object().unwrap().values();
    for row in tasks.iter().map(|task| &rows[&task.id]).chain(all_rows()) {
        let outcomes = announced.get(&text(&row["id"]));
        if row["outcomes"] != 1 || outcomes != Some(&[text(&row["state"])].into()) {
            faults.push(format!("a task has not exactly one outcome: {row}, announced as {outcomes:?}"));
        }
    }

    faults.extend(wrong_executions(world, journal, tasks, &rows).await);

    for service in 0..services {
        let id = format!("s{service}");
        let mut model = Model::default();
        let mut free_since = 0.0;
        for task in tasks.iter().filter(|task| task.services.contains(&service)) {
            let row = if task.kind.starts_with("group") { &rows[format!("{}/{id}", task.id)] } else { &rows[&task.id] };
            if row["began"].as_f64() < Some(free_since) {
                faults.push(format!("{} ran out of order", task.id));
            }
            // A `run` leaves the line once it has begun.
            free_since = row[if task.kind == "run" { "began" } else { "ended" }].as_f64().unwrap_or(f64::MAX);
            let allowed = model.apply(&text(&row["type"]), &task.hostname, row);
            if !allowed.contains(&&*text(&row["state"])) {
                faults.push(format!("{} should be one of {allowed:?}: {row}", task.id));
            }
        }
        // Workers queue `converge` tasks of their own, which may go back too.
        let went_back = |row: &Value| row["service"] == id && text(&row["message"]).contains("went back");
        model.went_back |= all_rows().any(|row| row["type"] == "converge" && went_back(row));
        let differences = differences(world, &id, &model).await;
        faults.extend(differences.into_iter().map(|difference| format!("{id}: {difference}")));
    }
    faults
}

/// Compares what the jobs have written with what is on record.
async fn wrong_executions(world: &World, journal: &Journal, tasks: &[Published], rows: &Value) -> Vec<String> {
    let mut faults = Vec::new();
    for (at, task) in tasks.iter().enumerate().filter(|(_, task)| task.kind == "run") {
        let row = &rows[&task.id];
        let jobs = row["runs"].as_array().unwrap().len();
        let executions = journal.count(&task.hostname);
        // A tenant's runs are forgotten with it.
        let forgets_it =
            |later: &Published| later.kind == "delete_tenant" && later.services.contains(&task.services[0]);
        let most_executions = if tasks[at..].iter().any(forgets_it) { 1 } else { jobs };
        if jobs > 1 || executions > most_executions || (row["state"] == "succeeded" && executions != 1) {
            faults.push(format!("{} was executed {executions} times: {row}", task.id));
        }
    }
    let written = journal.count("migration");
    let recorded =
        world.column("select state from towline.runs where cause = 'release_command' and service_id ~ '^s[0-9]'").await;
    if recorded != vec!["succeeded"; written] {
        faults.push(format!("release commands were executed {written} times, and these are on record: {recorded:?}"));
    }
    let repeated = "select task_id from towline.runs group by task_id, template having count(*) > 1";
    faults.extend(world.column(repeated).await.iter().map(|task| format!("{task} has run the same Job twice")));
    until_equal(async || world.objects("jobs", "").await.len(), 0).await;
    faults
}

/// Where the cluster is not as the model and the service's latest release say.
async fn differences(world: &World, id: &str, model: &Model) -> Vec<String> {
    let mut faults = Vec::new();
    let mut compare = |what: &str, found: &Value, expected: &Value| {
        if found != expected {
            faults.push(format!("{what} is {found}, and should be {expected}"));
        }
    };
    let mut inventory = world.inventory(id).await;
    // A rule is served by an Ingress, or by a route on a Gateway.
    let (ingresses, routes) = (world.objects("ingresses", id).await, world.objects("httproutes", id).await);
    inventory.extend(routes.iter().map(|_| "httproutes"));
    inventory.sort_unstable();
    if !model.open {
        compare("the inventory", &json!(inventory), &json!(if model.released { &["services"][..] } else { &[] }));
        compare("the list of ReplicaSets", &json!(world.objects("replicasets", id).await), &json!([]));
        return faults;
    }

    let pods = inventory.iter().filter(|plural| **plural == "pods").count();
    inventory.retain(|plural| !matches!(*plural, "pods" | "horizontalpodautoscalers"));
    let route = if world.env.contains_key("TOWLINE_GATEWAY") { "httproutes" } else { "ingresses" };
    let mut expected = vec!["configmaps", "configmaps", "deployments", route, "secrets", "services", "services"];
    if model.may_be_partial {
        inventory.dedup();
        expected.dedup();
    }
    compare("the inventory", &json!(inventory), &json!(expected));
    let Some(workload) = world.objects("deployments", id).await.pop() else { return faults };
    let latest = format!(
        "select r.spec from towline.service_states s join towline.releases r using (service_id)
         where service_id = '{id}' and r.number = s.release"
    );
    let release = world.value(&latest).await;
    let template = &workload["spec"]["template"];
    compare("the revision", &template["metadata"]["labels"]["towline/revision"], &release["pod"]["revision"]);
    if !model.went_back {
        compare("the host name", &template["spec"]["hostname"], &json!(model.hostname));
    }
    if model.may_be_partial {
        return faults;
    }
    compare("the count", &workload["spec"]["replicas"], &release["replicas"]);
    compare("the number of pods", &json!(pods), &release["replicas"]);
    let paths = ingresses.iter().map(|ingress| &ingress["spec"]["rules"][0]["http"]["paths"][0]["path"]);
    for path in paths.chain(routes.iter().map(|route| &route["spec"]["rules"][0]["matches"][0]["path"]["value"])) {
        compare("the path", path, &release["network"]["http_rules"][0]["path"]);
    }
    let configs = world.objects("configmaps", id).await;
    let plugin = configs.iter().map(|it| &it["data"]["p.json"]).find(|config| !config.is_null()).unwrap_or_default();
    compare("the plugin's config", plugin, &json!(release["plugin_configs"]["p"].to_string()));
    let most =
        world.objects("horizontalpodautoscalers", id).await.pop().unwrap_or_default()["spec"]["maxReplicas"].take();
    compare("the autoscaler's limit", &most, &release["autoscale"]["max"]);
    faults
}

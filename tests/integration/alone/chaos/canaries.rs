//! Services that go through canaries, promotions and aborts while the faults strike.
//!
//! Each waits for its task to end before it sends the next, so its model is exact, and every outcome is compared with
//! the cluster and with SQL at once. All of that must bear an outage of any server.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{TASK_PATIENCE, read};
use crate::support::*;

const WEIGHTS: [u32; 4] = [0, 25, 50, 100];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Move {
    /// A canary of a new version, which replaces any other.
    Try,
    /// A `canary` task for the version that SQL already has.
    Weigh,
    Promote,
    Abort,
    /// A canary with its abort right behind it.
    TryAndAbort,
    /// An upgrade to a new version, which takes a canary step and promotes it.
    Upgrade,
    Scale,
}

#[derive(Clone, Copy)]
struct Canary {
    version: u32,
    weight: u32,
}

/// One service, and what it should be like. Each version has its own template and its own ConfigMap.
pub struct Trial<'a> {
    world: &'a World,
    id: String,
    random: Rng,
    defined: u32,
    stable: u32,
    replicas: u32,
    canary: Option<Canary>,
    /// How many tasks of each type have ended in each state.
    pub tally: BTreeMap<String, usize>,
    /// Every broken promise so far.
    pub faults: Vec<String>,
}

impl<'a> Trial<'a> {
    /// It has a tenant of its own, because the other tasks delete theirs now and then.
    pub async fn start(world: &'a World, id: &str, random: Rng) -> Self {
        let service = format!(
            "{{id: {id}, {WEB}, settle_seconds: 1, canary: [{{weight: 50, seconds: 1}}], env: [{{name: V, value: 0}}],
              config_files: [{{path: /v, content: '${{V}}'}}], http_rules: [{{domain: {id}.{}.test}}]}}",
            world.name
        );
        world.deploy(&format!("tenant: {{id: {}-{id}}}\nservices: [{service}]", world.name)).await.ok();
        Self {
            world,
            id: id.to_owned(),
            random,
            defined: 0,
            stable: 0,
            replicas: 1,
            canary: None,
            tally: BTreeMap::new(),
            faults: Vec::new(),
        }
    }

    /// Makes the opening moves, and then random ones until it is told to stop, or the model no longer holds.
    pub async fn run(&mut self, opening: &[Move], is_over: &Cell<bool>) {
        for &next in opening {
            self.make(next).await;
        }
        while !is_over.get() && self.faults.is_empty() {
            use Move::*;
            let moves: &[Move] = match self.canary {
                None => &[Try, Try, Try, Try, Weigh, Promote, Abort, TryAndAbort, Upgrade],
                Some(_) => &[Promote, Promote, Promote, Abort, Abort, Weigh, Weigh, Try, TryAndAbort, Upgrade, Scale],
            };
            let next = moves[self.random.usize(..moves.len())];
            self.make(next).await;
        }
    }

    pub async fn make(&mut self, next: Move) {
        let weight = WEIGHTS[self.random.usize(..WEIGHTS.len())];
        if matches!(next, Move::Try | Move::TryAndAbort | Move::Upgrade) {
            self.defined += 1;
            self.write(&format!("update towline.env set value = '{}' where service_id = 'ID'", self.defined)).await;
        }
        match next {
            Move::Try | Move::Weigh => {
                let in_force = self.canary.map(|canary| (canary.version, canary.weight));
                let changes = self.defined != self.stable && in_force != Some((self.defined, weight));
                self.expect(self.send("canary", weight).await, &[succeeded_if(changes)]).await;
                if changes {
                    self.canary = Some(Canary { version: self.defined, weight });
                }
            }
            Move::Promote => {
                self.expect(self.send("promote", weight).await, &[succeeded_if(self.canary.is_some())]).await;
                self.stable = self.canary.take().map_or(self.stable, |canary| canary.version);
            }
            Move::Abort => {
                self.expect(self.send("abort", weight).await, &[succeeded_if(self.canary.is_some())]).await;
                self.canary = None;
            }
            Move::TryAndAbort => {
                let (canary, abort) = (self.send("canary", weight).await, self.send("abort", weight).await);
                self.expect(canary, &["succeeded", "superseded"]).await;
                self.expect(abort, &["succeeded"]).await;
                self.canary = None;
            }
            Move::Upgrade => {
                self.expect(self.send("rolling_upgrade", weight).await, &["succeeded"]).await;
                (self.stable, self.canary) = (self.defined, None);
            }
            Move::Scale => {
                self.replicas = if self.replicas == 1 { 2 } else { 1 };
                self.write(&format!("update towline.services set replicas = {} where id = 'ID'", self.replicas)).await;
                self.expect(self.send("horizontal_scaling", weight).await, &["succeeded"]).await;
            }
        }
        self.check(&format!("after {next:?}")).await;
    }

    async fn write(&self, statement: &str) {
        let statement = statement.replace("ID", &self.id);
        until("the database takes the change", async || self.world.try_sql(&statement).await.ok()).await;
    }

    /// Only a `canary` task reads the weight.
    async fn send(&self, kind: &str, weight: u32) -> String {
        self.world.send_with(kind, json!({"service_id": self.id, "weight": weight})).await
    }

    async fn expect(&mut self, task: String, allowed: &[&str]) {
        let query = format!(
            "select jsonb_build_object('type', type, 'state', state, 'message', message, 'ended', finished_at)
             from towline.tasks where id = '{task}'"
        );
        let began = Instant::now();
        let row = loop {
            let row = read(self.world, &query).await;
            if row["ended"].is_string() {
                break row;
            }
            assert!(began.elapsed() < TASK_PATIENCE, "{task} does not end: {row}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        let state = text(&row["state"]);
        if !allowed.contains(&&*state) {
            self.faults.push(format!("{task} should be one of {allowed:?}: {row}"));
        }
        *self.tally.entry(format!("{} {state}", text(&row["type"]))).or_default() += 1;
    }

    /// Notes where the latest release is not as the model says, and where the cluster is not as that release says.
    pub async fn check(&mut self, when: &str) {
        let latest = format!(
            "select r.spec from towline.service_states s join towline.releases r using (service_id)
             where service_id = '{}' and r.number = s.release",
            self.id
        );
        let release = read(self.world, &latest).await;
        let released = json!([
            version_of(&release["pod"]["template"]),
            release["replicas"],
            version_of(&release["canary"]["pod"]["template"]),
            release["canary"]["weight"]
        ]);
        let (version, weight) = self.canary.map(|canary| (canary.version, canary.weight)).unzip();
        let comparisons = [
            ("the release", released, json!([self.stable, self.replicas, version, weight])),
            ("the objects", self.objects().await, self.expected_objects(&release)),
            ("the ready pods", self.ready_pods().await, expected_pods(&release)),
            ("the traffic", self.traffic().await, self.expected_traffic(&release)),
        ];
        for (what, found, expected) in comparisons {
            if found != expected {
                self.faults.push(format!("{}, {when}: {what}: found {found}, and expected {expected}", self.id));
            }
        }
    }

    async fn objects(&self) -> Value {
        let list = async |plural| self.world.objects(plural, &self.id).await;
        let workloads = list("deployments").await;
        let workloads =
            workloads.iter().map(|it| (name(it), json!([version_of(&it["spec"]["template"]), it["spec"]["replicas"]])));
        json!({
            "deployments": BTreeMap::from_iter(workloads),
            "services": BTreeSet::from_iter(list("services").await.iter().map(|it| without_digest(name(it)))),
            "configmaps": list("configmaps").await.len(),
        })
    }

    fn expected_objects(&self, release: &Value) -> Value {
        let workloads = BTreeMap::from_iter(sides(release).into_iter().map(|(part, side)| {
            let name = if part == "canary" { format!("{}-canary", self.id) } else { self.id.clone() };
            (name, json!([version_of(&side["pod"]["template"]), side["replicas"]]))
        }));
        let services = Vec::from_iter(self.expected_sides(release).into_keys());
        json!({"deployments": workloads, "services": services, "configmaps": workloads.len()})
    }

    /// How many there are of each side and version. A side and version that has only other pods counts 0.
    async fn ready_pods(&self) -> Value {
        let mut counts = BTreeMap::<String, u32>::new();
        for pod in self.world.objects("pods", &self.id).await {
            let is_ready = pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["metadata"]["deletionTimestamp"].is_null();
            let group = format!("{} {}", text(&pod["metadata"]["labels"]["towline/part"]), json!(version_of(&pod)));
            *counts.entry(group).or_default() += u32::from(is_ready);
        }
        json!(counts)
    }

    /// The side that each Service is confined to, if any, and the weight of each backend of a Gateway's route.
    async fn traffic(&self) -> Value {
        let services = self.world.objects("services", &self.id).await;
        let sides = services.iter().map(|it| (without_digest(name(it)), &it["spec"]["selector"]["towline/part"]));
        let route = self.world.objects("httproutes", &self.id).await.pop().unwrap_or_default();
        let backends = route["spec"]["rules"][0]["backendRefs"].as_array().into_iter().flatten();
        let weights = backends.map(|backend| (without_digest(text(&backend["name"])), &backend["weight"]));
        json!({"sides": BTreeMap::from_iter(sides), "weights": BTreeMap::from_iter(weights)})
    }

    fn expected_sides(&self, release: &Value) -> BTreeMap<String, Option<&'static str>> {
        let (weight, has_gateway) = (release["canary"]["weight"].as_u64(), !release["network"]["gateway"].is_null());
        let own_side = match weight {
            None | Some(0) => Some("workload"),
            Some(_) if has_gateway => Some("workload"),
            Some(100) => Some("canary"),
            // The share follows the counts of pods.
            Some(_) => None,
        };
        let (stable_target, canary_target) = self.targets();
        let mut sides = BTreeMap::from([(self.id.clone(), own_side), (stable_target, own_side)]);
        if weight.is_some() {
            sides.insert(format!("{}-canary", self.id), Some("canary"));
            sides.extend(has_gateway.then_some((canary_target, Some("canary"))));
        }
        sides
    }

    /// The Services to which routes lead, without their digests.
    fn targets(&self) -> (String, String) {
        let stem = self.id.replace('-', "");
        (format!("{stem}http"), format!("{stem}canary"))
    }

    fn expected_traffic(&self, release: &Value) -> Value {
        let (stable, canary) = self.targets();
        let weight = release["canary"]["weight"].as_u64();
        let mut weights = BTreeMap::new();
        if !release["network"]["gateway"].is_null() {
            weights.insert(stable, 100 - weight.unwrap_or(0));
            weights.extend(weight.filter(|weight| *weight > 0).map(|weight| (canary, weight)));
        }
        json!({"sides": self.expected_sides(release), "weights": weights})
    }
}

fn succeeded_if(has_work: bool) -> &'static str {
    if has_work { "succeeded" } else { "skipped" }
}

/// Of a pod, or of a template.
fn version_of(pod: &Value) -> Option<u32> {
    let variables = pod["spec"]["containers"][0]["env"].as_array()?;
    text(&variables.iter().find(|variable| variable["name"] == "V")?["value"]).parse().ok()
}

/// The label of each side that a release has, and the part of the release with its pod and its count.
fn sides(release: &Value) -> Vec<(&'static str, &Value)> {
    let both = [("workload", release), ("canary", &release["canary"])];
    both.into_iter().filter(|(_, side)| !side.is_null()).collect()
}

fn expected_pods(release: &Value) -> Value {
    let count = |(part, side): (&str, &Value)| {
        (format!("{part} {}", json!(version_of(&side["pod"]["template"]))), side["replicas"].clone())
    };
    Value::Object(sides(release).into_iter().map(count).collect())
}

fn without_digest(service: String) -> String {
    if service.len() < 63 {
        return service;
    }
    service.trim_end_matches(|letter: char| letter.is_ascii_hexdigit()).to_owned()
}

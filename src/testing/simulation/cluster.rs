//! As much of Kubernetes as `advance` can see: objects, and one controller for all workloads.
//!
//! A pod whose image is `crash` crashes, one of `hang` never gets ready, and any other is ready
//! after one tick. One of `flaky` then crashes at every fifth, and one of `frail` at every fifteenth. A tick is a
//! second.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::object::Modelled;
use crate::{
    model::{
        json::{items, merged},
        kind::{Key, Kind},
        labels,
    },
    store::{Object, View},
    testing::crashed,
};

#[derive(Clone, Default)]
pub struct Cluster {
    pub(super) objects: BTreeMap<Key, Modelled>,
    version: u64,
    ticks: i64,
    /// The pods on a node that is lost, each with the tick before which it can't go.
    stranded: BTreeMap<Key, i64>,
    pub has_namespace: bool,
    /// How many pods the tasks' Jobs have started.
    pub executions: usize,
    /// After every change, each route must lead only to ready pods that listen, and to at least one.
    pub checks_traffic: bool,
    /// A quota on the number of pods.
    pub most_pods: Option<usize>,
    /// The quota holds only for pods of this revision, as if a neighbour had taken the room that they left.
    pub crowded_out: Option<String>,
}

/// The objects without what differs from run to run, and how many pods of each revision are ready.
#[derive(Debug, PartialEq)]
pub struct Settled {
    pub objects: BTreeMap<Key, Value>,
    pub pods: BTreeMap<(String, bool), usize>,
}

impl Settled {
    pub fn without_claims(mut self) -> Self {
        self.objects.retain(|key, _| key.kind != Kind::PersistentVolumeClaim);
        self
    }

    pub fn is_closed(&self) -> bool {
        let stays = |key: &Key| matches!(key.kind, Kind::Service | Kind::PersistentVolumeClaim);
        self.pods.is_empty() && self.objects.keys().all(stays)
    }
}

fn revision(pod: &Value) -> &Value {
    &pod["metadata"]["labels"][labels::REVISION]
}

fn part(object: &Value) -> &Value {
    &object["metadata"]["labels"][labels::PART]
}

fn is_leaving(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True" && !is_leaving(pod)
}

fn status(pod: &Value, now: Timestamp) -> Value {
    let started = pod["status"]["startTime"].as_str().map_or(now, |time| time.parse().unwrap());
    let age = now.as_second() - started.as_second();
    let (up_since, restarts) =
        match pod["spec"]["containers"][0]["image"].as_str().and_then(|image| image.split('@').next()) {
            Some("crash") => return crashed(1)["status"].take(),
            Some("hang") => return json!({}),
            Some("flaky") => (Timestamp::from_second(now.as_second() - age % 5).unwrap(), age / 5),
            Some("frail") => (Timestamp::from_second(now.as_second() - age % 15).unwrap(), age / 15),
            _ => (started, 0),
        };
    json!({
        "startTime": started,
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": up_since}],
        "containerStatuses": [{"name": "main", "restartCount": restarts}],
    })
}

impl Cluster {
    pub fn view(&self) -> View {
        View(self.objects.values().map(|object| object.projected.clone()).collect())
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(self.ticks).unwrap()
    }

    pub fn get(&self, key: &Key) -> Option<Object> {
        self.objects.get(key).map(|object| Object::clone(&object.projected))
    }

    pub fn apply(&mut self, key: &Key, mut json: Value) -> Object {
        self.has_namespace = true;
        self.version += 1;
        let before = self.objects.get(key).map_or(&Value::Null, |object| object);
        let generation = before["metadata"]["generation"].as_u64().unwrap_or(0);
        json["status"] = before["status"].clone();
        json["metadata"]["uid"] = before["metadata"]["uid"].as_str().unwrap_or(&self.version.to_string()).into();
        json["metadata"]["generation"] = (generation + u64::from(json["spec"] != before["spec"])).into();
        json["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.objects.insert(key.clone(), Modelled::new(key.kind, json));
        self.check_traffic();
        self.get(key).unwrap()
    }

    pub fn set_count(&mut self, key: &Key, count: u32) -> Object {
        let json = merged(self.objects[key].to_json(), json!({"spec": {"replicas": count}}));
        self.apply(key, json)
    }

    pub fn grow(&mut self, claim: &Key, size: &str) {
        let json =
            merged(self.objects[claim].to_json(), json!({"spec": {"resources": {"requests": {"storage": size}}}}));
        self.apply(claim, json);
    }

    pub(super) fn set_status(&mut self, key: &Key, status: Value) {
        self.objects.get_mut(key).unwrap().set("status", status);
    }

    pub fn delete(&mut self, key: &Key, lingers: bool) {
        match self.objects.get_mut(key) {
            Some(object) if lingers => {
                let leaving = merged(object["metadata"].clone(), json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}));
                object.set("metadata", leaving);
            }
            _ => _ = self.objects.remove(key),
        }
        self.check_traffic();
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Modelled)> {
        self.objects.iter().filter(move |(key, _)| key.kind == kind)
    }

    /// Those that a workload's selector finds.
    fn pods(&self, test: impl Fn(&Value) -> bool) -> Vec<Key> {
        let selected =
            self.of_kind(Kind::Pod).filter(|(_, pod)| pod["metadata"]["labels"][labels::SERVICE].is_string());
        selected.filter(|(_, pod)| test(pod)).map(|(key, _)| key.clone()).collect()
    }

    /// All of today's pods are on that node.
    pub fn lose_the_node_until(&mut self, tick: i64) {
        self.stranded = self.pods(|_| true).into_iter().map(|key| (key, tick)).collect();
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        let now = self.now();
        self.stranded.retain(|_, until| self.ticks < *until);
        self.objects
            .retain(|key, object| key.kind != Kind::Pod || !is_leaving(object) || self.stranded.contains_key(key));
        for key in self.pods(|_| true) {
            self.set_status(&key, status(&self.objects[&key], now));
        }
        self.tick_jobs();
        for (key, object) in self.objects.clone() {
            if key.kind.is_workload() {
                self.reconcile(&key, &object);
            } else if key.kind == Kind::HTTPRoute {
                self.accept(&key, &object);
            } else if key.kind == Kind::PersistentVolumeClaim {
                self.set_status(&key, json!({"phase": "Bound", "capacity": object["spec"]["resources"]["requests"]}));
            }
        }
        self.check_traffic();
    }

    /// Only now does traffic follow the route.
    fn accept(&mut self, key: &Key, route: &Value) {
        let accepted =
            json!({"type": "Accepted", "status": "True", "observedGeneration": route["metadata"]["generation"]});
        let parents = json!([{"parentRef": route["spec"]["parentRefs"][0], "conditions": [accepted]}]);
        self.set_status(key, json!({"parents": parents, "inForce": route["spec"]["rules"][0]["backendRefs"]}));
    }

    fn own_pods(&self, workload: &Value, test: impl Fn(&Value) -> bool) -> Vec<Key> {
        self.pods(|pod| part(pod) == part(workload) && test(pod))
    }

    fn reconcile(&mut self, key: &Key, workload: &Value) {
        let spec = &workload["spec"];
        let wanted = if is_leaving(workload) { 0 } else { spec["replicas"].as_u64().unwrap() as usize };
        let is_new = |pod: &Value| revision(pod) == revision(&spec["template"]);
        let partition = spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64();
        let is_held = partition > Some(0) || spec["minReadySeconds"].as_u64() > Some(86400);

        let new = self.own_pods(workload, is_new);
        let mut failures = Vec::new();
        for _ in new.len()..wanted - partition.unwrap_or(0) as usize {
            if !self.has_room_for(&spec["template"]) {
                failures.push(json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}));
                break;
            }
            let name = self.name_for_a_pod(key.kind, wanted);
            let pod = merged(spec["template"].clone(), json!({"metadata": {"name": name, "namespace": key.namespace}}));
            self.apply(&Key { kind: Kind::Pod, namespace: key.namespace.clone(), name }, pod);
        }
        let available =
            if is_held { 0 } else { self.own_pods(workload, |pod| is_new(pod) && is_ready(pod)).len().min(wanted) };
        let mut old = self.own_pods(workload, |pod| !is_new(pod) && (available >= wanted || !is_ready(pod)));
        if self.most_pods.is_some() {
            let may_lack = spec["strategy"]["rollingUpdate"]["maxUnavailable"].as_u64().unwrap_or(0) as usize;
            let serving = self.own_pods(workload, |pod| !is_new(pod) && is_ready(pod));
            let spare = (available + serving.len() + may_lack).saturating_sub(wanted);
            old.extend(serving.into_iter().take(spare));
        }
        let surplus = new.iter().skip(wanted);
        assert!(key.kind != Kind::StatefulSet || wanted == 0 || surplus.len() < 2, "members leave together");
        for pod in surplus.chain(&old) {
            self.delete(pod, true);
        }

        if is_leaving(workload) && self.own_pods(workload, |_| true).is_empty() {
            return self.delete(key, false);
        }
        let status = json!({
            "observedGeneration": workload["metadata"]["generation"],
            "replicas": self.own_pods(workload, |pod| !is_leaving(pod)).len(),
            "updatedReplicas": self.own_pods(workload, |pod| is_new(pod) && !is_leaving(pod)).len(),
            "availableReplicas": available,
            "conditions": failures,
        });
        self.set_status(key, status);
    }

    fn has_room_for(&self, template: &Value) -> bool {
        let is_exempt = self.crowded_out.as_ref().is_some_and(|crowded_out| revision(template) != crowded_out);
        is_exempt || self.most_pods.is_none_or(|most| self.pods(|_| true).len() < most)
    }

    /// The model makes new members beside the old ones, so a name has more than the ordinal.
    fn name_for_a_pod(&self, kind: Kind, wanted: usize) -> String {
        let siblings = self.pods(|pod| !is_leaving(pod)).len();
        let ordinal = if kind == Kind::StatefulSet { siblings % wanted } else { 0 };
        format!("pod-{:06}-{ordinal}", self.version)
    }

    fn check_traffic(&self) {
        if !self.checks_traffic {
            return;
        }
        let mut backends = Vec::new();
        for (_, ingress) in self.of_kind(Kind::Ingress) {
            let backend = &ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"];
            backends.push((&backend["name"], &backend["port"]["number"]));
        }
        for (_, route) in self.of_kind(Kind::HTTPRoute) {
            let weighted = items(&route["status"]["inForce"]).filter(|backend| backend["weight"] != 0);
            backends.extend(weighted.map(|backend| (&backend["name"], &backend["port"])));
        }
        assert!(!backends.is_empty(), "no route is in force");
        for (name, number) in backends {
            let (_, service) = self.of_kind(Kind::Service).find(|(key, _)| *name == key.name).unwrap();
            let offered = items(&service["spec"]["ports"]).find(|port| port["port"] == *number);
            let target = &offered.expect("a route leads to a port that is not offered")["targetPort"];
            let selector = service["spec"]["selector"].as_object().unwrap().iter();
            let is_selected =
                |pod: &Value| selector.clone().all(|(key, value)| pod["metadata"]["labels"][key] == *value);
            let behind = self.pods(|pod| is_ready(pod) && is_selected(pod));
            assert!(!behind.is_empty(), "no pod is behind a route");
            for pod in behind {
                let mut ports = items(&self.objects[&pod]["spec"]["containers"][0]["ports"]);
                assert!(ports.any(|port| port["containerPort"] == *target), "a pod doesn't listen on {target}");
            }
        }
    }

    pub fn settled(&mut self) -> Settled {
        for _ in 0..5 {
            self.tick();
        }
        let mut settled = Settled { objects: BTreeMap::new(), pods: BTreeMap::new() };
        for (key, object) in &self.objects {
            if key.kind == Kind::Pod {
                let revision = revision(object).as_str().unwrap().to_owned();
                *settled.pods.entry((revision, is_ready(object))).or_default() += 1;
            } else {
                settled.objects.insert(key.clone(), content(object));
            }
        }
        settled
    }
}

/// What Towline has written of an object.
pub fn content(object: &Value) -> Value {
    json!([object["spec"], object["data"], object["metadata"]["labels"], object["metadata"]["annotations"]])
}

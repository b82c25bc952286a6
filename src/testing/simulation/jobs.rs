//! The model's Jobs. A command runs for two ticks, and fails if it is `false`.

use serde_json::{Value, json};

use super::{cluster::Cluster, object::Modelled};
use crate::model::{
    json::merged,
    kind::{Key, Kind},
    labels,
};

impl Cluster {
    pub fn resume(&mut self, job: &Key) {
        let mut json = merged(self.objects[job].to_json(), json!({"spec": {"suspend": false}}));
        json["metadata"]["annotations"].as_object_mut().unwrap().remove(labels::HELD);
        self.apply(job, json);
    }

    pub fn let_through(&mut self, pod: &Key) {
        let mut json = self.objects[pod].to_json();
        json["spec"].as_object_mut().unwrap().remove("schedulingGates");
        self.apply(pod, json);
    }

    /// Deletes the tasks' Jobs with all that they own, and says whether there was any.
    pub fn delete_jobs(&mut self) -> bool {
        let before = self.objects.len();
        self.objects.retain(|_, object| object["metadata"]["labels"][labels::PART] != "job");
        self.objects.len() < before
    }

    /// Leaves an ended Job of the CronJob, if there is one. The leader records it at the next tick.
    pub fn end_a_scheduled_run(&mut self) {
        let Some((cron_job, json)) = self.objects.iter().find(|(key, _)| key.kind == Kind::CronJob) else { return };
        let key = Key { kind: Kind::Job, name: "scheduled".into(), ..cron_job.clone() };
        self.apply(&key, named(json["spec"]["jobTemplate"].clone(), &key));
        self.set_status(&key, ended("Complete"));
    }

    pub(super) fn tick_jobs(&mut self) {
        self.objects.retain(|key, _| key.name != "scheduled");
        let is_let_go = |(key, job): &(&Key, &Modelled)| key.kind == Kind::Job && job["spec"]["suspend"] == false;
        let Some((key, job)) = self.objects.iter().find(is_let_go).map(|(key, job)| (key.clone(), job.clone())) else {
            return;
        };
        let pod_key = Key { kind: Kind::Pod, ..key.clone() };
        let Some(pod) = self.objects.get_mut(&pod_key) else { return self.start_pod(&pod_key, &job) };
        if pod["spec"]["schedulingGates"].is_array() {
            return;
        }
        if pod["status"].is_null() {
            pod.set("status", pod_status("Running", json!({"running": {}})));
            return;
        }
        let fails = pod["spec"]["containers"][0]["command"][0] == "false";
        let (phase, condition) = if fails { ("Failed", "Failed") } else { ("Succeeded", "Complete") };
        pod.set("status", pod_status(phase, json!({"terminated": {"exitCode": i32::from(fails)}})));
        self.set_status(&key, ended(condition));
    }

    fn start_pod(&mut self, key: &Key, job: &Value) {
        let template = &job["spec"]["template"];
        for volume in template["spec"]["volumes"].as_array().into_iter().flatten() {
            let Some(name) = volume["configMap"]["name"].as_str() else { continue };
            let config = Key { kind: Kind::ConfigMap, name: name.into(), ..key.clone() };
            assert!(self.objects.contains_key(&config), "a job starts before its config exists");
        }
        let of_job = json!({"metadata": {"labels": {labels::JOB_UID: job["metadata"]["uid"]}}});
        self.apply(key, merged(named(template.clone(), key), of_job));
        self.executions += 1;
    }
}

fn named(object: Value, key: &Key) -> Value {
    merged(object, json!({"metadata": {"name": key.name, "namespace": key.namespace}}))
}

fn ended(condition: &str) -> Value {
    json!({"conditions": [{"type": condition, "status": "True"}]})
}

fn pod_status(phase: &str, state: Value) -> Value {
    json!({"phase": phase, "containerStatuses": [{"name": "main", "state": state}]})
}

//! An app that is released again and again, with builds that fail and with other tasks in between. Its members must be
//! on one build after every outcome of a group that doesn't say otherwise.

use std::{
    cell::Cell,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{TASK_PATIENCE, read};
use crate::support::{journal::Journal, *};

const MEMBERS: [&str; 3] = ["front", "mailer", "cron"];

pub struct App<'a> {
    world: &'a World,
    journal: &'a Journal,
    tenant: String,
    random: Rng,
    /// Each is a version of all members, and the value of the app's variable `BUILD`.
    builds: u32,
    faults: Vec<String>,
}

impl<'a> App<'a> {
    pub async fn start(world: &'a World, journal: &'a Journal, random: Rng) -> Self {
        let tenant = format!("{}-app", world.name);
        let mut app = Self { world, journal, tenant, random, builds: 0, faults: Vec::new() };
        app.deploy(false).await;
        app.compare_with_cluster().await;
        app
    }

    /// Only `front` has a pod, and a `mailer` that is bad.
    async fn deploy(&mut self, is_bad: bool) -> String {
        self.builds += 1;
        let build = self.builds.to_string();
        let member = |id: &str, replicas: u32, after: &[&str]| {
            json!({"id": id, "app": "shop", "image": "localhost/web:1", "version": build, "replicas": replicas,
                   "depends_on": after, "settle_seconds": 1, "ports": [{"port": 8080}], "drain_seconds": 0,
                   "release_command": self.journal.command("note app-$BUILD"),
                   "command": if is_bad && id == "mailer" { json!(["false"]) } else { Value::Null }})
        };
        let members =
            [member("front", 1, &[]), member("mailer", is_bad.into(), &["front"]), member("cron", 0, &["mailer"])];
        let apps = json!([{"id": "shop", "env": [{"name": "BUILD", "value": build}]}]);
        let document = json!({"tenant": {"id": self.tenant}, "apps": apps, "services": members});
        let define = format!("towline.define($json${document}$json$),");
        self.enqueue(&define, "group_upgrade", self.whole()).await
    }

    fn whole(&self) -> Value {
        json!({"tenant_id": self.tenant, "app": "shop"})
    }

    /// Its id makes it safe to try again, when the database has gone down meanwhile.
    async fn enqueue(&mut self, before: &str, kind: &str, body: Value) -> String {
        let id = format!("app-{kind}-{}", self.random.u32(..));
        let statement = format!("select {before} towline.enqueue('{kind}', '{body}', '{id}')");
        until("the task is queued", async || self.world.try_sql(&statement).await.ok()).await;
        id
    }

    pub async fn run(&mut self, is_over: &Cell<bool>) {
        while !is_over.get() {
            let is_bad = self.random.u8(..3) == 0;
            let group = self.deploy(is_bad).await;
            tokio::time::sleep(Duration::from_millis(self.random.u64(..12_000))).await;
            match self.random.u8(..6) {
                0 => _ = self.enqueue("", "cancel", json!({"task_id": group})).await,
                1 => _ = self.enqueue("", "group_rollback", self.whole()).await,
                2 => _ = self.deploy(false).await,
                3 => {
                    let member = self.random.choice(MEMBERS).unwrap();
                    self.enqueue("", "stop", json!({"service_id": member})).await;
                    self.enqueue("", "group_start", self.whole()).await;
                }
                _ => {}
            }
            self.compare_with_cluster().await;
        }
    }

    /// Once the app's tasks have ended, the templates of its members must have one build, or the last group says not.
    pub async fn compare_with_cluster(&mut self) {
        let tasks = format!("from towline.task_status where tenant_id = '{}'", self.tenant);
        let began = Instant::now();
        while read(self.world, &format!("select count(*) {tasks} and finished_at is null")).await != 0 {
            assert!(began.elapsed() < TASK_PATIENCE, "the app's tasks don't end");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let mut builds = BTreeSet::new();
        for member in MEMBERS {
            let workloads = self.world.objects("deployments", member).await;
            builds
                .extend(workloads.iter().map(|it| it["spec"]["template"]["spec"]["containers"][0]["env"].to_string()));
        }
        let last = format!("select message {tasks} and type like 'group%' order by finished_at desc limit 1");
        let last = text(&read(self.world, &last).await);
        if builds.len() > 1 && !last.contains("its members differ") {
            self.faults.push(format!("the members have {builds:?} after: {last}"));
        }
    }

    /// Every broken promise, once all tasks have ended. Groups that overlap are judged by the releases that each member
    /// had when its task ended.
    pub async fn check(mut self) -> Vec<String> {
        let differing = "select g.message from towline.cohorts c join towline.tasks g on g.id = c.group_id
                         where g.message not like '%its members differ%' and 1 < (
                             select count(distinct (
                                 select version from towline.release_history h
                                 where h.service_id = m.service_id and h.created_at <= m.finished_at
                                 order by number desc limit 1))
                             from towline.tasks m where m.group_id = g.id and m.started_at is not null)";
        self.faults
            .extend(self.world.column(differing).await.iter().map(|it| format!("the members differ after: {it}")));
        let twice = "select group_id from towline.runs r join towline.tasks t on t.id = r.task_id
                     where cohort_id is not null group by group_id having count(*) > 1";
        self.faults.extend(self.world.column(twice).await.iter().map(|group| format!("{group} has migrated twice")));
        let runs = format!("select count(*) from towline.runs where tenant_id = '{}'", self.tenant);
        let written = self.journal.lines().iter().filter(|line| line.starts_with("app-")).count();
        if self.world.value(&runs).await.as_u64() < Some(written as u64) {
            self.faults.push(format!("{written} migrations were executed, and fewer are on record"));
        }
        self.faults
    }

    pub async fn tally(world: &World) -> Value {
        let tally =
            "select jsonb_object_agg(verdict, count) from (select verdict, count(*) from towline.cohorts group by 1) t";
        world.value(tally).await
    }
}

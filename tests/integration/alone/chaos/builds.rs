//! Services whose images, versions and tags change while their upgrades are queued and run. Whatever succeeds must
//! have shipped what it was queued for.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;

use crate::support::{images::serving, registry::Registry, *};

/// The first has a pod.
const SERVICES: usize = 4;
const TAGS: [&str; 3] = ["web:latest", "web:main", "web:next"];

pub struct Builds {
    registry: Registry,
    /// Each tag's builds, in the order in which they were pushed.
    pushed: Vec<(&'static str, String)>,
    asked: Vec<Asked>,
}

/// What SQL and the registry had when a task was queued.
struct Asked {
    task: String,
    tag: &'static str,
    version: String,
    /// The place in `pushed` of the tag's build.
    build: usize,
}

impl Builds {
    /// It must come before the world's workers.
    pub async fn new(world: &mut World) -> Self {
        let mut builds = Self { registry: Registry::listed(world).await, pushed: Vec::new(), asked: Vec::new() };
        TAGS.into_iter().for_each(|tag| builds.push(tag));
        let service = |at| {
            let pod = format!("ports: [{{port: 8080}}], settle_seconds: 0, replicas: {}", usize::from(at == 0));
            format!("{{id: b{at}, image: '{}', {pod}}}", builds.registry.image(TAGS[0]))
        };
        let services = Vec::from_iter((0..SERVICES).map(service)).join(",");
        world.define_file(&format!("tenant: {{id: {}-builds}}\nservices: [{services}]", world.name)).await.ok();
        builds
    }

    fn push(&mut self, tag: &'static str) {
        self.pushed.push((tag, self.registry.push(tag, &serving("up"))));
    }

    pub async fn run(&mut self, world: &World, mut random: Rng, is_over: &Cell<bool>) {
        while !is_over.get() {
            for _ in 0..random.usize(1..4) {
                self.make_a_move(world, &mut random).await;
            }
            tokio::time::sleep(Duration::from_millis(random.u64(200..1500))).await;
        }
    }

    /// Defines a new version, which it may queue no task for, and may move a tag afterwards.
    pub async fn make_a_move(&mut self, world: &World, random: &mut Rng) {
        // Tasks that wait for pods are slow, so that service gets fewer.
        let service = if random.u8(..12) == 0 { 0 } else { random.usize(1..SERVICES) };
        let (tag, version) = (TAGS[random.usize(..TAGS.len())], format!("v{}", random.u32(..)));
        let image = self.registry.image(tag);
        let mut statements =
            format!("update towline.services set image = '{image}', version = '{version}' where id = 'b{service}'");
        if random.u8(..5) > 0 {
            let task = format!("for-{version}");
            statements +=
                &format!(r#"; select towline.enqueue('rolling_upgrade', '{{"service_id": "b{service}"}}', '{task}')"#);
            let build = self.pushed.iter().rposition(|(pushed, _)| *pushed == tag).unwrap();
            self.asked.push(Asked { task, tag, version, build });
        }
        // While the database is down it does nothing, and such a task is never heard of.
        _ = tokio::time::timeout(Duration::from_secs(1), world.try_sql(&statements)).await;
        if random.bool() {
            self.push(TAGS[random.usize(..TAGS.len())]);
        }
    }

    /// Every broken promise, once all tasks have ended.
    pub async fn check(&self, world: &World) -> Vec<String> {
        let rows = "select jsonb_object_agg(t.id, jsonb_build_object(
                        'state', state, 'code', code, 'message', message, 'image', image, 'version', version,
                        'digest', h.digest, 'notes', notes))
                    from towline.tasks t left join towline.release_history h
                        on (h.service_id, h.number) = (t.service_id, t.release)";
        let rows = world.value(rows).await;
        let mut faults = Vec::new();
        for Asked { task, tag, version, build } in &self.asked {
            let row = &rows[task];
            let is_sound = match (&*text(&row["state"]), &*text(&row["code"])) {
                ("succeeded", _) => {
                    let is_since = self.pushed[*build..].iter().any(|it| it.0 == *tag && row["digest"] == it.1);
                    // A worker that is frozen while it asks gives the tag up, and must say so.
                    let is_unresolved =
                        row["digest"].is_null() && row["notes"].to_string().contains("was not resolved");
                    let is_named = text(&row["message"]).contains(version);
                    let is_asked_for = row["image"] == self.registry.image(tag) && row["version"] == *version;
                    (is_since || is_unresolved) && is_named && is_asked_for
                }
                ("" | "superseded", _) | ("failed", "version_mismatch") => true,
                _ => false,
            };
            if !is_sound {
                faults.push(format!("{task} was queued for {tag} as {}, and shipped {row}", self.pushed[*build].1));
            }
        }
        faults.extend(self.differences(world).await);
        faults
    }

    /// Where the cluster doesn't have a service's latest build.
    async fn differences(&self, world: &World) -> Vec<String> {
        let latest = "select distinct on (service_id) array[service_id, concat_ws('@', image, digest), image]
                      from towline.release_history where service_id ~ '^b[0-9]' order by service_id, number desc";
        let mut faults = Vec::new();
        for row in world.column(latest).await {
            let found = world.image(&text(&row[0])).await;
            // A build that pods have reported is not in their template.
            let is_reported = row[0] == "b0" && row[2] == found;
            if row[1] != found && !is_reported {
                faults.push(format!("{} has {found}, and its release {}", row[0], row[1]));
            }
        }
        faults
    }

    pub async fn tally(world: &World) -> Value {
        let tally = "select jsonb_object_agg(state, count) from (
                         select state, count(*) from towline.tasks where id like 'for-%' group by 1) t";
        world.value(tally).await
    }
}

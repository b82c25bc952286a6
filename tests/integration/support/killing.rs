//! Kills workers in the middle of their tasks.

use super::{api_proxy::*, *};

/// How long a held write waits for those of the other tasks, which may be waiting for pods instead.
const GATHERING: Duration = Duration::from_secs(2);

/// The one worker of a world, whose writes pass through a proxy.
pub struct Victim<'a> {
    world: &'a World,
    pub proxy: ApiProxy,
    pub worker: Worker,
    env: &'a [(&'a str, &'a str)],
}

/// A task to be interrupted, which has its namespace to itself.
pub struct Target<'a> {
    pub kind: &'a str,
    pub body: Value,
    pub namespace: String,
}

impl Target<'_> {
    fn has_made(&self, write: &str) -> bool {
        write.split('/').any(|part| part == self.namespace)
    }
}

impl<'a> Victim<'a> {
    pub async fn new(world: &'a World, env: &'a [(&'a str, &'a str)]) -> Self {
        let proxy = ApiProxy::new(world).await;
        let worker = world.worker(&[&proxy.env(), env].concat()).await;
        Self { world, proxy, worker, env }
    }

    /// Kills the worker, and starts another. A held write is never answered.
    pub async fn replace(&mut self) {
        self.kill().await;
        self.start_another(Meddling::None).await;
    }

    async fn kill(&self) {
        self.world.end_worker(&self.worker, "KILL").await;
        // Spares the test the wait for the lease, and the task the cost of so many deaths.
        self.world.sql("update towline.tasks set lease_until = now(), lapses = '{}' where state = 'running'").await;
        self.proxy.drop_held();
    }

    async fn start_another(&mut self, meddling: Meddling) {
        self.proxy.set(meddling);
        self.worker = self.world.worker(&[&self.proxy.env(), self.env].concat()).await;
    }

    /// Runs tasks side by side, and kills their worker before each one's first write and then after every write. Each
    /// attempt thus gets a write further than the one before. Returns each outcome, with the kills at its writes.
    pub async fn run_killed_at_every_write(&mut self, targets: &[Target<'_>]) -> Vec<(Task, usize)> {
        let world = self.world;
        let held_earlier = self.proxy.ever_held().len();
        self.proxy.set(Meddling::HoldBeforeAll);
        let tasks = world.send_all(targets.iter().map(|target| (target.kind, target.body.clone()))).await;
        let mut checkpoints = vec![Vec::new(); targets.len()];
        while self.until_writes_are_held(targets, &tasks).await {
            self.kill().await;
            for (index, target) in targets.iter().enumerate() {
                // An attempt begins at the last checkpoint, so from a new one on, any write is new.
                let reached = self.checkpoints_of(&tasks[index]).await;
                if reached != checkpoints[index] {
                    self.proxy.forget_held(|write| target.has_made(write));
                }
                checkpoints[index] = reached;
            }
            self.start_another(Meddling::HoldAfterNew).await;
        }
        let outcomes = futures::future::join_all(tasks.iter().map(|task| world.outcome(task))).await;
        let held = self.proxy.ever_held().split_off(held_earlier);
        let kills = targets.iter().map(|target| held.iter().filter(|write| target.has_made(write)).count());
        outcomes.into_iter().zip(kills).collect()
    }

    /// Returns false once all the tasks have ended.
    async fn until_writes_are_held(&self, targets: &[Target<'_>], tasks: &[String]) -> bool {
        let ids = tasks.join(",");
        let ended = format!("select id from towline.tasks where id = any('{{{ids}}}') and finished_at is not null");
        let mut first_held = None;
        until("the tasks write or end", async || {
            let unfinished = tasks.len() - self.world.column(&ended).await.len();
            let held = self.proxy.holding();
            // Tasks are counted, since one task may make several writes at once.
            let waiting = targets.iter().filter(|target| held.iter().any(|write| target.has_made(write))).count();
            let has_gathered = !held.is_empty() && first_held.get_or_insert_with(Instant::now).elapsed() > GATHERING;
            (waiting >= unfinished || has_gathered).then_some(unfinished > 0)
        })
        .await
    }

    /// Those of a task, or of its members.
    async fn checkpoints_of(&self, task: &str) -> Vec<Value> {
        let query = format!(
            "select concat(decision -> 'steps', decision -> 'cursor', decision -> 'sequel') from towline.tasks
             where '{task}' in (id, group_id) and finished_at is null order by seq"
        );
        self.world.column(&query).await
    }
}

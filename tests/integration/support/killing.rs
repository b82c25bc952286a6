//! Kills workers in the middle of a task.

use super::{api_proxy::*, *};

/// The one worker of a world, whose writes pass through a proxy.
pub struct Victim<'a> {
    world: &'a World,
    pub proxy: ApiProxy,
    pub worker: Worker,
    env: &'a [(&'a str, &'a str)],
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
        self.worker.signal("KILL").await;
        self.world.exit_of(&self.worker).await;
        // Spares the test the wait for the lease, and the task the cost of so many deaths.
        self.world.sql("update towline.tasks set lease_until = now(), lapses = '{}' where state = 'running'").await;
        self.proxy.drop_held();
    }

    async fn start_another(&mut self, meddling: Meddling) {
        self.proxy.set(meddling);
        self.worker = self.world.worker(&[&self.proxy.env(), self.env].concat()).await;
    }

    /// Runs a task, and kills its worker before the first write and then after each one. Every attempt thus gets a
    /// write further than the one before. Returns the outcome, and the number of kills.
    pub async fn run_killed_at_every_write(&mut self, kind: &str, body: Value) -> (Task, usize) {
        let world = self.world;
        self.proxy.set(Meddling::HoldBefore(0));
        let task = world.send_with(kind, body).await;
        let checkpoints = "select concat(decision -> 'steps', decision -> 'cursor', decision -> 'sequel')
                           from towline.tasks where finished_at is null order by seq";
        let (mut kills, mut last) = (0, Vec::new());
        loop {
            tokio::select! {
                () = self.proxy.until_holding() => kills += 1,
                outcome = world.outcome(&task) => return (outcome, kills),
            }
            self.kill().await;
            // An attempt begins at the last checkpoint, so from a new one on, any write is new.
            let reached = world.column(checkpoints).await;
            if reached != last {
                self.proxy.forget_held();
            }
            last = reached;
            self.start_another(Meddling::HoldAfterNew).await;
        }
    }
}

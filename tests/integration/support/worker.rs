//! Worker processes.

use std::{path::PathBuf, sync::atomic::Ordering::Relaxed};

use super::*;

/// It runs until its world ends.
pub struct Worker {
    pub id: String,
    pub url: String,
    pub pid: u32,
    log: PathBuf,
}

impl World {
    /// Starts a worker, and waits until it is ready.
    pub async fn worker(&self, env: &[(&str, &str)]) -> Worker {
        let worker = self.unready_worker(env).await;
        worker.until_ready().await;
        worker
    }

    pub async fn unready_worker(&self, env: &[(&str, &str)]) -> Worker {
        self.worker_of(self.command(env)).await
    }

    /// It may not be ready yet.
    pub async fn worker_of(&self, mut towline: std::process::Command) -> Worker {
        let log = self.folder.join(format!("worker-{}.log", self.counter.fetch_add(1, Relaxed)));
        let child = towline.arg("worker").stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
        let pid = child.id();
        self.workers.lock().unwrap().push(child);
        let announcement = async || {
            let text = std::fs::read_to_string(&log).ok()?;
            let mut lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["message"] == "starting")
        };
        let started = until("the worker starts", announcement).await;
        Worker { id: text(&started["worker"]), url: format!("http://{}", text(&started["address"])), pid, log }
    }

    /// Sends a worker that signal, and waits until it has ended.
    pub async fn end_worker(&self, worker: &Worker, signal: &str) {
        worker.signal(signal).await;
        self.exit_of(worker).await;
    }

    /// Waits for a worker's exit status, which is `None` if a signal ended it.
    pub async fn exit_of(&self, worker: &Worker) -> Option<i32> {
        let exited = async || {
            self.workers.lock().unwrap().iter_mut().find(|child| child.id() == worker.pid).unwrap().try_wait().unwrap()
        };
        until("the worker exits", exited).await.code()
    }

    pub async fn leader(&self, role: &str) -> String {
        let query = format!("select worker_id from towline.leaders where role = '{role}' and lease_until > now()");
        until("there is a leader", async || self.value(&query).await.as_str().map(str::to_owned)).await
    }
}

impl Worker {
    pub async fn signal(&self, name: &str) {
        run("kill", &["-s", name, &self.pid.to_string()]).await;
    }

    pub async fn readiness(&self) -> (u16, String) {
        get(&format!("{}/readyz", self.url), None).await
    }

    pub async fn until_ready(&self) {
        until_page(&format!("{}/readyz", self.url), None, "ok").await;
    }

    pub async fn until_lacking(&self, need: &str) {
        until_true(
            &format!("the worker lacks {need}"),
            async || matches!(self.readiness().await, (503, lines) if lines.contains(need)),
        )
        .await;
    }

    /// The sum of the samples that begin with this name and labels.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let (_, metrics) = get(&format!("{}/metrics", self.url), None).await;
        metrics
            .lines()
            .filter(|line| line.starts_with(prefix))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub async fn until_logged(&self, part: &str) {
        until_true(&format!("the worker logs {part:?}"), async || self.log().contains(part)).await;
    }
}

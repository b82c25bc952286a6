//! Reads what the pods of a service or a run print, with their secrets masked, for the command line and the API.

pub mod budget;
mod following;
mod tap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;

pub use self::following::Pace;
use self::tap::Tap;
use crate::{
    cluster::{self, Cluster, Query},
    db::Db,
    model::{
        kind::Kind,
        labels,
        name::Id,
        report::{RunSummary, Time},
        text,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// What the containers wrote before their last restart.
    pub previous: bool,
    /// In place of the main container.
    pub plugin: Option<Id>,
    /// Only the one of this name.
    pub pod: Option<String>,
    pub since: Option<Timestamp>,
    /// How many of each pod's lines so far to begin with, if not all.
    pub tail: Option<u32>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "LogEntry")]
pub enum Entry {
    Line {
        pod: String,
        /// Null for a line that is kept of a run that has ended.
        time: Option<Time>,
        line: String,
    },
    /// Towline's own words, such as why a pod's lines are missing.
    Notice {
        notice: String,
        /// Lines are missing that were asked for.
        is_fault: bool,
    },
}

/// Whose pods to read.
pub struct Source {
    pub service: String,
    pub namespace: String,
    /// Only this run's. Following ends with it.
    pub run: Option<RunSummary>,
}

/// It gets no further while its channel is full, so it holds one line for each pod at most.
pub struct Reader<'a> {
    pub db: &'a Db,
    pub cluster: &'a Cluster,
    pub pool: &'a str,
    pub source: &'a Source,
    pub wanted: &'a Wanted,
    pub out: mpsc::Sender<Entry>,
}

impl Wanted {
    /// Of a run that has ended, only the log of the main container's last start is kept.
    pub fn is_kept_of_a_run(&self) -> bool {
        self.plugin.is_none() && self.pod.is_none() && !self.previous
    }

    fn describe_lack(&self, service: &str) -> String {
        let container = self.plugin.as_ref().map_or("container".into(), |plugin| format!("plugin {plugin}"));
        let place = self.pod.as_ref().map(|pod| format!(" in a pod {}", text::clip(pod, 80))).unwrap_or_default();
        let wanted = if self.previous { "has been restarted" } else { "runs" };
        format!("{service} has no {container}{place} that {wanted}")
    }

    /// A run's pod goes when it ends, and only its last lines are kept.
    pub fn kept_lines(&self, run: &RunSummary) -> Vec<Entry> {
        if !self.is_kept_of_a_run() || self.since.zip(run.finished_at).is_some_and(|(since, end)| end.0 < since) {
            return Vec::new();
        }
        let skipped = self.tail.map_or(0, |tail| run.output.lines().count().saturating_sub(tail as usize));
        let entry = |line: &str| Entry::Line { pod: run.name.clone(), time: None, line: line.into() };
        run.output.lines().skip(skipped).map(entry).collect()
    }
}

impl Reader<'_> {
    /// Reads what there is, one pod after the other.
    pub async fn read(&self) -> anyhow::Result<()> {
        if let Some(run) = self.source.run.as_ref().filter(|run| run.state.is_final()) {
            self.send_kept(run).await;
            return Ok(());
        }
        let taps = self.taps().await?;
        for tap in &taps {
            tap.drain(self, false, None).await;
        }
        if taps.is_empty() {
            self.explain_silence().await?;
        }
        Ok(())
    }

    /// The newest pods come last, as their lines do.
    async fn taps(&self) -> cluster::Result<Vec<Tap>> {
        let Source { service, namespace, run } = self.source;
        let of_jobs = labels::of_jobs(self.pool, service);
        let selectors = match run {
            Some(run) => vec![format!("{of_jobs},{}={}", labels::JOB_UID, run.id)],
            None => vec![labels::of_service(self.pool, service), of_jobs],
        };
        let mut taps = Vec::new();
        for selector in selectors {
            let add = |pod: Value| taps.extend(Tap::new(&pod, self.wanted));
            self.cluster.list(&Query::new(Kind::Pod, Some(namespace), &selector), add).await?;
        }
        taps.sort_by_key(|tap| tap.created_at);
        Ok(taps)
    }

    async fn explain_silence(&self) -> anyhow::Result<()> {
        let service = &self.source.service;
        let runs = if self.source.run.is_none() { self.db.latest_runs(service).await? } else { Vec::new() };
        match runs.iter().find(|run| run.state.is_final()) {
            Some(run) if !self.wanted.kept_lines(run).is_empty() => {
                let (subject, time) = (run.cause.subject(), run.started_at);
                self.remark(format!("nothing of {service} runs now; these are the last lines of {subject} at {time}"))
                    .await;
                self.send_kept(run).await;
            }
            _ => self.remark(self.wanted.describe_lack(service)).await,
        }
        Ok(())
    }

    async fn send_kept(&self, run: &RunSummary) {
        for entry in self.wanted.kept_lines(run) {
            self.send(entry).await;
        }
    }

    async fn remark(&self, notice: String) {
        self.send(Entry::Notice { notice, is_fault: false }).await;
    }

    async fn complain(&self, notice: String) {
        self.send(Entry::Notice { notice, is_fault: true }).await;
    }

    /// Whoever drops the receiver also drops the reader, so a failure needs no answer.
    async fn send(&self, entry: Entry) {
        _ = self.out.send(entry).await;
    }
}

//! `logs`: what the pods of a service or a run print.

mod tap;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use self::tap::{Tap, show};
use super::{Session, Verdict, args::Logs, output, tasks::find_task};
use crate::{
    cluster::{Cluster, Query},
    db::Db,
    model::{kind::Kind, labels, report::RunSummary},
};

/// Between two looks for new pods and containers.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// The pods to read.
struct PodSelection {
    namespace: String,
    selectors: Vec<String>,
    /// Following ends with this run.
    run: Option<String>,
}

impl PodSelection {
    async fn pods(&self, cluster: &Cluster) -> anyhow::Result<Vec<Value>> {
        let mut pods = Vec::new();
        for selector in &self.selectors {
            cluster.list(&Query::new(Kind::Pod, Some(&self.namespace), selector), |pod| pods.push(pod)).await?;
        }
        Ok(pods)
    }
}

impl Session {
    pub(super) async fn logs(&self, options: &Logs) -> Verdict {
        let db = self.settings.checked_db().await?;
        let pool = &self.settings.pool;
        let source = match namespace_of(&db, &options.target).await? {
            Some(namespace) => {
                let selectors = vec![labels::of_service(pool, &options.target), labels::of_jobs(pool, &options.target)];
                PodSelection { namespace, selectors, run: None }
            }
            None => {
                let run = find_run(&db, options).await?;
                if run.state.is_final() {
                    ensure!(
                        asks_for_what_is_kept(options),
                        "the run has ended, and only the last lines of its command are kept"
                    );
                    self.show_stored(&run, options.tail);
                    return Ok(true);
                }
                let namespace = namespace_of(&db, &run.service_id).await?.context("the run's service is gone")?;
                PodSelection {
                    namespace,
                    selectors: vec![format!("{}={}", labels::JOB_UID, run.id)],
                    run: Some(run.id),
                }
            }
        };
        let cluster = self.settings.cluster().await?;
        if options.follow {
            self.follow_logs(&db, &cluster, &source, options).await
        } else {
            self.print_logs(&db, &cluster, &source, options).await
        }
    }

    /// A run's pod goes when it ends, and only its last lines are kept.
    fn show_stored(&self, run: &RunSummary, tail: Option<u32>) {
        let skipped = tail.map_or(0, |tail| run.output.lines().count().saturating_sub(tail as usize));
        for line in run.output.lines().skip(skipped) {
            show(self.out, &run.name, None, line);
        }
    }

    async fn print_logs(&self, db: &Db, cluster: &Cluster, source: &PodSelection, options: &Logs) -> Verdict {
        let mut has_any = false;
        let mut all_well = true;
        for pod in source.pods(cluster).await? {
            if let Some(tap) = Tap::new(&pod, options) {
                has_any = true;
                all_well &= tap.drain(cluster, self.out, None).await.is_well;
            }
        }
        if !has_any {
            self.print_without_pods(db, options).await?;
        }
        Ok(all_well)
    }

    async fn print_without_pods(&self, db: &Db, options: &Logs) -> anyhow::Result<()> {
        let target = &options.target;
        let runs = db.service(target).await?.map(|detail| detail.runs).unwrap_or_default();
        match runs.iter().find(|run| run.state.is_final()) {
            Some(run) if asks_for_what_is_kept(options) => {
                output::warn(format_args!("nothing of {target} runs now; this is what is kept of its last run"));
                self.show_stored(run, options.tail);
            }
            _ => {
                let wanted = if options.previous { "been restarted" } else { "started" };
                output::warn(format_args!("{target} has no such container that has {wanted}"));
            }
        }
        Ok(())
    }

    async fn follow_logs(&self, db: &Db, cluster: &Cluster, source: &PodSelection, options: &Logs) -> Verdict {
        // By pod: how far its last stream came, or `None` while one is open.
        let mut places = HashMap::new();
        let mut streams = FuturesUnordered::new();
        let mut looks = tokio::time::interval(LOOK_INTERVAL);
        let mut pods = source.pods(cluster).await?;
        let first_containers: HashSet<String> =
            pods.iter().filter_map(|pod| Tap::new(pod, options)).map(|tap| tap.container).collect();
        loop {
            for mut tap in pods.iter().filter_map(|pod| Tap::new(pod, options)) {
                // All that a later container prints is new.
                if !first_containers.contains(&tap.container) {
                    tap.tail = None;
                }
                let earlier = match places.get(&tap.uid) {
                    Some(Some(place)) if tap.has_more_after(place) => places.remove(&tap.uid).flatten(),
                    // Its stream is still open, or its container has been read to the end.
                    Some(_) => continue,
                    None => None,
                };
                places.insert(tap.uid.clone(), None);
                streams.push(async move { (tap.uid.clone(), tap.drain(cluster, self.out, earlier).await) });
            }
            let look = async {
                looks.tick().await;
                (source.pods(cluster).await, ended_run(db, source).await)
            };
            let mut look = std::pin::pin!(look);
            let (listed, ended) = loop {
                tokio::select! {
                    Some((uid, place)) = streams.next() => drop(places.insert(uid, Some(place))),
                    found = &mut look => break found,
                }
            };
            if let Some(run) = ended
                && streams.is_empty()
            {
                if places.is_empty() {
                    self.show_stored(&run, options.tail);
                }
                return Ok(true);
            }
            // Following goes on through an outage.
            pods = listed.unwrap_or_default();
        }
    }
}

/// Of a run that has ended, only the log of the main container's last start is kept.
fn asks_for_what_is_kept(options: &Logs) -> bool {
    options.plugin.is_none() && !options.previous
}

async fn namespace_of(db: &Db, service: &str) -> anyhow::Result<Option<String>> {
    Ok(db.placements(&[service]).await?.remove(service))
}

async fn ended_run(db: &Db, source: &PodSelection) -> Option<RunSummary> {
    db.job_run(source.run.as_ref()?).await.ok()?.filter(|run| run.state.is_final())
}

/// Whoever follows a task waits for its job to begin.
async fn find_run(db: &Db, options: &Logs) -> anyhow::Result<RunSummary> {
    let id = &options.target;
    if let Some(run) = db.job_run(id).await? {
        return Ok(run);
    }
    loop {
        let Ok(mut detail) = find_task(db, id).await else { bail!("no service, run or task has the id {id}") };
        if let Some(run) = detail.runs.pop() {
            return Ok(run);
        }
        ensure!(
            detail.members.is_empty(),
            "task {id} is a group: name a service, or a member from `towline task {id}`"
        );
        if detail.task.state.is_final() || !options.follow {
            bail!("task {id} has run no job: it is {}", detail.task.state);
        }
        tokio::time::sleep(LOOK_INTERVAL / 4).await;
    }
}

//! `logs`: what the pods of a service or a run print.

use std::{io::Write, time::Duration};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tokio::sync::mpsc;

use super::{Session, Verdict, args::Logs, home::Home, output, tasks::find_task};
use crate::{
    db::Db,
    logs::{Entry, Pace, Reader, Source, Wanted},
    model::{report::RunSummary, text},
};

/// Between two looks whether a task has begun its job.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

impl Session {
    pub(super) async fn logs(&self, options: &Logs) -> Verdict {
        let db = self.settings.checked_db().await?;
        let Logs { target, follow, previous, plugin, since, tail } = options;
        let wanted = Wanted { previous: *previous, plugin: plugin.clone(), pod: None, since: *since, tail: *tail };
        let source = match db.placement(target).await? {
            Some(namespace) => Source { service: target.clone(), namespace, run: None },
            None => {
                let run = find_run(&db, options).await?;
                if run.state.is_final() {
                    let only = "the run has ended, and only the last lines of its command are kept";
                    ensure!(wanted.is_kept_of_a_run(), only);
                    wanted.kept_lines(&run).iter().for_each(|entry| self.show_entry(entry));
                    return Ok(true);
                }
                let namespace = db.placement(&run.service_id).await?.context("the run's service is gone")?;
                Source { service: run.service_id.clone(), namespace, run: Some(run) }
            }
        };

        let cluster = &Home::of_service(&self.settings, &db, &source.service).await?.connect(&db).await?;
        let pool = &self.settings.pool;
        let (out, mut entries) = mpsc::channel(64);
        let reader = Reader { db: &db, cluster, pool, source: &source, wanted: &wanted, out };
        let read = async move { if *follow { reader.follow(Pace::default()).await } else { reader.read().await } };
        let show = async {
            let mut all_well = true;
            while let Some(entry) = entries.recv().await {
                all_well &= !matches!(entry, Entry::Notice { is_fault: true, .. });
                self.show_entry(&entry);
            }
            all_well
        };
        let (result, all_well) = tokio::join!(read, show);
        result.map(|()| all_well || *follow)
    }

    fn show_entry(&self, entry: &Entry) {
        let line = match entry {
            Entry::Notice { notice, is_fault: true } => return output::warn(format_args!("towline: {notice}")),
            Entry::Notice { notice, is_fault: false } => return output::warn(notice),
            Entry::Line { .. } if self.out.json => json!(entry).to_string(),
            Entry::Line { pod, line, .. } => text::inert_output(&format!("{pod} | {line}")),
        };
        // Nobody reads any more, as after `| head`, and following would never end.
        if writeln!(std::io::stdout(), "{line}").is_err() {
            std::process::exit(0);
        }
    }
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
            bail!("task {id} has run no job: its state is {}", detail.task.state);
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

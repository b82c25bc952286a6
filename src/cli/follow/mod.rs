//! Follows a task to its end: live lines on a terminal, and plain ones in a pipe.

mod display;
mod printed;

use std::time::{Duration, Instant};

use self::{display::Display, printed::Printer};
use super::Session;
use crate::{
    db::Db,
    model::{
        outcome::State,
        report::{TaskDetail, lack_of_workers},
    },
};

/// A large group is read less often: each hundred members add this once more.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long things may stand still before the reason is looked up and shown.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(1);

impl Session {
    pub(super) async fn follow(&self, db: &Db, id: &str) -> anyhow::Result<State> {
        let mut display = Display::new(self.out.json, self.leaves_stdout_to_a_job);
        let mut printer = Printer::default();
        let mut explained_at = Instant::now();
        let mut reason = None;
        let detail = loop {
            // Following goes on through an outage, which is shown as the reason.
            let found = match db.task(id).await {
                Err(error) if error.is_outage() => Err(error),
                found => Ok(found?),
            };
            if explained_at.elapsed() >= EXPLAIN_INTERVAL {
                reason = match &found {
                    Ok(detail) => explain(db, detail.as_ref()).await,
                    Err(error) => Some(error.to_string()),
                };
                explained_at = Instant::now();
            }
            let mut detail = found.ok().flatten();
            if let Some(detail) = &mut detail
                && !self.out.json
            {
                // The last lines come before the outcome, so they are never missed.
                display.print(&printer.news(db, detail).await);
            }
            display.update(detail.as_ref(), reason.as_deref());
            let members = detail.as_ref().map_or(0, |detail| detail.members.len() as u32);
            match detail {
                Some(detail) if detail.task.state.is_final() => break detail,
                _ => tokio::time::sleep(POLL_INTERVAL * (1 + members / 100)).await,
            }
        };
        display.finish(&detail);
        if self.out.json {
            self.out.show(&detail, String::new);
        }
        Ok(detail.task.state)
    }
}

/// Why nothing moves, if nothing does.
async fn explain(db: &Db, detail: Option<&TaskDetail>) -> Option<String> {
    let workers = db.workers().await.ok()?;
    let own_reason = detail
        .filter(|detail| detail.members.is_empty() && detail.due_at.is_none())
        .and_then(|detail| detail.waiting_for(&workers));
    lack_of_workers(&workers).or(own_reason).or_else(|| detail?.lack_in_its_cluster(&workers))
}

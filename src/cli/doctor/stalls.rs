//! The doctor's checks for what is stuck.

use std::collections::BTreeSet;

use super::Checks;
use crate::{
    db::{self, Db},
    health::stalls::Stall,
    model::text,
};

/// What the workers have found to be stuck, or else what the database shows, even when none is running.
pub(super) async fn check(db: &Db, checks: &mut Checks) {
    let reported = Vec::from_iter(db.workers().await.into_iter().flatten().flat_map(|worker| worker.stalls));
    for &kind in Stall::ALL {
        let (name, when_well, remedy) = match kind {
            Stall::Intake => (
                "intake",
                "no worker finds it stalled",
                "remove the cause that is named; only workers may consume the task queue",
            ),
            Stall::Lock => ("locks", "nothing waits for an open transaction", db::REMEDY_FOR_A_LOCK),
            Stall::Turn => (
                "turns",
                "every task whose turn has come can run",
                "end the session that is named, if any, and a running worker does the rest",
            ),
            Stall::Schedule => (
                "schedules",
                "nothing keeps a scheduled run from beginning",
                "correct the job and upgrade it, or remove the cause that is named",
            ),
            // The check of the clusters says more.
            Stall::Cluster => continue,
        };
        let find = async {
            let mut causes =
                BTreeSet::from_iter(reported.iter().filter_map(|line| kind.cause_in(line)).map(str::to_owned));
            if causes.is_empty() {
                causes.extend(stalls_in_database(db, kind).await?);
            }
            anyhow::ensure!(causes.is_empty(), "{}", Vec::from_iter(causes).join("; "));
            Ok(when_well)
        };
        checks.add(name, remedy, find.await);
    }
}

async fn stalls_in_database(db: &Db, kind: Stall) -> db::Result<Vec<String>> {
    /// As many as can be looked at well within the time limit of a quick statement.
    const LINES: i32 = 10_000;
    Ok(match kind {
        Stall::Intake | Stall::Cluster => Vec::new(),
        Stall::Lock => {
            let holders = db.lock_holders().await?;
            holders.iter().map(|holder| format!("{holder} holds a lock that Towline waits for")).collect()
        }
        Stall::Turn => match &db.overlooked(LINES).await?[..] {
            [] => Vec::new(),
            ids => vec![format!("these should be runnable, and are not: {}", text::list(ids))],
        },
        Stall::Schedule => {
            let halted = db.halted_schedules(None).await?.into_iter();
            halted.filter_map(|schedule| Some(format!("{}: {}", schedule.service_id, schedule.obstacle?))).collect()
        }
    })
}

//! `rollback`: brings back the pod and config of an earlier release. Replicas, autoscaling,
//! routes and endpoints stay as they are.

use super::require_open;
use crate::{
    controller::{Attempt, Step, change::Proposal},
    db::services::{Historic, Wanted},
    model::{
        labels::Part,
        outcome::{Code, Outcome},
        task::Rollback,
    },
};

pub async fn run(attempt: &mut Attempt<'_>, body: &Rollback) -> Step<Outcome> {
    require_open(attempt)?;
    let Some(current) = attempt.service.state().release().filter(|current| current.pod.is_some()) else {
        return Ok(Outcome::skipped("a third-party service has no pods"));
    };
    let (db, service) = (&attempt.context.db, &attempt.service.id);
    let number = match body.release {
        Some(number) => number,
        None => default_target(&db.history(service).await?)?,
    };
    let found = db.release(service, Wanted::Number(number)).await?;
    let Some(target) = found.filter(|found| found.release.pod.is_some()) else {
        return Ok(Outcome::failed(
            Code::ReleaseNotFound,
            format!("the service has no release {number} with a pod; `towline history` lists those that are kept"),
        ));
    };
    let success = Outcome {
        rolled_back_to: Some(target.number),
        ..Outcome::succeeded(format!("rolled back to release {}", target.number))
    };
    let release = current.with_pod_of(&target.release);
    attempt
        .change(Proposal {
            release,
            open: true,
            parts: Part::POD,
            await_ready: true,
            restores: Some(target.number),
            success,
            notes: Vec::new(),
        })
        .await
}

/// The newest good release whose pod differs. A restart is no difference.
fn default_target(history: &[Historic]) -> Result<i32, Outcome> {
    let (same, earlier) = history.split_at(history.iter().take_while(|release| release.has_current_pod).count());
    // Going back again would only return to the release that was just given up.
    if let Some(restored) = same.last().and_then(|latest_change| latest_change.restores) {
        return Err(Outcome::skipped(format!(
            "the latest change was already undone, back to release {restored}; name a release to go elsewhere"
        )));
    }
    let target = earlier.iter().find(|release| release.good && !release.has_current_pod).map(|release| release.number);
    target.ok_or_else(|| Outcome::failed(Code::ReleaseNotFound, "there is no earlier good release whose pod differs"))
}

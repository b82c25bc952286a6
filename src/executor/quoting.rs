//! Decides what a task may repeat of its pods' words, which can hold any secret that the pods were given.
//!
//! A job's own output is masked where it is read, in [`crate::runs`].

use super::{Attempt, Result, facts::borrowed::Borrowed};
use crate::{
    model::{
        kind::LogSource,
        outcome::{Code, Outcome},
    },
    rollout::Goal,
};

const UNMASKABLE: &str = "the pods' state and logs are left out, because a Secret whose values they may hold is gone";

/// How many of the secrets that some pods may hold the attempt can hide.
#[derive(Clone, Copy, PartialEq)]
pub enum Masked {
    All,
    /// A value is gone from its Secret, so nothing of those pods may be quoted.
    NotAll,
}

impl Masked {
    /// The message, or else the reason why it can't be shown.
    pub fn text_for(self, code: Option<Code>, message: &str) -> &str {
        if self == Self::NotAll && code.is_some_and(Code::may_quote_a_pod) { UNMASKABLE } else { message }
    }
}

/// Has the attempt hide the values that the goal's pods borrow from others' Secrets.
pub async fn mask_borrowed(attempt: &Attempt<'_>, goal: Option<&Goal>) -> Result<Masked> {
    let Some(Goal { release, open: true, .. }) = goal else { return Ok(Masked::All) };
    let mut masked = Masked::All;
    for spec in release.pod_spec().into_iter().chain(release.canary.as_ref().map(|canary| &canary.pod.spec)) {
        let borrowed = Borrowed { cluster: &attempt.context.cluster, namespace: &release.identity.namespace, spec };
        let values = attempt.or_blame(borrowed.secrets().await, "read the pod's Secrets").await?;
        if values.contains(&None) {
            masked = Masked::NotAll;
        }
        attempt.mask_also(values.into_iter().flatten().collect());
    }
    Ok(masked)
}

/// Makes a failure fit to show, and adds the end of the log. Kubernetes could put those lines into the pod's status,
/// but the mirror copies that status, and would copy any secret in them.
pub async fn failure(attempt: &Attempt<'_>, mut outcome: Outcome, log: Option<LogSource>, masked: Masked) -> Outcome {
    outcome.message = attempt.presentable(masked.text_for(outcome.code, &outcome.message));
    let (Some(log), Masked::All) = (log, masked) else { return outcome };
    let cluster = &attempt.context.cluster;
    let mut lines = cluster.log_tail(&log).await.unwrap_or_default();
    if lines.is_empty() {
        // The container may have crashed or restarted once more since the store saw it.
        lines = cluster.log_tail(&LogSource { previous: !log.previous, ..log }).await.unwrap_or_default();
    }
    if lines.is_empty() { outcome } else { outcome.quoting(&attempt.quotable(&lines)) }
}

//! Puts a new release on the cluster, and waits until it is up.

use serde::{Deserialize, Serialize};

use super::{Attempt, Decision, Halt, Step, exhausted, plan, rollout, volumes};
use crate::{
    db::services::StateChange,
    model::{
        labels::Part,
        outcome::{Code, Outcome, State},
        release::{Numbered, Release},
        text,
    },
    store::{Detail, View},
};

/// What a handler asks for.
#[derive(Debug)]
pub struct Proposal {
    pub release: Release,
    pub open: bool,
    /// Only these are applied and pruned.
    pub parts: &'static [Part],
    /// Whether success means that the service is ready, and not only that the objects are in place.
    pub await_ready: bool,
    /// The release whose pod this brings back.
    pub restores: Option<i32>,
    pub success: Outcome,
    /// For any outcome.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub open: bool,
    pub was_open: bool,
    pub previous: Option<i32>,
    pub parts: Vec<Part>,
    pub await_ready: bool,
    /// Running plugins must be made to notice their new config.
    pub wake_plugins: bool,
    pub success: Outcome,
    pub notes: Vec<String>,
}

/// How a change went wrong.
pub(super) enum Setback {
    /// The cluster didn't take all of the objects.
    Refused(Outcome),
    /// It took them, and the service didn't come up.
    Unhealthy(Outcome),
    Halted(Halt),
}

impl Setback {
    fn of(halt: Halt, failure: fn(Outcome) -> Self) -> Self {
        match halt {
            Halt::End(outcome) if matches!(outcome.state, State::Failed | State::TimedOut) => failure(outcome),
            other => Self::Halted(other),
        }
    }
}

pub(super) fn domains(release: &Release, open: bool) -> Vec<String> {
    release.network.http_rules.iter().filter(|_| open).map(|rule| rule.domain.to_string()).collect()
}

/// The domains of a release, and those of deleted routes that a finalizer keeps.
fn served_domains(release: &Release, open: bool, view: &View) -> Vec<String> {
    let mut served = domains(release, open);
    for object in view.iter() {
        if let Detail::LingeringDomain(domain) = &object.detail {
            served.push(domain.clone());
        }
    }
    served
}

impl Attempt<'_> {
    /// Checks a proposal, commits to it and carries it out. With nothing to do, it writes nothing.
    pub async fn change(&mut self, proposal: Proposal) -> Step<Outcome> {
        let Proposal { release, open, parts, await_ready, restores, success, notes } = proposal;
        self.service.namespace = Some(release.identity.namespace.to_string());
        let view = self.current_view().await?;
        let state = self.service.state();
        let (previous, current) = (state.current.as_ref().map(|it| it.number), state.release());
        match (restores, current) {
            // A rollback keeps a claim that has grown since.
            (Some(_), Some(current)) => volumes::check_templates(current, &release)?,
            _ => volumes::check(&release, state, &view)?,
        }

        let is_new = current != Some(&release);
        let is_ready = state.open && current.is_some_and(|current| rollout::is_ready(current, &view, self.writes()));
        let was_seen_ready = is_ready && view.pods().next().is_some();
        if !is_new
            && open == state.open
            && (is_ready || !await_ready)
            && self.plan(&release, open, parts).await?.is_empty()
        {
            self.learned.ready_release =
                state.current.as_ref().filter(|it| was_seen_ready && !it.good).map(|it| it.number);
            if parts.contains(&Part::Network) {
                self.learned.domains = Some(served_domains(&release, open, &view));
            }
            return Ok(Outcome { release: previous, ..Outcome::skipped("nothing to change").noting(notes) });
        }

        let wake_plugins =
            state.open && current.is_some_and(|current| current.plugin_configs != release.plugin_configs);
        let change = Change {
            open,
            was_open: state.open,
            previous,
            parts: parts.to_vec(),
            await_ready,
            wake_plugins,
            success,
            notes,
        };
        let recorded = StateChange {
            open,
            append: is_new.then_some(&release),
            cause: &self.task.r#type,
            restores,
            current_is_ready: was_seen_ready,
            domains: domains(&release, open),
            ..StateChange::default()
        };
        let number = self.decide(&Decision::Change(change.clone()), recorded).await?;
        self.carry_out(change, Numbered { number, good: false, release }).await
    }

    pub(super) async fn carry_out(&mut self, change: Change, current: Numbered) -> Step<Outcome> {
        self.intent = Some(current.release.clone());
        match self.roll_out(&change, &current).await {
            Ok(result) => Ok(change.success.noting(result).noting(change.notes)),
            Err(Setback::Halted(Halt::End(outcome))) => Ok(outcome.noting(change.notes)),
            // Otherwise the half-applied release would stay, for the next scaling task to ship.
            Err(Setback::Halted(Halt::Retry(error))) if self.task.strikes + 1 >= self.context.max_attempts => {
                self.undo_refused(change, exhausted(self.context.max_attempts, &error)).await
            }
            Err(Setback::Halted(halt)) => Err(halt),
            Err(Setback::Refused(failure)) => self.undo_refused(change, failure).await,
            Err(Setback::Unhealthy(failure)) => self.undo_unhealthy(change, failure, &current.release).await,
        }
    }

    /// Applies, waits and prunes. Returns a word on the result.
    pub(super) async fn roll_out(
        &mut self,
        change: &Change,
        Numbered { number, release, .. }: &Numbered,
    ) -> Result<Option<String>, Setback> {
        let plan = self.plan(release, change.open, &change.parts).await.map_err(Setback::Halted)?;
        let old_config = self.execute(plan, release).await.map_err(|halt| Setback::of(halt, Setback::Refused))?;
        if change.parts.contains(&Part::Network) {
            self.learned.domains = Some(served_domains(release, change.open, &self.view()));
        }
        if change.wake_plugins {
            self.wake_plugins(*number).await.map_err(Setback::Halted)?;
        }
        if !change.await_ready {
            return Ok(None);
        }

        let replicas = plan::replicas(release, self.view().workload().map(|(object, _)| object));
        let waited = self
            .wait(release.deadline(replicas), |view, warning| rollout::verdict(release, view, self.writes(), warning))
            .await;
        let view = self.view();
        let ready = view.workload().map(|(_, workload)| workload.wanted);
        let result = match waited {
            Ok(()) => {
                self.remove(&old_config).await.map_err(Setback::Halted)?;
                ready.map(|count| format!("{} ready", text::count(count, "pod")))
            }
            // A pod on a dead node can linger for hours, and says nothing against the release.
            Err(Halt::End(outcome)) if outcome.code == Some(Code::StillTerminating) => {
                Some("the new pods are ready, and old ones have not gone yet".into())
            }
            Err(halt) => return Err(Setback::of(halt, Setback::Unhealthy)),
        };
        self.learned.ready_release = ready.is_some_and(|count| count > 0).then_some(*number);
        Ok(result)
    }
}

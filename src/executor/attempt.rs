//! One try at a task, under one lease: how it writes, whom it blames, and what it may say.

use std::{fmt::Display, time::Duration};

use parking_lot::Mutex;

use super::{Context, Halt, Result};
use crate::{
    cluster,
    db::ledger::{Claimed, Ticket},
    health::Requirement,
    leases::{lease::Lease, memory::Share, slots::Slot},
    model::{
        labels, masking,
        name::Id,
        outcome::{Code, Outcome},
        phase::Phase,
        quota,
        release::Release,
        secret::Secret,
        text,
    },
};

type IssueTickets<'a> = &'a (dyn Fn(Vec<Ticket>) + Sync);

pub struct Attempt<'a> {
    pub context: &'a Context,
    pub task: &'a Claimed,
    pub lease: &'a Lease,
    pub slot: &'a Slot,
    pub(super) memory: &'a Share,
    /// For tasks that have become runnable before this one ends.
    pub(super) issue: IssueTickets<'a>,
    secrets: Mutex<Vec<Secret>>,
    phase: Mutex<Phase>,
}

impl<'a> Attempt<'a> {
    pub fn new(
        context: &'a Context,
        task: &'a Claimed,
        lease: &'a Lease,
        slot: &'a Slot,
        memory: &'a Share,
        issue: IssueTickets<'a>,
    ) -> Self {
        Self { context, task, lease, slot, memory, issue, secrets: Mutex::default(), phase: Mutex::default() }
    }

    pub fn is_last(&self) -> bool {
        self.task.strikes + 1 >= self.context.max_attempts
    }

    /// Selects the objects of a tenant, or without one those of the task's service.
    pub(super) fn selector(&self, tenant: Option<&Id>) -> String {
        let pool = &self.context.settings.pool;
        match tenant {
            Some(tenant) => labels::of_tenant(pool, tenant),
            None => labels::of_service(pool, self.task.service_id.as_deref().unwrap_or_default()),
        }
    }

    /// Makes one write to the cluster, if the lease allows.
    pub(super) async fn write<T>(&self, call: impl Future<Output = cluster::Result<T>>) -> Result<cluster::Result<T>> {
        let write = self.lease.begin_write().await?;
        let result = call.await;
        if !matches!(result, Err(cluster::Error::Unreachable(_))) {
            write.answered();
        }
        Ok(result)
    }

    /// Works out whose fault an error from the API server is. `doing` completes "could not …".
    pub(super) async fn blame(&self, error: cluster::Error, doing: impl Display) -> Halt {
        let message = format!("could not {doing}: {error}");
        // A server that is starting, or has lost etcd, gives all sorts of answers.
        if error.is_outage() || self.context.cluster.ping().await.is_err() || self.is_for_lack_of_rights(&error).await {
            Halt::Outage(message)
        } else if !error.is_refusal() {
            Halt::Retry(message)
        } else if message.contains("provided port is already allocated") {
            Outcome::failed(Code::NodePortTaken, message).into()
        } else {
            let shortfall = quota::shortfall(&message, 1).map(|lack| format!("the quota is short by {lack}"));
            Outcome::failed(Code::ClusterRefused, message).and(shortfall).into()
        }
    }

    /// A quota or a policy refuses with the same status as RBAC, so only a review of the rights tells them apart.
    async fn is_for_lack_of_rights(&self, error: &cluster::Error) -> bool {
        if !error.is_forbidden() {
            return false;
        }
        let Context { cluster, health, settings, .. } = self.context;
        match cluster.lacking_rights(settings.gateway.is_some()).await {
            Ok(None) => false,
            Ok(Some(lacking)) => {
                health.report(Requirement::Rights, Err(lacking));
                true
            }
            Err(error) => error.is_outage(),
        }
    }

    pub(super) async fn or_blame<T>(&self, result: cluster::Result<T>, doing: impl Display) -> Result<T> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.blame(error, doing).await),
        }
    }

    /// It is stored with the next progress.
    pub(super) fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    /// Progress is a courtesy: a task goes on without it.
    pub async fn report(&self, message: &str) {
        self.report_wait(message, None).await;
    }

    /// The same for a wait, with how long it may still last.
    pub(super) async fn report_wait(&self, message: &str, gives_up_in: Option<Duration>) {
        let message = self.presentable(message);
        let phase = *self.phase.lock();
        tracing::info!("{message}");
        tokio::select! {
            biased;
            () = self.context.health.until(|missing| missing.has(&Requirement::Database)) => {}
            _ = self.context.db.report_progress(&self.task.lease_id, &message, phase, gives_up_in) => {
                self.context.outbox.notify_one();
            }
        }
    }

    /// Text from the cluster, without the service's secrets and fit to store.
    pub fn presentable(&self, message: &str) -> String {
        masking::presentable(message, &self.secrets.lock())
    }

    pub fn presentable_outcome(&self, mut outcome: Outcome) -> Outcome {
        for text in outcome.notes.iter_mut().chain([&mut outcome.message]) {
            *text = self.presentable(text);
        }
        outcome
    }

    /// The last lines of a log, likewise, and short enough to quote.
    pub(super) fn quotable(&self, lines: &[String]) -> String {
        let masked = masking::mask_from_midway(&lines.join("\n"), &self.secrets.lock());
        Vec::from_iter(masked.split('\n').map(|line| text::clip(&text::inert(line), 300))).join("\n")
    }

    /// From now on, [`Attempt::presentable`] hides this release's secrets too.
    pub(super) fn mask(&self, release: Option<&Release>) {
        self.secrets.lock().extend(release.into_iter().flat_map(Release::secrets));
    }

    pub(super) fn mask_also(&self, more: Vec<Secret>) {
        let mut secrets = self.secrets.lock();
        secrets.retain(|known| !more.contains(known));
        secrets.extend(more);
    }

    /// Frees their memory. Nothing from a pod may be shown until they are masked again.
    pub(super) fn forget_secrets(&self) {
        *self.secrets.lock() = Vec::new();
    }
}

//! Compares what SQL has recorded with what the cluster has, for the case that either has gone back.
//!
//! It changes nothing in the cluster. It records what SQL doesn't know, so that its names stay
//! taken, and ends the doubt about each service that it sees as released.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use crate::{
    db::{Db, drift::ServiceRecord},
    health::Requirement,
    mirror::{freshness::Freshness, kubernetes::Feed},
    model::{
        definition::DriftPolicy,
        kind::Kind,
        recovery::Recovery,
        release::{Release, Write},
    },
    render,
    store::{
        Owner, View,
        drift::{self, Expected},
        likeness::{Likeness, likeness},
        status::Status,
        watch::Watches,
    },
    telemetry::metrics::METRICS,
};

/// Between two looks at the services that are in doubt, while there are any.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// Where thousands are in doubt, the pause after a look is this many times as long as the look.
const PAUSE_FACTOR: u32 = 10;
/// Between two checks whether anything is due, which cost no statement.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);

const BATCH: usize = 500;

#[derive(Default)]
struct Progress {
    /// The spell of whole watches for which the comparison was made.
    compared_for: Option<Instant>,
    searched_at: Option<Instant>,
    in_doubt: usize,
    /// Only a search finds that one is astray no more.
    has_strays: bool,
    warnings: Vec<String>,
}

pub struct Audit<'a> {
    pub db: &'a Db,
    pub watches: &'a Watches,
    pub outbox: &'a Notify,
    /// Between two searches for objects that SQL doesn't know.
    pub search_interval: Duration,
}

impl Audit<'_> {
    pub async fn run(&self, freshness: &Freshness, feed: &Feed, term: i64) {
        scopeguard::defer! { METRICS.services_in_doubt.set(0); }
        let mut progress = Progress::default();
        loop {
            let spell = freshness.current().await;
            let began = Instant::now();
            let result = self.audit(&mut progress, spell, feed, term).await;
            let is_idle = result.is_ok() && progress.in_doubt == 0;
            self.watches.health.report(Requirement::Mirror("comparison".into()), result);
            let pause = if is_idle { IDLE_INTERVAL } else { LOOK_INTERVAL.max(began.elapsed() * PAUSE_FACTOR) };
            tokio::time::sleep(pause).await;
        }
    }

    async fn audit(
        &self,
        progress: &mut Progress,
        spell: Option<Instant>,
        feed: &Feed,
        term: i64,
    ) -> anyhow::Result<()> {
        let mut changed = Vec::new();
        if progress.compared_for != spell {
            if self.find_lost_write().await? {
                return Ok(());
            }
            changed = self.compare(term).await?;
            progress.compared_for = spell;
            progress.searched_at = Some(Instant::now());
        } else if progress.has_strays || progress.searched_at.is_none_or(|at| at.elapsed() >= self.search_interval) {
            changed = self.db.record_orphans(term).await?;
            progress.searched_at = Some(Instant::now());
        } else if progress.in_doubt == 0 {
            return Ok(());
        }
        progress.has_strays = self.db.has_strays().await?;
        changed.extend(self.db.release_vanished_orphans(term).await?);
        feed.look_again_at(changed);

        let mut recovery = self.recovery().await?;
        if self.end_doubts(&recovery, term).await? {
            recovery = self.recovery().await?;
        }
        progress.report(&recovery);
        Ok(())
    }

    async fn recovery(&self) -> anyhow::Result<Recovery> {
        Ok(self.db.recoveries().await?.pop().unwrap_or_default())
    }

    /// An object that is older than our last write to it shows a restored etcd, even one whose
    /// versions were moved forward or have caught up. If there is one, this term ends.
    async fn find_lost_write(&self) -> anyhow::Result<bool> {
        let mut after = String::new();
        while let Some(page) = self.db.writes_after(&after).await? {
            if let Some(write) = page.writes.iter().find(|write| self.watches.store.has_lost(write)) {
                self.db.replace_cluster(page.epoch).await?;
                tracing::warn!(
                    "the cluster was replaced: {} in namespace {} is older than Towline's last write to it; \
                     `towline converge --cluster {}` rebuilds it as released",
                    write.key,
                    write.key.namespace,
                    self.db.cluster().unwrap_or_default()
                );
                return Ok(true);
            }
            after = page.last_service;
        }
        Ok(false)
    }

    /// Returns the new orphans. After a restore, the cluster's tasks wait for this.
    async fn compare(&self, term: i64) -> anyhow::Result<Vec<String>> {
        let is_restored = self.db.awaits_comparison().await?;
        if is_restored {
            tracing::warn!("the database was restored, so tasks wait until it has been compared with the cluster");
            while self.db.cancel_restored_tasks(term).await? {
                self.outbox.notify_one();
            }
        }
        let orphans = self.db.record_orphans(term).await?;
        if is_restored {
            self.keep_what_tenants_have().await?;
        }
        self.db.finish_comparison(term).await?;
        if is_restored {
            tracing::info!("the database has been compared with the cluster, and tasks go on");
        }
        Ok(orphans)
    }

    async fn keep_what_tenants_have(&self) -> anyhow::Result<()> {
        let Watches { cluster, pool, .. } = self.watches;
        for secret in cluster.tenants_objects(pool, Kind::Secret, &render::pull_secret_name(pool)).await? {
            self.db.keep_pull_secret(&secret.tenant, &secret.namespace).await?;
        }
        for mark in cluster.tenants_objects(pool, Kind::ConfigMap, &render::suspension::name(pool)).await? {
            self.db.keep_suspension(&mark.tenant, &mark.namespace, &mark.task.unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Whether any service was seen as released.
    async fn end_doubts(&self, recovery: &Recovery, term: i64) -> anyhow::Result<bool> {
        let doubted = Vec::from_iter(recovery.unbuilt.iter().chain(&recovery.behind).map(String::as_str));
        let mut has_ended_any = false;
        for services in doubted.chunks(BATCH) {
            // The audit repairs nothing, so the pool's policy is of no concern to it.
            let records: Vec<ServiceRecord<Status>> = self.db.service_records(services, DriftPolicy::Off).await?;
            let outlines = self.db.outlines(services).await?;
            let outlines: HashMap<_, _> = outlines.iter().map(|outline| (&outline.service_id, outline)).collect();
            if !self.watches.health.missing().store_is_ready() {
                break;
            }
            let is_cleared = |record: &&ServiceRecord<Status>| {
                let outline = outlines.get(&record.service_id).filter(|it| Some(&it.name) == record.release.as_ref());
                outline.and_then(|it| it.release.as_ref()).is_some_and(|release| self.shows(record, release))
            };
            let cleared = Vec::from_iter(records.iter().filter(is_cleared).map(|record| &*record.service_id));
            if !cleared.is_empty() {
                self.db.end_doubt(term, &cleared).await?;
                has_ended_any = true;
            }
        }
        Ok(has_ended_any)
    }

    /// Whether the service has no task, and the store has it as released.
    fn shows(&self, record: &ServiceRecord<Status>, release: &Release) -> bool {
        let store = &self.watches.store;
        let Some(writes) = &record.writes else { return false };
        if record.candidate.is_some() {
            return false;
        }
        let view = store.view(&Owner::new(&release.identity.namespace, &record.service_id));
        writes.iter().all(|write| store.shows(write))
            && is_as_released(&Expected::of(release, record.open), writes, &view)
    }
}

/// This is stricter than having no drift: a write of Towline's own that SQL has forgotten is no edit.
fn is_as_released(expected: &Expected, writes: &[Write], view: &View) -> bool {
    let is_as_written = |write: &Write| {
        write.key.kind == Kind::PersistentVolumeClaim
            || view.get(&write.key).is_none_or(|live| likeness(live, Some(write)) == Likeness::Same)
    };
    drift::find(expected, false, writes, view).is_none() && writes.iter().all(is_as_written)
}

impl Progress {
    /// The log has each kind of trouble when it begins, and not each time that a service is done.
    fn report(&mut self, recovery: &Recovery) {
        let warnings = recovery.warnings();
        let in_doubt = recovery.unbuilt.len() + recovery.behind.len() + recovery.orphans.len() + recovery.strays.len();
        if in_doubt > self.in_doubt {
            for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
                tracing::warn!("{warning}");
            }
        } else if in_doubt == 0 && self.in_doubt > 0 {
            tracing::info!("SQL and the cluster agree again");
        }
        METRICS.services_in_doubt.set(in_doubt as i64);
        self.in_doubt = in_doubt;
        self.warnings = warnings;
    }
}

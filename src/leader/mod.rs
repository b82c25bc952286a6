//! What only one worker of a pool does at a time, and how that worker is chosen.

mod builds;
mod canaries;
mod election;
mod observer;
mod repairs;
mod sealing;
mod statuses;
mod suspensions;
mod tenancy;

use std::{sync::Arc, time::Duration};

use tokio::sync::Notify;

pub use self::election::Election;
use self::statuses::Statuses;
use crate::{
    leases::term::Term,
    mirror::Mirror,
    model::definition::DriftPolicy,
    net::loops::side_by_side,
    recovery::Audit,
    reports::certificates,
    runs::{reaper::Reaper, schedules::Schedules},
    usage::Recorder,
};

/// The mirror, and the loops that run wherever it does.
pub struct Leader {
    pub mirror: Mirror,
    /// Told when an event has been put into the outbox.
    pub outbox: Arc<Notify>,
    /// For the services that have no setting of their own.
    pub drift: DriftPolicy,
    /// Releases get the digests that their pods report.
    pub learns_builds: bool,
    pub usage_retention: Duration,
}

impl Leader {
    /// Leads for one term. Nothing outlives the future, so a deposed leader stops writing.
    pub async fn run(&self, term: Term) {
        let (Mirror { db, watches, timing, .. }, outbox) = (&self.mirror, &*self.outbox);
        let replica = self.mirror.new_replica();
        let statuses = Statuses {
            db,
            watches,
            outbox,
            drift: self.drift,
            review_interval: timing.heartbeat,
            learns_builds: self.learns_builds,
        };
        let audit = Audit { db, watches, outbox, search_interval: timing.heartbeat };
        let (cluster, store, health) = (&watches.cluster, &*watches.store, &*watches.health);
        let schedules = Schedules::new(db, cluster, store, &health.stalls, &replica.feed);
        let reaper = Reaper { db, cluster, store, health, outbox, schedules };
        let usage =
            Recorder { db, health, meter: &replica.feed.meter, retention: self.usage_retention, term: term.number };
        side_by_side([
            Box::pin(self.mirror.run(&replica, &term)),
            Box::pin(statuses.run(&replica.feed, term.number)),
            Box::pin(audit.run(&replica.freshness, &replica.feed, term.number)),
            Box::pin(reaper.run()),
            Box::pin(usage.run()),
            Box::pin(certificates::keep_counting(db)),
            Box::pin(sealing::keep_sealing(db)),
            Box::pin(suspensions::keep_marking(db, watches, &term)),
            Box::pin(tenancy::keep_reviewing(db, watches, &term)),
        ])
        .await;
    }
}

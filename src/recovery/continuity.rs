//! Notices that the database was restored, or that the cluster is not the one of this worker's id. Every worker does,
//! every few seconds.
//!
//! A round first reads the pool's record and then asks the cluster. So a version below the recorded
//! one has gone back, and was not just overtaken by another worker's look.

use std::time::Duration;

use serde_json::Value;

use crate::{
    cluster::{self, Identity},
    db::{self, Db, recovery::RecordedIdentity},
    health::Requirement,
    model::{restore::Beat, text},
    store::watch::Watches,
};

/// With the 5 s that a look may take, this stays within the 12 s for which SQL counts a witness.
const INTERVAL: Duration = Duration::from_secs(3);
/// After a round that failed.
const RETRY: Duration = Duration::from_millis(500);

pub struct Continuity<'a> {
    pub db: &'a Db,
    /// For recording a disaster, which touches every service.
    pub patient_db: &'a Db,
    pub watches: &'a Watches,
    pub worker_id: &'a str,
    pub cluster_id: &'a str,
    /// Those that describe the cluster, for its record.
    pub settings: &'a Value,
}

/// What a worker remembers from one round to the next.
#[derive(Default)]
struct Memory {
    beat: Option<Beat>,
    /// The epoch of the recorded cluster, while that is the one which this worker last found.
    epoch: Option<i64>,
    /// The epoch in which it saw the versions go back. They catch up, and then nothing would show it.
    rewound_in: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ClusterMatch {
    Same,
    Other,
    Rewound,
    /// It went back, and has since passed the recorded version.
    CaughtUp,
}

impl ClusterMatch {
    fn of(seen: &Identity, record: &RecordedIdentity, rewound_in: Option<i64>) -> Self {
        match &record.uid {
            None => Self::Same,
            Some(uid) if *uid != seen.uid => Self::Other,
            Some(_) if seen.version < record.version => Self::Rewound,
            Some(_) if rewound_in == Some(record.epoch) => Self::CaughtUp,
            Some(_) => Self::Same,
        }
    }

    fn cause(self) -> &'static str {
        match self {
            Self::Other => "its namespace kube-system has another uid",
            _ => "its resource versions went back",
        }
    }
}

impl Continuity<'_> {
    pub async fn run(&self) {
        let trust = &self.watches.store.trust;
        let mut memory = Memory::default();
        loop {
            let question = trust.last_question();
            match self.round(&mut memory).await {
                Ok(true) => {
                    trust.confirm(question);
                    _ = tokio::time::timeout(INTERVAL, trust.question_after(question)).await;
                }
                Ok(false) => tokio::time::sleep(2 * RETRY).await,
                Err(error) => {
                    // The heartbeat reports an outage. Anything else matters once a watch waits for an answer.
                    if !error.is_outage() && !self.watches.health.missing().store_is_ready() {
                        self.watches
                            .health
                            .report(Requirement::Identity, Err(format!("its record can't be read: {error}")));
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    /// Whether the cluster that answers is the one of this worker's id.
    async fn round(&self, memory: &mut Memory) -> db::Result<bool> {
        let beat = match self.db.beat(memory.beat).await {
            Err(db::Error::TooSlow(_)) => self.patient_db.beat(memory.beat).await?,
            result => result?,
        };
        memory.beat = Some(beat);
        let record = self.db.hear_from_cluster().await?;
        let seen = match self.watches.cluster.identity().await {
            Ok(seen) => seen,
            Err(error) => {
                self.stand_by(memory, &error).await?;
                return Ok(false);
            }
        };

        if record.as_ref().is_none_or(|record| record.uid.as_ref().is_some_and(|uid| *uid != seen.uid))
            && let Some(known_as) = self.db.join_cluster(&seen.uid).await?
        {
            self.stay_away(memory, &known_as, record.is_some());
            return Ok(false);
        }
        let Some(record) = record else {
            tracing::info!("cluster {} has joined the pool", self.cluster_id);
            return Ok(false);
        };
        let cluster_match = ClusterMatch::of(&seen, &record, memory.rewound_in);
        if cluster_match != ClusterMatch::Same {
            self.dispute(memory, &record, &seen, cluster_match).await?;
            return Ok(false);
        }
        let identity = Some((&*seen.uid, seen.version));
        let is_recorded = self.db.witness_cluster(self.worker_id, record.epoch, identity, self.settings).await?;
        if is_recorded {
            self.agree(memory, record.epoch);
        }
        Ok(is_recorded)
    }

    fn agree(&self, memory: &mut Memory, epoch: i64) {
        let earlier = memory.epoch.replace(epoch);
        // A new epoch without a dispute of this worker's means that another has noticed the change first.
        if earlier.is_some_and(|earlier| earlier != epoch) {
            tracing::warn!("the pool's record of its cluster has changed, so this worker lists everything anew");
            self.watches.start_over();
        }
        self.watches.health.report(Requirement::Identity, Ok::<(), &str>(()));
    }

    /// The cluster that answers has another id. That is never a replacement, which would give one cluster two.
    fn stay_away(&self, memory: &mut Memory, known_as: &str, is_own_id_known: bool) {
        if memory.epoch.take().is_some() {
            self.watches.start_over();
        }
        let own = self.cluster_id;
        let reason = if is_own_id_known {
            format!("this worker's TOWLINE_CLUSTER_ID is {own}, but its KUBECONFIG leads to cluster {known_as}")
        } else {
            format!(
                "this worker's TOWLINE_CLUSTER_ID is {own}, but the pool knows its cluster as {known_as}: \
                 correct the setting, or run `towline clusters rename {known_as} {own}`"
            )
        };
        self.watches.health.report(Requirement::Identity, Err(reason));
    }

    /// An outage of a cluster must not let a worker that is set up for another take its id there.
    async fn stand_by(&self, memory: &Memory, error: &cluster::Error) -> db::Result<()> {
        if !error.is_outage() && !self.watches.health.missing().store_is_ready() {
            self.watches.health.report(Requirement::Identity, Err(format!("namespaces can't be listed: {error}")));
        }
        if let Some(epoch) = memory.epoch {
            self.db.witness_cluster(self.worker_id, epoch, None, self.settings).await?;
        }
        Ok(())
    }

    async fn dispute(
        &self,
        memory: &mut Memory,
        record: &RecordedIdentity,
        seen: &Identity,
        cluster_match: ClusterMatch,
    ) -> db::Result<()> {
        if memory.epoch.take().is_some() {
            self.watches.start_over();
        }
        let epoch = record.epoch;
        if cluster_match == ClusterMatch::Rewound {
            memory.rewound_in = Some(epoch);
        }
        // Once the versions have caught up, workers that stand by the cluster have only missed that they went back.
        let witnesses = if cluster_match == ClusterMatch::CaughtUp {
            self.patient_db.replace_cluster(epoch).await?;
            Vec::new()
        } else {
            self.patient_db.dispute_cluster(self.worker_id, epoch, &seen.uid, seen.version).await?
        };
        let cause = cluster_match.cause();
        if witnesses.is_empty() {
            let id = self.cluster_id;
            tracing::warn!(
                "the cluster was replaced: {cause}; `towline converge --cluster {id}` rebuilds it as released"
            );
            return Ok(());
        }
        let reason = format!(
            "this worker reaches another cluster ({cause}), and waits while these still have the recorded one: {}",
            text::list(witnesses)
        );
        self.watches.health.report(Requirement::Identity, Err(reason));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster_match(recorded_uid: Option<&str>, uid: &str, version: i64, rewound_in: Option<i64>) -> ClusterMatch {
        let record = RecordedIdentity { uid: recorded_uid.map(str::to_owned), version: 100, epoch: 2 };
        ClusterMatch::of(&Identity { uid: uid.into(), version }, &record, rewound_in)
    }

    #[test]
    fn a_cluster_is_the_same_only_with_its_uid_and_versions_that_never_went_back() {
        assert_eq!(cluster_match(None, "a", 1, None), ClusterMatch::Same);
        assert_eq!(cluster_match(Some("a"), "a", 100, None), ClusterMatch::Same);
        assert_eq!(cluster_match(Some("a"), "b", 200, None), ClusterMatch::Other);
        assert_eq!(cluster_match(Some("a"), "a", 99, None), ClusterMatch::Rewound);
        assert_eq!(cluster_match(Some("a"), "a", 101, Some(2)), ClusterMatch::CaughtUp);
        assert_eq!(cluster_match(Some("a"), "a", 101, Some(1)), ClusterMatch::Same);
    }
}

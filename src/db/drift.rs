//! What the mirror's leader reads to judge a service's status and drift, and what it writes of them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Db, Result, json, parsed};
use crate::model::{
    definition::DriftPolicy,
    release::{Purpose, Release, Write},
};

/// What SQL knows of a service at one moment.
#[derive(Debug, Deserialize)]
pub struct ServiceRecord<Status> {
    pub service_id: String,
    /// `None` if nothing is recorded that says where its objects are.
    pub namespace: Option<String>,
    /// Changes whenever a task records anything of the service, which each does before its first write.
    pub stamp: Option<String>,
    pub open: bool,
    /// Its tenant is suspended, or it is closed and has not been resumed yet.
    pub is_suspended: bool,
    /// Names its latest release, even across a restore of the database.
    pub release: Option<String>,
    /// Why that release is a candidate, if it is one.
    pub candidate: Option<Purpose>,
    /// `None` while it has an unfinished task, which may have written more.
    pub writes: Option<Vec<Write>>,
    pub status: Option<Status>,
    /// How long that status, with its counts, has stood.
    pub status_seconds: f64,
    /// A task has failed or timed out while that status stood.
    pub was_given_up: bool,
    /// It is a job, and its last run has failed.
    pub last_run_failed: bool,
    /// `None` unless drift, or a repair, is on record.
    pub drift: Option<DriftRecord>,
    pub repairing: Repairing,
}

/// A row of `towline.drifts`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct DriftRecord {
    /// The policy under which it was written.
    pub policy: DriftPolicy,
    pub differences: Option<String>,
    /// What users are shown.
    pub drift: Option<String>,
    /// How often each subject has been repaired.
    pub repairs: BTreeMap<String, u32>,
    pub repair_task: Option<String>,
    pub repaired_at: Option<Timestamp>,
    pub look_at: Option<Timestamp>,
}

/// What decides whether a service's drift is repaired now.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Repairing {
    /// By the database's clock.
    pub now: Timestamp,
    /// The service's own, or else the pool's. That of a suspended tenant is always repaired.
    pub policy: DriftPolicy,
    /// The service is not in doubt, and the leader has compared SQL with the cluster.
    pub is_allowed: bool,
    /// The last repair has been taken from the inbox, and has not expired.
    pub is_last_in_ledger: bool,
}

pub struct Outline {
    pub service_id: String,
    /// As in [`ServiceRecord::release`].
    pub name: String,
    /// `None` if it can't be read.
    pub release: Option<Release>,
}

/// The services that SQL gives a reason to look at.
#[derive(Debug, Deserialize)]
pub struct Prompts {
    /// By the database's clock, in seconds since 1970.
    pub now: f64,
    /// Each service whose task has ended, and when the last one did.
    pub ended: Vec<(String, String)>,
    /// Those whose repair is due, or whose setting has changed.
    pub due: Vec<String>,
    /// How many services show drift.
    pub drifted: i64,
}

impl Db {
    pub async fn service_records<Status: serde::de::DeserializeOwned>(
        &self,
        services: &[&str],
        pool_policy: DriftPolicy,
    ) -> Result<Vec<ServiceRecord<Status>>> {
        let read = sqlx::query_scalar!(
            r#"select towline.service_records(towline.cluster_number($1), $2, $3)::text as "records!""#,
            self.cluster(),
            services as &[&str],
            pool_policy.to_string()
        );
        Ok(serde_json::from_str(&self.run(async |db| read.fetch_one(db).await).await?)?)
    }

    /// The latest release of each service, without its bulk and its secrets.
    pub async fn outlines(&self, services: &[&str]) -> Result<Vec<Outline>> {
        let read = sqlx::query!(
            r#"select service_id as "service_id!", name as "name!", outline::text
               from towline.latest_outlines($1)"#,
            services as &[&str]
        );
        let rows = self.run(async |db| read.fetch_all(db).await).await?;
        // One release that can't be read must not keep the statuses of all others from being written.
        let readable = |json: Option<String>| serde_json::from_str(&json?).ok();
        Ok(rows
            .into_iter()
            .map(|row| Outline { service_id: row.service_id, name: row.name, release: readable(row.outline) })
            .collect())
    }

    /// `since` is in seconds since 1970, and `None` for now.
    pub async fn prompts(&self, pool_policy: DriftPolicy, since: Option<f64>) -> Result<Prompts> {
        let read = sqlx::query_scalar!(
            "select towline.prompts_to_observe(towline.cluster_number($1), $2, $3)",
            self.cluster(),
            pool_policy.to_string(),
            since
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// Stores statuses and drift, publishes their changes, and queues the repairs. Returns the services that a task has
    /// changed since their records were read, of which nothing was written.
    pub async fn observe(&self, term: i64, observations: &[impl Serialize]) -> Result<Vec<String>> {
        let write = sqlx::query_scalar!(
            r#"select towline.observe(towline.cluster_number($1), $2, $3) as "outdated!""#,
            self.cluster(),
            term,
            json(&observations)
        );
        self.run(async |db| write.fetch_one(db).await).await
    }
}

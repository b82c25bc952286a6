//! Apps: the cohorts in which their members are released, and their history.

use serde::{Deserialize, Serialize};

use super::{
    Db, Result, json,
    ledger::{LeaseId, Ticket},
    parsed,
};
use crate::model::{
    app::builds::MemberBuilds,
    cohort::{Awaited, Cohort, News},
    run::Cause,
};

/// A group's outcome names no more apps than this.
const MOST_SUMMED_UP: i32 = 5;

#[derive(Deserialize)]
pub struct Told {
    pub cohort: Cohort,
    /// For the members whose wait is over.
    pub tickets: Vec<Ticket>,
}

/// The end of a member's own work.
#[derive(Serialize)]
pub struct OwnEnd<Findings, Carryover> {
    pub findings: Findings,
    pub carryover: Carryover,
}

/// A cohort whose members have all ended, with every member of its app.
#[derive(Clone, Debug, Deserialize)]
pub struct CohortEnd {
    pub cohort: Cohort,
    /// What it was to ship, in words.
    pub builds: Vec<String>,
    /// The service and cause of each job that has succeeded.
    pub jobs: Vec<(String, Cause)>,
    pub members: Vec<MemberBuilds>,
    /// Where their pods are.
    pub cluster_id: Option<String>,
}

/// What one member of a `group_rollback` chooses from.
#[derive(Clone, Debug, Deserialize)]
pub struct AppHistory {
    pub app: String,
    /// The release that the group names.
    pub wanted: Option<i32>,
    /// Newest first.
    pub releases: Vec<Recorded>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Recorded {
    pub number: i32,
    pub good: bool,
    pub restores: Option<i32>,
    /// The member's own release in it.
    pub own: Option<i32>,
    /// It was given up, or the rollback is about to supersede it, and it is no rollback itself.
    pub was_undone: bool,
    /// The members that are open have had its pods up. One that is made while they are closed is good without that.
    pub has_run: bool,
    /// Its members have those pods now.
    pub is_in_force: bool,
}

impl Db {
    pub async fn cohort(&self, id: &str) -> Result<Cohort> {
        let read = sqlx::query_scalar!("select towline.describe_cohort($1)", id);
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// `None` if the lease is lost. `keep` is how many of the app's releases to keep.
    pub async fn tell_cohort(
        &self,
        lease: &LeaseId,
        news: &News,
        end: Option<&OwnEnd<impl Serialize, impl Serialize>>,
        keep: u16,
    ) -> Result<Option<Told>> {
        let tell = sqlx::query_scalar!(
            "select towline.tell_cohort($1, $2, $3, $4, $5, $6)",
            lease.id,
            lease.worker_id,
            lease.token,
            json(news),
            end.map(json),
            i32::from(keep)
        );
        parsed(self.run(async |db| tell.fetch_one(db).await).await?)
    }

    /// Gives a member back until its wait is over, and keeps its place in line. Returns its ticket if that is at once,
    /// or `None` if the lease is lost.
    pub async fn await_members(&self, lease: &LeaseId, awaited: &Awaited) -> Result<Option<Vec<Ticket>>> {
        let wait = sqlx::query_scalar!(
            "select towline.await_members($1, $2, $3, $4, $5, $6)",
            lease.id,
            lease.worker_id,
            lease.token,
            awaited.in_words(),
            &awaited.services,
            <&str>::from(awaited.milestone)
        );
        parsed(self.run(async |db| wait.fetch_one(db).await).await?)
    }

    /// `pods` is left empty in each member.
    pub async fn cohorts_of(&self, group: &str) -> Result<Vec<CohortEnd>> {
        let read = sqlx::query_scalar!("select towline.cohorts_of($1, $2)", group, MOST_SUMMED_UP);
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    pub async fn app_history(&self, member: &str) -> Result<AppHistory> {
        let read = sqlx::query_scalar!("select towline.app_history($1)", member);
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// What keeps the app from being released, if anything does.
    pub async fn app_fault(&self, tenant: &str, app: &str) -> Result<Option<String>> {
        let read =
            sqlx::query_scalar!("select reason from towline.faults_of_apps($1) where app = $2 limit 1", tenant, app);
        Ok(self.run(async |db| read.fetch_optional(db).await).await?.flatten())
    }

    /// The group for whose release of the same app this member has to wait, if any.
    pub async fn earlier_release(&self, member: &str) -> Result<Option<String>> {
        let read = sqlx::query_scalar!("select towline.earlier_release($1)", member);
        self.run(async |db| read.fetch_one(db).await).await
    }

    pub async fn joined_in_vain(&self, service: &str) -> Result<bool> {
        let read = sqlx::query_scalar!(r#"select towline.joined_in_vain($1) as "found!""#, service);
        self.run(async |db| read.fetch_one(db).await).await
    }

    pub async fn has_app(&self, tenant: &str, app: &str) -> Result<bool> {
        let read = sqlx::query_scalar!(
            r#"select exists (select from towline.apps where tenant_id = $1::text and id = $2::text) as "found!""#,
            tenant,
            app
        );
        self.run(async |db| read.fetch_one(db).await).await
    }
}

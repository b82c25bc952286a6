//! What tasks record about a service, and read of its past: its state and releases.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use serde::Serialize;
use sqlx::types::Json;

use super::{Db, Error, Result, json, ledger::LeaseId, parsed};
use crate::model::{
    digest,
    name::Id,
    phase::Phase,
    release::{Builds, CanaryEnd, Candidate, Numbered, PodSpec, Release, Withdrawn, Write, builds_differ},
    secret::Secret,
};

/// A change to a service's recorded state.
#[derive(Debug, Serialize)]
pub struct StateChange<'a> {
    pub open: bool,
    /// `None` leaves that as it is.
    pub resumes: Option<bool>,
    pub append: Option<&'a Release>,
    /// The service goes back to having no release.
    pub unrelease: bool,
    pub cause: &'a str,
    pub restores: Option<i32>,
    /// Makes the latest release a candidate.
    pub candidate: Option<Candidate<i32>>,
    pub sound_paths: &'a [String],
    /// The release that is being left has its pods ready.
    pub current_is_ready: bool,
    pub domains: &'a [String],
    pub withdrawn: Option<&'a [Withdrawn]>,
    pub canary_end: Option<CanaryEnd>,
    /// How the appended release differs from the one before.
    pub changes: Option<&'a str>,
    /// Their pods differ by no more than a restart.
    pub has_same_pod: bool,
    pub phase: Phase,
}

/// The end of a program that doesn't end its task.
pub struct ProgramEnd<Findings, Carryover> {
    pub findings: Findings,
    /// It takes the program's place. Without one, the task is as it was before it first decided.
    pub carryover: Option<Carryover>,
    /// The time that the task has waited still counts.
    pub keeps_deadline: bool,
    /// Whether a later task can end this one, which a Job may have changed for its own time.
    pub yields: bool,
}

/// Which release to look for.
#[derive(Clone, Copy, Debug)]
pub enum Wanted {
    Number(i32),
    /// The newest good one, up to this number.
    GoodUpTo(i32),
}

/// A release without its content.
#[derive(Debug)]
pub struct Historic {
    pub number: i32,
    pub good: bool,
    pub restores: Option<i32>,
    /// Its pod's spec and builds are those of the newest release.
    pub has_current_pod: bool,
    pub has_canary: bool,
}

impl Db {
    /// Commits a task's program together with the change that it makes. Returns the number of
    /// the service's release, 0 for none; or `None` if the lease is lost.
    pub async fn decide(
        &self,
        lease: &LeaseId,
        program: &impl Serialize,
        change: &StateChange<'_>,
        keep: u16,
    ) -> Result<Option<i32>> {
        let sealed = change.append.map(|release| release.to_sealed(&self.keys)).transpose()?.flatten();
        let change = match &sealed {
            Some(sealed) => &StateChange { append: Some(sealed), ..*change },
            None => change,
        };
        let decide = sqlx::query_scalar!(
            "select towline.decide($1, $2, $3, $4, $5, $6)",
            lease.id,
            lease.worker_id,
            lease.token,
            Json(program) as _,
            Json(change) as _,
            i32::from(keep)
        );
        self.run(async |db| decide.fetch_one(db).await).await
    }

    /// Commits a clean-up task's program, and forgets the releases of what it removes. False if
    /// the lease is lost.
    pub async fn forget(&self, lease: &LeaseId, program: &impl Serialize) -> Result<bool> {
        let forget = sqlx::query_scalar!(
            r#"select towline.forget($1, $2, $3, $4) as "held!""#,
            lease.id,
            lease.worker_id,
            lease.token,
            Json(program) as _
        );
        self.run(async |db| forget.fetch_one(db).await).await
    }

    /// Stores a program, with the writes so far if they are given. False if the lease is lost.
    pub async fn checkpoint(
        &self,
        lease: &LeaseId,
        program: &impl Serialize,
        writes: Option<&[Write]>,
    ) -> Result<bool> {
        let checkpoint = sqlx::query_scalar!(
            r#"select towline.checkpoint($1, $2, $3, $4, $5) as "held!""#,
            lease.id,
            lease.worker_id,
            lease.token,
            Json(program) as _,
            writes.map(Json) as _
        );
        self.run(async |db| checkpoint.fetch_one(db).await).await
    }

    /// False if the lease is lost.
    pub async fn end_program(&self, lease: &LeaseId, end: ProgramEnd<impl Serialize, impl Serialize>) -> Result<bool> {
        let end = sqlx::query_scalar!(
            r#"select towline.end_program($1, $2, $3, $4, $5, $6, $7) as "held!""#,
            lease.id,
            lease.worker_id,
            lease.token,
            json(&end.findings),
            end.carryover.as_ref().map(json),
            end.keeps_deadline,
            end.yields
        );
        self.run(async |db| end.fetch_one(db).await).await
    }

    pub async fn release(&self, service: &str, wanted: Wanted) -> Result<Option<Numbered>> {
        let (Wanted::Number(number) | Wanted::GoodUpTo(number)) = wanted;
        let release = sqlx::query_scalar!(
            r#"select json_build_object('number', number, 'good', good, 'release', spec)::text as "release!"
               from towline.releases
               where service_id = $1 and number <= $2 and case when $3 then good else number = $2 end
               order by number desc limit 1"#,
            service,
            number,
            matches!(wanted, Wanted::GoodUpTo(_))
        );
        let json = self.run(async |db| release.fetch_optional(db).await).await?;
        let mut found: Option<Numbered> = json.as_deref().map(serde_json::from_str).transpose()?;
        if let Some(numbered) = &mut found {
            self.open_release(&mut numbered.release);
        }
        Ok(found)
    }

    /// One that can't be opened stays sealed. That fails only a task which would write its objects.
    pub(super) fn open_release(&self, release: &mut Release) {
        _ = release.open(&self.keys);
    }

    /// Newest first.
    pub async fn history(&self, service: &str) -> Result<Vec<Historic>> {
        let releases = sqlx::query!(
            r#"select number, good, restores, (spec #> '{pod,spec}')::text as spec,
                      spec #>> '{pod,secret,name}' as secret_name,
                      coalesce(spec #> '{pod,builds}', '{}') as "builds!: Json<Builds>",
                      spec ? 'canary' as "has_canary!"
               from towline.releases where service_id = $1 order by number desc"#,
            service
        );
        self.run(async |db| {
            let mut rows = releases.fetch(db);
            let mut newest = None;
            let mut history = Vec::new();
            while let Some(row) = rows.try_next().await? {
                // The Secret's name stands for the secrets, which one release may have sealed and another not.
                let mut spec: Option<PodSpec> = row.spec.as_deref().map(serde_json::from_str).transpose()?;
                spec.iter_mut().flat_map(PodSpec::secrets_mut).for_each(|secret| *secret = Secret::default());
                let pod = digest::of_json(&(spec.map(PodSpec::without_claim_sizes), row.secret_name), 32);
                let (newest_pod, newest_builds) = newest.get_or_insert_with(|| (pod.clone(), row.builds.0.clone()));
                let has_current_pod = *newest_pod == pod && !builds_differ(newest_builds, &row.builds);
                history.push(Historic {
                    number: row.number,
                    good: row.good,
                    restores: row.restores,
                    has_current_pod,
                    has_canary: row.has_canary,
                });
            }
            Ok::<_, Error>(history)
        })
        .await
    }

    /// The services that have a release, by tenant: of one, or of all.
    pub async fn released_services(&self, tenant: Option<&str>) -> Result<BTreeMap<Id, Vec<Id>>> {
        let released = sqlx::query_scalar!(
            "select coalesce(jsonb_object_agg(tenant_id, services), '{}') from (
                 select tenant_id, jsonb_agg(service_id order by service_id) as services from towline.service_states
                 where release is not null and ($1::text is null or tenant_id = $1)
                   and ($2::text is null or cluster_number = (select towline.cluster_number($2)))
                 group by tenant_id) tenants",
            tenant,
            self.cluster()
        );
        parsed(self.run(async |db| released.fetch_one(db).await).await?)
    }

    pub async fn open_service_ids(&self, tenant: &str) -> Result<Vec<Id>> {
        let open = sqlx::query_scalar!(
            "select to_jsonb(array(select service_id from towline.service_states
                                   where tenant_id = $1 and open order by 1))",
            tenant
        );
        parsed(self.run(async |db| open.fetch_one(db).await).await?)
    }
}

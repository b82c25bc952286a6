//! The record of what services have used.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Db, Result, json, parsed};
use crate::model::report::Usage;

impl Db {
    pub async fn record_lives(&self, term: i64, lives: &[impl Serialize]) -> Result<()> {
        let record = sqlx::query!(
            "select from towline.record_lives(towline.cluster_number($1), $2, $3)",
            self.cluster(),
            term,
            json(&lives)
        );
        self.run(async |db| record.execute(db).await).await.map(drop)
    }

    /// With `present`, every other life that has no end gets one.
    pub async fn record_sight(&self, term: i64, moment: Timestamp, present: Option<&[String]>) -> Result<()> {
        let moment = moment.to_string();
        let record = sqlx::query!(
            "select from towline.record_sight(towline.cluster_number($1), $2, $3::text::timestamptz, $4)",
            self.cluster(),
            term,
            moment,
            present
        );
        self.run(async |db| record.execute(db).await).await.map(drop)
    }

    /// True if there may be more.
    pub async fn roll_up_usage(&self, term: i64, retention: Duration) -> Result<bool> {
        let roll_up = sqlx::query_scalar!(
            r#"select towline.roll_up_usage(towline.cluster_number($1), $2, make_interval(secs => $3)) as "more!""#,
            self.cluster(),
            term,
            retention.as_secs_f64()
        );
        self.run(async |db| roll_up.fetch_one(db).await).await
    }

    /// In the order of tenants and services.
    pub async fn usage(&self, tenant: Option<&str>, since: Timestamp, until: Option<Timestamp>) -> Result<Vec<Usage>> {
        let read = sqlx::query_scalar!(
            "select coalesce(jsonb_agg(u order by tenant_id, service_id, cluster_id), '[]')
             from towline.usage($2::text::timestamptz, $3::text::timestamptz) u
             where ($1::text is null or tenant_id = $1) and ($4::text is null or cluster_id = $4)",
            tenant,
            since.to_string(),
            until.map(|until| until.to_string()),
            self.cluster()
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }
}

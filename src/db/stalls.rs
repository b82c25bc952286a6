//! Looks for what is stuck.

use std::time::Duration;

use sqlx::types::Json;

use super::{Db, Result, ledger::Ticket};

/// A task whose turn had come, though it was not runnable.
pub struct Overlooked {
    pub id: String,
    /// Absent if it could not be promoted.
    pub ticket: Option<Json<Ticket>>,
    /// Who has locked it, if that is why.
    pub holder: Option<String>,
}

/// A task that has been there to claim for a while, and is locked.
pub struct Unclaimed {
    pub id: String,
    /// Who has locked it.
    pub holder: String,
}

impl Db {
    /// The sessions for whose locks statements of any of the pool's workers are waiting now.
    pub async fn lock_holders(&self) -> Result<Vec<String>> {
        let holders = sqlx::query_scalar!(r#"select towline.lock_holders() as "holders!""#);
        let db = self.lock_monitor.as_ref().map_or(&*self.pool, |lock_monitor| &*lock_monitor.pool);
        db.run(async |db, _| Ok(holders.fetch_one(db).await?)).await
    }

    /// Looks at the next `lines` lines, unless any worker has done so within `pause`.
    pub async fn promote_overlooked(&self, pause: Duration, lines: i32) -> Result<Vec<Overlooked>> {
        let promote = sqlx::query_as!(
            Overlooked,
            r#"select id as "id!", ticket as "ticket: Json<Ticket>", holder
               from towline.promote_overlooked(make_interval(secs => $1), $2)"#,
            pause.as_secs_f64(),
            lines
        );
        self.run(async |db| promote.fetch_all(db).await).await
    }

    /// The ids of overlooked tasks among that many lines. It changes nothing.
    pub async fn overlooked(&self, lines: i32) -> Result<Vec<String>> {
        let overlooked = sqlx::query_scalar!(r#"select ids as "ids!" from towline.overlooked('', 0, $1)"#, lines);
        self.run(async |db| overlooked.fetch_one(db).await).await
    }

    /// A few of them. It is cheap only when a claim has just found nothing.
    pub async fn locked_and_unclaimed(&self) -> Result<Vec<Unclaimed>> {
        let unclaimed = sqlx::query_as!(
            Unclaimed,
            r#"select id as "id!", holder as "holder!"
               from towline.unclaimed(towline.cluster_number($1), 10) where holder is not null"#,
            self.cluster()
        );
        self.run(async |db| unclaimed.fetch_all(db).await).await
    }

    /// Writes to a table that is then rolled back. A new one is sure to need room on the disk.
    pub async fn try_a_write(&self) -> Result<()> {
        let write = "create table towline.doctors_trial as select repeat('x', 1000) from generate_series(1, 200)";
        self.transact("set local lock_timeout = '1s'", async |mut transaction| {
            sqlx::raw_sql(write).execute(&mut *transaction).await?;
            Ok(transaction.rollback().await?)
        })
        .await
    }

    /// The time since any worker recorded a batch from the task queue.
    pub async fn queue_intake_idle(&self) -> Result<Duration> {
        let idle = sqlx::query_scalar!(
            r#"select extract(epoch from now() - recorded_at)::float8 as "seconds!" from towline.intake"#
        );
        let seconds = self.run(async |db| idle.fetch_one(db).await).await?;
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or_default())
    }
}

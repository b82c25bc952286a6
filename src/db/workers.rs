//! Which workers are alive, and which of them lead.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Db, Result, json, parsed,
    pool_key::PoolKey,
    schema::{self, Served},
};

/// What a worker says of itself, once a second.
pub struct Presence<'a> {
    pub id: &'a str,
    pub capacity: usize,
    /// How many slots are in use.
    pub running: usize,
    pub clock: Duration,
    pub missing: Vec<String>,
    pub stalls: Vec<String>,
    pub stalled_tasks: BTreeMap<String, Vec<String>>,
}

impl Db {
    /// Also fails when another version of Towline serves the database.
    pub async fn announce_worker(&self, worker: &Presence<'_>) -> Result<PoolKey> {
        let upsert = sqlx::query_scalar!(
            r#"insert into towline.workers
                   (id, version, capacity, running, missing, stalls, clock_ms, build, public_key, stalled_tasks)
               select $1, $2, $3, $4, $5, $6, $7, $8, $9, $10 from towline.skip_flush()
               on conflict (id) do update
               set running = $4, missing = $5, stalls = $6, clock_ms = $7, stalled_tasks = $10, seen_at = now()
               returning (select to_jsonb(pool) from towline.pool)"#,
            worker.id,
            env!("CARGO_PKG_VERSION"),
            worker.capacity as i32,
            worker.running as i32,
            &worker.missing,
            &worker.stalls,
            worker.clock.as_millis() as i64,
            schema::own_version(),
            self.keys.public_key(),
            json(&worker.stalled_tasks)
        );
        let pool = self.run(async |db| upsert.fetch_one(db).await).await?;
        parsed::<Served>(pool.clone())?.check_version()?;
        parsed(pool)
    }

    /// Leaves the pool, and frees the worker's roles at once.
    pub async fn retire_worker(&self, id: &str) -> Result<()> {
        let retire = sqlx::query!(
            "with gone as (delete from towline.workers where id = $1),
                  silent as (delete from towline.cluster_witnesses where worker_id = $1)
             update towline.leaders set lease_until = now() where worker_id = $1",
            id
        );
        self.run(async |db| retire.execute(db).await).await.map(drop)
    }

    /// Takes a free role, or keeps the one held in `term`, and returns the term. A worker that
    /// isn't `able` leads only while no other is ready.
    pub async fn lead(
        &self,
        role: &str,
        worker: &str,
        term: Option<i64>,
        able: bool,
        lease: Duration,
    ) -> Result<Option<i64>> {
        let lead = sqlx::query_scalar!(
            "insert into towline.leaders as l
             select $1, $2, 1, now() + make_interval(secs => $5), towline.require_version($6)
             where ($4 or not exists (select from towline.workers
                                      where id <> $2 and build = $6 and missing = '{}'
                                        and seen_at > now() - interval '5 s'))
               and not exists (select from towline.leaders where role = $1 and worker_id <> $2 and lease_until > now())
             on conflict (role) do update
             set worker_id = $2, lease_until = excluded.lease_until, version = excluded.version,
                 term = l.term + (l.term is distinct from $3)::integer
             where l.worker_id = $2 or l.lease_until <= now()
             returning term",
            role,
            worker,
            term,
            able,
            lease.as_secs_f64(),
            schema::own_version()
        );
        self.run(async |db| lead.fetch_optional(db).await).await
    }
}

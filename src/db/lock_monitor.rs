//! Finds out who holds the lock that a statement waits for.
//!
//! PostgreSQL's error doesn't say, and afterwards it is too late to ask. So another connection
//! looks while the statement is still waiting.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Error, Result, deadlines::TASK_LOCK_PATIENCE, pool::Pool};

/// After a statement has given up on a lock, the following ones are looked at often for this long.
const ALERT_TIME: Duration = Duration::from_secs(30);

pub struct LockMonitor {
    pub pool: Arc<Pool>,
    /// Between looks at one statement.
    interval: Duration,
    last_locked: Mutex<Option<Instant>>,
}

impl LockMonitor {
    pub fn new(pool: Arc<Pool>, interval: Duration) -> Self {
        Self { pool, interval, last_locked: Mutex::default() }
    }

    /// Runs the work of the session with that pid, and adds the holder to an [`Error::Locked`].
    pub async fn watch<T>(self: &Arc<Self>, pid: i32, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        let pause = if self.is_alert() { TASK_LOCK_PATIENCE / 3 } else { self.interval };
        let mut looks = Vec::new();
        let result = loop {
            if let Ok(result) = tokio::time::timeout(pause, &mut work).await {
                break result;
            }
            // A look that had to wait for the connection would come too late.
            if self.pool.has_free_connection() {
                looks.push(tokio::spawn(self.clone().holder_blocking(pid)));
            }
        };
        if !matches!(result, Err(Error::Locked(_))) {
            return result;
        }
        *self.last_locked.lock() = Some(Instant::now());
        let holders = futures::future::join_all(looks).await;
        Err(Error::Locked(holders.into_iter().rev().find_map(|holder| holder.ok()?)))
    }

    fn is_alert(&self) -> bool {
        let last_locked = *self.last_locked.lock();
        last_locked.is_some_and(|time| time.elapsed() < ALERT_TIME)
    }

    async fn holder_blocking(self: Arc<Self>, pid: i32) -> Option<String> {
        let holder = sqlx::query_scalar!(
            r#"select towline.describe_session(holder) as "holder!" from towline.blocking_session($1) holder
               where holder is not null"#,
            pid
        );
        self.pool.run(async |db, _| Ok(holder.fetch_optional(db).await?)).await.ok()?
    }
}

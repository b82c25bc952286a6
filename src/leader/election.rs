//! Picks one worker of the pool for a job, through a lease in SQL.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use crate::{db::Db, health::Health, leases::term::Term, telemetry::metrics::METRICS};

/// With [`INTERVAL`], this puts a takeover at 12 s at the latest.
const LEASE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);
/// A leader stops this long before its lease ends in SQL.
const MARGIN: Duration = Duration::from_secs(2);

pub struct Election<'a> {
    pub db: &'a Db,
    pub health: &'a Health,
    pub worker_id: &'a str,
}

impl Election<'_> {
    /// Runs `job` whenever this worker has the role, and drops it when the term ends.
    pub async fn serve<F: Future<Output = ()>>(&self, role: &str, job: impl Fn(Term) -> F) {
        loop {
            METRICS.leading(role, false);
            if let Ok(Some((number, until))) = self.ask(role, None).await {
                tracing::info!("this worker now leads the {role}");
                METRICS.leading(role, true);
                let (extension, valid_until) = watch::channel(until);
                let term = Term::new(number, valid_until);
                tokio::select! {
                    biased;
                    () = term.lapse() => {}
                    () = self.keep(role, number, extension) => {}
                    () = job(term.clone()) => {}
                }
                tracing::info!("this worker no longer leads the {role}");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn keep(&self, role: &str, term: i64, extension: watch::Sender<Instant>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            match self.ask(role, Some(term)).await {
                Ok(Some((number, until))) if number == term => _ = extension.send(until),
                Ok(_) => return,
                Err(_) => {}
            }
        }
    }

    /// Takes or renews the lease. Returns the term's number, and until when this worker may act on it.
    async fn ask(&self, role: &str, term: Option<i64>) -> crate::db::Result<Option<(i64, Instant)>> {
        let until = Instant::now() + LEASE - MARGIN;
        let is_able = self.health.missing().store_is_ready();
        let number = self.db.lead(role, self.worker_id, term, is_able, LEASE).await?;
        Ok(number.map(|number| (number, until)))
    }
}

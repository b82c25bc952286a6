//! The certificates that are being served, and expire soon or have expired.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use crate::{
    db::{self, Db},
    model::{certificate::Leaf, report::Time, text},
    telemetry::metrics::METRICS,
};

const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
/// Between two looks of a worker, each of which reads every certificate in use.
const INTERVAL: Duration = Duration::from_secs(20);

/// A sentence for each, the most urgent first.
pub async fn warnings(db: &Db) -> db::Result<Vec<String>> {
    let now = Timestamp::now();
    let mut warnings = Vec::new();
    for served in db.served_certificates().await? {
        let Some(Leaf { expires, .. }) = Leaf::read(&served.chain) else { continue };
        if expires.duration_since(now) <= NOTICE {
            let verb = if expires < now { "expired" } else { "expires" };
            let services = text::list(&served.services);
            warnings.push((expires, format!("certificate {} of {services} {verb} at {}", served.id, Time(expires))));
        }
    }
    warnings.sort();
    Ok(warnings.into_iter().map(|(_, sentence)| sentence).collect())
}

/// Keeps the metric, for as long as this worker leads.
pub async fn keep_counting(db: &Db) {
    scopeguard::defer! { METRICS.expiring_certificates.set(0); }
    loop {
        if let Ok(warnings) = warnings(db).await {
            METRICS.expiring_certificates.set(warnings.len() as i64);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// For pages that are fetched again and again.
#[derive(Default)]
pub struct CachedWarnings(Mutex<Option<(Instant, Vec<String>)>>);

impl CachedWarnings {
    pub async fn get(&self, db: &Db) -> db::Result<Vec<String>> {
        let mut cached = self.0.lock().await;
        if let Some((read_at, warnings)) = &*cached
            && read_at.elapsed() < INTERVAL
        {
            return Ok(warnings.clone());
        }
        let read_at = Instant::now();
        let fresh = warnings(db).await?;
        *cached = Some((read_at, fresh.clone()));
        Ok(fresh)
    }
}

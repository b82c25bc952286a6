//! The certificates that are being served, and expire soon or have expired.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::{
    db::{self, Db},
    model::{certificate::Leaf, report::Time, text},
    telemetry::metrics::METRICS,
};

const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
/// Between two looks of a worker, each of which reads every certificate in use.
pub const INTERVAL: Duration = Duration::from_secs(20);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    expires: Timestamp,
    pub sentence: String,
    pub services: Vec<String>,
}

/// The most urgent comes first.
pub async fn warnings(db: &Db) -> db::Result<Vec<Warning>> {
    let now = Timestamp::now();
    let mut warnings = Vec::new();
    for served in db.served_certificates().await? {
        let Some(Leaf { expires, .. }) = Leaf::read(&served.chain) else { continue };
        if expires.duration_since(now) <= NOTICE {
            let verb = if expires < now { "expired" } else { "expires" };
            let services = text::list(&served.services);
            let sentence = format!("certificate {} of {services} {verb} at {}", served.id, Time(expires));
            warnings.push(Warning { expires, sentence, services: served.services });
        }
    }
    warnings.sort();
    Ok(warnings)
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

//! Seals whatever is plain text in a pool that has a key, whoever has written it.

use std::time::Duration;

use crate::db::{self, Db};

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn keep_sealing(db: &Db) {
    loop {
        match seal_some(db).await {
            Ok(true) => continue,
            Err(error) if !error.is_outage() => tracing::warn!("could not seal the plain secrets: {error}"),
            Ok(false) | Err(_) => {}
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// True if there may be more.
async fn seal_some(db: &Db) -> db::Result<bool> {
    if !db.keys().seals() {
        return Ok(false);
    }
    // Until this key is the pool's, some worker can't open what it seals.
    let recorded = db.pool_key().await?.public_key;
    Ok(recorded == db.keys().public_key() && db.seal_plain().await?)
}

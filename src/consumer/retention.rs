//! Deletes finished tasks once they are older than the retention.

use std::time::Duration;

use crate::db::Db;

pub(super) async fn keep_expiring(db: &Db, retention: Duration) {
    let interval = (retention / 4).clamp(Duration::from_secs(1), Duration::from_secs(60));
    loop {
        tokio::time::sleep(interval).await;
        while db.expire(retention).await.unwrap_or(false) {}
    }
}

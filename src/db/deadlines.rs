//! How long the database may take.

use std::time::Duration;

use super::{Error, Result};

pub(super) const CONNECT_DEADLINE: Duration = Duration::from_secs(4);

/// A statement that waits for a lock keeps a connection from other tenants' tasks. Towline's own
/// locks last a few milliseconds, so a longer wait is for someone else's.
pub(super) const TASK_LOCK_PATIENCE: Duration = Duration::from_millis(100);

pub(super) async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::Unavailable(format!("no answer in {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, work).await.map_err(silent)?
}

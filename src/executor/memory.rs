//! How an attempt gets the [memory](crate::leases::memory) for its service, before it holds that.

use std::{convert::Infallible, future::pending, time::Duration};

use super::{Attempt, Context, Result};
use crate::{
    db::snapshot::{Fitted, Reading, Snapshot},
    leases::memory::SMALL,
};

const UNREMARKED_WAIT: Duration = Duration::from_secs(2);

impl Attempt<'_> {
    /// Reads the task's service. It is empty for a task that has none.
    pub(super) async fn snapshot(&self, reading: Reading) -> Result<Snapshot> {
        let Some(service) = &self.task.service_id else { return Ok(Snapshot::default()) };
        let Context { db, snapshots, .. } = self.context;
        loop {
            let read = if self.memory.is_large() {
                db.snapshot_within(service, reading, self.memory.bytes()).await?
            } else {
                let read_all = async |services: Vec<String>| db.snapshots(&services, reading, SMALL).await;
                snapshots.ask((self.task.tenant_id.clone(), reading), service.to_string(), read_all).await??
            };
            match read {
                Fitted::Whole(snapshot) => return Ok(*snapshot),
                Fitted::TooLarge { bytes } => self.make_room(bytes).await?,
            }
        }
    }

    /// Waits until the task may hold that many bytes of JSON. Meanwhile its deadline stands still, and another tenant
    /// may be given its slot.
    pub(super) async fn make_room(&self, bytes: usize) -> Result {
        if bytes <= self.memory.bytes() {
            return Ok(());
        }
        self.lease.stop_waiting();
        let had_slot = self.slot.is_held();
        self.slot.start_waiting();
        let tenant = self.task.tenant_id.as_deref().unwrap_or_default();
        tokio::select! {
            () = self.memory.grow(&self.context.memory, tenant, bytes) => {}
            revoked = self.lease.until_revoked() => return Err(revoked.into()),
            never = Box::pin(self.explain_a_long_wait()) => match never {},
            never = self.park_once_its_slot_is_taken(), if had_slot => match never {},
        }
        if had_slot {
            self.lease.wake();
            self.slot.take_back();
        }
        // This is where the attempt moves to its own thread.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn explain_a_long_wait(&self) -> Infallible {
        tokio::time::sleep(UNREMARKED_WAIT).await;
        self.report("waiting for its turn at the worker's memory, because the service is large").await;
        pending().await
    }

    async fn park_once_its_slot_is_taken(&self) -> Infallible {
        self.slot.freed().cancelled().await;
        self.lease.park();
        pending().await
    }
}

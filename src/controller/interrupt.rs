//! What ends a task's waiting early: a cancellation, or a task behind it that makes it pointless.

use std::time::Instant;

use super::{Attempt, Halt, Step};
use crate::{
    db::{
        ledger::{Orders, QueuedUpgrade},
        snapshot::Reading,
    },
    model::outcome::Outcome,
    render::compose::Draft,
};

impl Attempt<'_> {
    /// Ends the task if its orders say so.
    pub(super) async fn obey(&self, orders: Orders) -> Step {
        if orders.cancel {
            return Err(Outcome::cancelled("cancelled; what it had changed stays").into());
        }
        let successor = match (orders.interrupter, orders.upgrade) {
            (Some(task), _) => task,
            (_, Some(upgrade)) if self.would_differ(&upgrade).await => format!("rolling_upgrade {}", upgrade.id),
            _ => return Ok(()),
        };
        Err(Outcome::superseded(format!("stopped waiting, because {successor} stands behind it")).into())
    }

    /// Returns when the task must stop waiting, for its orders or for its lease.
    pub async fn interruption(&self) -> Halt {
        let mut changes = self.lease.subscribe();
        loop {
            let standing = self.lease.standing();
            if let Err(halt) = standing.check().and(self.obey(standing.orders).await) {
                return halt;
            }
            _ = changes.changed().await;
        }
    }

    /// For a task that is about to wait outside a slot, where no orders reach it.
    pub async fn obey_fresh_orders(&self) -> Step {
        let (hold, asked_at) = (&self.task.hold, Instant::now());
        let orders = self
            .context
            .db
            .renew(&hold.worker_id, &[(hold.clone(), self.lease.waited())])
            .await?
            .pop()
            .map(|(_, orders)| orders);
        self.lease.renewed(asked_at, orders.clone());
        self.obey(orders.ok_or(Halt::LeaseLost)?).await
    }

    /// An upgrade that can't be composed fixes nothing, so it doesn't count.
    async fn would_differ(&self, upgrade: &QueuedUpgrade) -> bool {
        let Some(intent) = &self.intent else { return false };
        let Ok(service) = self.context.db.snapshot(&self.service.id, Reading::Everything).await else { return false };
        let Ok(definition) = service.definition() else { return false };
        let mut draft = Draft::new(&definition, Some(intent), &self.context.style, &service.salt);
        let dns = intent.pod_spec().and_then(|spec| spec.dns.clone());
        draft.take_all(&upgrade.configs.clone().unwrap_or_default(), dns).is_ok() && draft.release != *intent
    }
}

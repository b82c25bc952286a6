//! The memory that a worker's tasks share.
//!
//! What a task holds grows with its service: the definition, its releases, and the objects made of those. So all is
//! counted in bytes of the service's JSON. Any task may hold [`SMALL`] without asking. A *large* one needs a share of
//! the budget, which it keeps while it works and gives back when it waits.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::net::weak_map::WeakMap;

/// A service with a few dozen variables and files. Opening that many sealed values takes about 10 ms.
pub const SMALL: usize = 32 * 1024;
/// A task needs some twenty times its JSON: parsed, composed, rendered, and as requests and their answers.
const UNIT: usize = 256 * 1024;
/// Each large task also has a thread, so this limits those too.
const UNITS: u32 = 16;
/// So no tenant alone makes another wait.
const UNITS_OF_A_TENANT: u32 = UNITS / 2;

pub struct Budget {
    of_all: Arc<Semaphore>,
    by_tenant: WeakMap<OfTenant>,
}

struct OfTenant {
    units: Arc<Semaphore>,
    /// Only one task that has yet to begin queues for units, so those that have begun get on first.
    newcomers: tokio::sync::Mutex<()>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { of_all: Arc::new(Semaphore::new(UNITS as usize)), by_tenant: WeakMap::default() }
    }
}

impl Budget {
    /// A tenant's tasks first queue among themselves, so only a few of them are ever ahead of another tenant's.
    async fn take(&self, tenant: &str, bytes: usize, is_newcomer: bool) -> Grant {
        let wanted = bytes.div_ceil(UNIT);
        // A service that needs more than a tenant's half takes that half, and so is the only one of its tenant.
        let count = u32::try_from(wanted).unwrap_or(u32::MAX).min(UNITS_OF_A_TENANT);
        let tenant = self.by_tenant.get_or_make(tenant, || OfTenant {
            units: Arc::new(Semaphore::new(UNITS_OF_A_TENANT as usize)),
            newcomers: Default::default(),
        });
        let _turn = if is_newcomer { Some(tenant.newcomers.lock().await) } else { None };
        let of_tenant = tenant.units.clone().acquire_many_owned(count).await;
        let of_all = self.of_all.clone().acquire_many_owned(count).await;
        let units = [of_tenant, of_all].map(|units| units.expect("nobody closes the budget"));
        Grant { bytes: wanted * UNIT, _units: units, _tenant: tenant.clone() }
    }
}

struct Grant {
    bytes: usize,
    _units: [OwnedSemaphorePermit; 2],
    _tenant: Arc<OfTenant>,
}

/// One task's part of the budget. Dropping it gives that back.
#[derive(Default)]
pub struct Share {
    grant: Mutex<Option<Grant>>,
    has_asked: AtomicBool,
}

impl Share {
    /// How much the task may hold now.
    pub fn bytes(&self) -> usize {
        self.grant.lock().as_ref().map_or(SMALL, |grant| grant.bytes)
    }

    pub fn is_large(&self) -> bool {
        self.grant.lock().is_some()
    }

    /// It first gives back what it has, or two tasks that grow could wait for each other.
    pub async fn grow(&self, budget: &Budget, tenant: &str, bytes: usize) {
        self.give_back();
        let is_newcomer = !self.has_asked.swap(true, Relaxed);
        let grant = budget.take(tenant, bytes, is_newcomer).await;
        *self.grant.lock() = Some(grant);
    }

    pub fn give_back(&self) {
        *self.grant.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn granted(budget: &Budget, tenant: &str, bytes: usize) -> Option<Share> {
        let share = Share::default();
        share.grow(budget, tenant, bytes).now_or_never()?;
        Some(share)
    }

    #[test]
    fn a_tenant_gets_half_and_all_together_no_more_than_the_whole() {
        let budget = Budget::default();
        let first = Vec::from_iter(std::iter::from_fn(|| granted(&budget, "a", UNIT + 1)));
        assert_eq!(Vec::from_iter(first.iter().map(Share::bytes)), [2 * UNIT; 4]);
        let huge = granted(&budget, "b", 100 * UNIT).unwrap();
        assert_eq!(huge.bytes(), 100 * UNIT);
        assert!(granted(&budget, "c", SMALL + 1).is_none());

        first[0].give_back();
        assert_eq!((first[0].bytes(), first[0].is_large()), (SMALL, false));
        assert!(granted(&budget, "b", SMALL + 1).is_none() && granted(&budget, "c", SMALL + 1).is_some());
    }

    #[test]
    fn a_task_that_has_begun_waits_for_one_newcomer_at_most() {
        let budget = Budget::default();
        let whole = UNITS_OF_A_TENANT as usize * UNIT;
        let [begun, first, second] = [granted(&budget, "a", whole).unwrap(), Share::default(), Share::default()];
        let mut asks = [&first, &second, &begun].map(|share| Box::pin(share.grow(&budget, "a", whole)));
        assert_eq!(asks.each_mut().map(|ask| ask.now_or_never()), [None; 3]);
        assert!((&mut asks[0]).now_or_never().is_some());
        first.give_back();
        assert_eq!([1, 2].map(|at| (&mut asks[at]).now_or_never()), [None, Some(())]);
    }

    #[test]
    fn a_share_that_grows_does_not_wait_for_itself() {
        let budget = Budget::default();
        let share = granted(&budget, "a", 5 * UNIT).unwrap();
        assert!(share.grow(&budget, "a", 6 * UNIT).now_or_never().is_some());
    }
}

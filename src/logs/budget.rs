//! Bounds how many logs a worker has open, in all and for one tenant. Each holds a connection and a line.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

const MOST: usize = 128;
const MOST_OF_A_TENANT: usize = 32;

/// By tenant, how many shares are out.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<HashMap<String, usize>>>);

/// It is given back when it is dropped.
pub struct Share {
    budget: Budget,
    tenant: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Spent {
    #[error("this worker has {MOST} logs open, which is the limit")]
    All,
    #[error("this worker has {MOST_OF_A_TENANT} of the tenant's logs open, which is the limit")]
    OfTenant,
}

impl Budget {
    pub fn take(&self, tenant: &str) -> Result<Share, Spent> {
        let mut taken = self.0.lock();
        if taken.get(tenant) >= Some(&MOST_OF_A_TENANT) {
            return Err(Spent::OfTenant);
        }
        if taken.values().sum::<usize>() >= MOST {
            return Err(Spent::All);
        }
        *taken.entry(tenant.to_owned()).or_default() += 1;
        Ok(Share { budget: self.clone(), tenant: tenant.to_owned() })
    }
}

impl Share {
    pub fn another(&self) -> Result<Self, Spent> {
        self.budget.take(&self.tenant)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut taken = self.budget.0.lock();
        taken.entry(self.tenant.clone()).and_modify(|count| *count -= 1);
        taken.retain(|_, count| *count > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_tenant_can_take_all_and_a_dropped_share_is_free_again() {
        let budget = Budget::default();
        let all_of = |tenant: &str| Vec::from_iter(std::iter::from_fn(|| budget.take(tenant).ok()));
        let mut shares = Vec::from_iter(["a", "b", "c", "d"].map(all_of));
        assert_eq!(shares[0].len(), MOST_OF_A_TENANT);
        assert_eq!(["a", "e"].map(|tenant| budget.take(tenant).err()), [Some(Spent::OfTenant), Some(Spent::All)]);
        shares[0].pop();
        assert_eq!(all_of("e").len(), 1);
    }
}

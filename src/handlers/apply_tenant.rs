//! `apply_tenant`: makes the tenant's namespace, with the labels, quota and isolation that its row has.

use super::{Input, Result};
use crate::{controller::policy, model::task::TenantTarget};

pub fn decide(input: &Input, body: &TenantTarget) -> Result {
    input.require_own_namespace(&body.tenant_id, input.require_tenant(&body.tenant_id)?)?;
    Ok(policy::apply())
}

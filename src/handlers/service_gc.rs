//! `service_gc`: removes every object of a service, whether or not its rows still exist.

use super::{Input, Need, Result};
use crate::{controller::clean_up, model::task::Target};

pub fn decide(input: &Input, body: &Target) -> Result {
    // With no row to say whose service it is, the objects' labels do.
    if let (Some(named), None) = (&body.tenant_id, input.service.tenant()) {
        let labelled = Need::LabelledTenants.met_by(&input.facts.labelled_tenants)?;
        if labelled.iter().any(|tenant| *tenant != **named) {
            return Err(input.wrong_tenant(named).into());
        }
    }
    Ok(clean_up::of_service(input.service.state().release()))
}

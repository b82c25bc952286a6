//! `service_gc`: removes every object of a service, whether or not its rows still exist.

use super::{Input, Need, Result};
use crate::{
    controller::clean_up,
    model::{
        outcome::{Code, Outcome},
        task::Target,
        text,
    },
};

pub fn decide(input: &Input, body: &Target) -> Result {
    // With no row to say whose service it is, the objects' labels do.
    if let (Some(named), None) = (&body.tenant_id, input.service.tenant()) {
        let labelled = Need::LabelledTenants.met_by(&input.facts.labelled_tenants)?;
        if labelled.iter().any(|tenant| *tenant != **named) {
            return Err(input.wrong_tenant(named).into());
        }
    }
    let dependants = Need::Dependants.met_by(&input.facts.dependants)?;
    if !dependants.is_empty() {
        let message = format!(
            "nothing was removed, because these depend on the service: {}; first take it out of their `depends_on`",
            text::list(dependants)
        );
        return Err(Outcome::failed(Code::InUse, message).into());
    }
    let users = Need::VolumeUsers.met_by(&input.facts.volume_users)?;
    if !users.is_empty() {
        let message = format!(
            "nothing was removed, because these have a volume `from` the service: {}; \
             first take it out of their `volumes`, and upgrade or stop them",
            text::list(users)
        );
        return Err(Outcome::failed(Code::InUse, message).into());
    }
    Ok(clean_up::of_service(input.service.state().release()))
}

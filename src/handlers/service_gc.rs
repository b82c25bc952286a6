//! `service_gc`: removes every object of a service, whether or not its rows still exist.

use super::wrong_tenant;
use crate::{
    controller::{Attempt, Step},
    model::{outcome::Outcome, task::Target},
};

pub async fn run(attempt: &mut Attempt<'_>, body: &Target) -> Step<Outcome> {
    // With no row to say whose service it is, the objects' labels do.
    if let Some(named) = body.tenant_id.as_ref().filter(|_| attempt.service.tenant().is_none()) {
        let sightings = attempt.sightings(&attempt.service_selector()).await?;
        if sightings.iter().any(|sighting| sighting.tenant != **named) {
            return Ok(wrong_tenant(attempt, named));
        }
    }
    attempt.clean_up(None).await
}

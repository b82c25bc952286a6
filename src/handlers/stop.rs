//! `stop`: takes nothing from SQL, so it works when the definition is broken or gone.

use super::{Input, Result, ignored_configs};
use crate::model::{outcome::Outcome, task::Lifecycle};

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    input.require_service()?;
    input.close(Outcome::succeeded("stopped"), Vec::from_iter(ignored_configs(body)))
}

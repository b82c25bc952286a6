//! `rolling_upgrade`: releases the whole definition, and starts the service if it is closed.

use super::{
    Input, Result, canary,
    shared::whole_definition::{self, Pods},
};
use crate::{model::task::Lifecycle, rollout::Sequel};

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    match input.sequel {
        Some(Sequel::CanarySteps(steps)) => canary::go_on(input, steps),
        Some(Sequel::RestOfUpgrade) => canary::finish_upgrade(input, body),
        Some(Sequel::OwnChange) | None => whole_definition::release(input, body, Pods::ReplaceIfChanged),
    }
}

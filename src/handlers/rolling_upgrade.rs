//! `rolling_upgrade`: releases the whole definition, and starts the service if it is closed.

use super::{
    Input, Result,
    whole::{self, Pods},
};
use crate::model::task::Lifecycle;

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    whole::release(input, body, Pods::ReplaceIfChanged)
}

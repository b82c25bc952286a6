//! `restart`: an upgrade that replaces the pods even when nothing has changed.

use super::{
    Input, Result,
    whole::{self, Pods},
};
use crate::model::task::Lifecycle;

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    input.require_open()?;
    whole::release(input, body, Pods::Replace)
}

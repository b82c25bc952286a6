//! `converge`: puts a service back as it is recorded. A create can't be fenced, so a worker that
//! may have made one after its lease ended queues this.

use super::{Input, Result, input::propose};
use crate::{
    controller::{change::Proposal, clean_up},
    model::outcome::Outcome,
    rollout::Reach,
};

const DONE: &str = "put back as it is recorded";

pub fn decide(input: &Input) -> Result {
    let state = input.service.state();
    if !input.service.has_state() {
        return Err(Outcome::skipped("nothing is recorded about the service").into());
    }
    // A clean-up that didn't succeed may have been cancelled to save the data, so that is only closed.
    if state.collected && state.namespace.is_none() {
        return Ok(clean_up::of_service(None));
    }
    match input.base() {
        Some(base) if state.open => {
            input.change(Proposal { await_ready: false, ..propose(base.clone(), Reach::Everything, DONE, Vec::new()) })
        }
        _ => input.close(Outcome::succeeded(DONE), None),
    }
}

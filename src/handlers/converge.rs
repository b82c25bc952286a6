//! `converge`: puts a service back as it is recorded. A create can't be fenced, so a worker that
//! may have made one after its lease ended queues this.

use crate::{
    controller::{Attempt, Step, change::Proposal},
    model::{labels::Part, outcome::Outcome},
};

pub async fn run(attempt: &mut Attempt<'_>) -> Step<Outcome> {
    let (state, success) = (attempt.service.state(), Outcome::succeeded("put back as it is recorded"));
    match state.release().cloned() {
        _ if !attempt.service.has_state() => Ok(Outcome::skipped("nothing is recorded about the service")),
        // A clean-up that didn't succeed may have been cancelled to save the data, so this spares claims.
        _ if state.collected && state.namespace.is_none() => attempt.clean_up(None).await,
        Some(release) if state.open => {
            attempt
                .change(Proposal {
                    release,
                    open: true,
                    parts: Part::ALL,
                    await_ready: false,
                    restores: None,
                    success,
                    notes: Vec::new(),
                })
                .await
        }
        _ => attempt.close(success, Vec::new()).await,
    }
}

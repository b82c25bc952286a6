//! `restart`: an upgrade that replaces the pods even when nothing has changed. With `current` it only replaces them.

use super::{
    Input, Result, ignored_configs,
    shared::{composition::Pods, whole_definition},
};
use crate::{
    controller::change::Proposal,
    model::{outcome::Outcome, task::Lifecycle},
    rollout::Reach,
};

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    input.require_open()?;
    if !body.current {
        return whole_definition::release(input, body, Pods::Replace);
    }
    let mut release = input.require_pods()?.clone();
    if release.is_job() {
        return Err(Outcome::skipped("a job has no pods to replace").into());
    }
    input.bring_up_to_date(&mut release)?;
    input.settings.restart(&mut release, input.task_id, &input.service.salt).map_err(Outcome::from)?;
    input.change(Proposal::new(
        release,
        Reach::Pods,
        "restarted as it was released",
        Vec::from_iter(ignored_configs(body)),
    ))
}

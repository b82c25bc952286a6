//! `start`: a closed service starts. An open one is left alone if it is ready, and else upgraded.
//! A job without a schedule runs at each start. With `current` it takes nothing from the definition.

use super::{
    Input, Result, ignored_configs,
    shared::{as_released, composition::Pods, whole_definition},
};
use crate::{
    controller::{Takeover, change::Proposal},
    model::{labels::Part, outcome::Outcome, release::Numbered, task::Lifecycle, text},
    rollout::{Goal, Reach, missing_objects},
};

const RUNNING: &str = "the service is already running";

pub fn decide(input: &Input, body: &Lifecycle) -> Result {
    let situation = input.situation();
    let latest = situation.state.current.as_ref();
    let ready = latest.filter(|latest| situation.latest_is_ready() && !latest.release.runs_at_start());
    let go_on_with = |latest: &Numbered, reach| {
        let notes = Vec::from_iter(ignored_configs(body));
        input.change(Proposal::new(latest.release.clone(), reach, RUNNING, notes))
    };
    match (ready, situation.takeover()) {
        (Some(latest), None) if situation.latest_is_good() || input.view.pods().next().is_none() => {
            let skipped =
                Outcome::skipped(RUNNING).noting(missing_objects(latest, input)).noting(ignored_configs(body));
            Err(Outcome { release: Some(latest.number), ..skipped }.into())
        }
        (Some(latest), Some(Takeover::Finished | Takeover::Settling)) => go_on_with(latest, Reach::Nothing),
        // Its pods are ready, and no task has seen them settle.
        (Some(latest), None) => go_on_with(latest, Reach::Count),
        _ if body.current => as_released::release(input, body, Pods::Start, "as it was released", None),
        _ => match input.end_if_redefined()? {
            Some(end) => Ok(end),
            None => whole_definition::release(input, body, Pods::Start),
        },
    }
}

/// Ready pods don't show that anyone can reach them.
fn missing_objects(latest: &Numbered, input: &Input) -> Option<String> {
    let state = input.service.state();
    if state.writes.iter().all(|write| input.view.get(&write.key).is_some()) {
        return None;
    }
    let goal = Goal::recorded(latest.clone(), true, input.settings);
    let missing = missing_objects::objects(&goal, Part::ALL, state, input.view, input.settings);
    (!missing.is_empty()).then(|| format!("these are gone, and `converge` makes them anew: {}", text::list(missing)))
}

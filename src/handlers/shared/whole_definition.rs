//! What start, restart, upgrade and canary share: they take the whole definition.

use super::{
    as_released,
    composition::{self, Pods},
    drafts::Composed,
    facts::Result,
    input::Input,
    shipping::{self, Shipment},
};
use crate::{
    compose::changes,
    controller::change::{Proposal, Source},
    model::{release::Release, task::Lifecycle},
    rollout::{Reach, plan},
};

pub fn release(input: &Input, body: &Lifecycle, pods: Pods) -> Result {
    if matches!(pods, Pods::Start | Pods::Replace)
        && let Some(decision) = as_released::if_a_rollback_holds(input, body, pods)?
    {
        return Ok(decision);
    }
    let definition = input.definition()?;
    let Composed { release, notes, release_command } = composition::compose(input, body, pods)?;
    let proposal = Proposal::new(release.clone(), Reach::Everything, summary(input, release, pods), notes.clone());
    let shipment = Shipment {
        proposal: Proposal { source: Source::Definition, ..proposal },
        release_command: release_command.clone(),
        service: Some(&definition.service),
        pods,
    };
    shipping::ship(input, shipment)
}

/// What the task will have done, if it succeeds.
fn summary(input: &Input, release: &Release, pods: Pods) -> String {
    let state = input.service.state();
    let Some(latest) = input.situation().open_release() else {
        return match release.timetable() {
            Some(timetable) => format!("scheduled for {}, {}", timetable.schedule, timetable.time_zone),
            None => "started".into(),
        };
    };
    if latest.revision() != release.revision() {
        return if pods == Pods::Replace { "restarted" } else { "upgraded" }.into();
    }
    let mut summary = match changes::in_words(latest, release) {
        Some(changes) => format!("changed its {changes}"),
        None => "put back as it is released".to_owned(),
    };
    if plan::has_own_template(release, input.view, &state.writes) {
        summary += "; no pod was replaced";
        if latest.version != release.version {
            let is_known = release.pod.as_ref().is_some_and(|pod| pod.digest_of(&pod.spec.main.image).is_some());
            summary +=
                if is_known { ", because the build is the same" } else { ", because the image has the same name" };
        }
    }
    summary
}

//! A start or a restart that keeps to the stable release: because it is asked to, or because a rollback holds.

use super::{
    composition::{self, Pods},
    facts::{Need, Result, Undecided},
    input::Input,
    notes::ignored_configs,
    shipping::{self, Shipment},
};
use crate::{
    compose::{Draft, changes},
    controller::{Decision, change::Proposal},
    model::{
        mark::image_and_version,
        outcome::{Code, Outcome},
        release::{PodSpec, Release, Withdrawn},
        task::Lifecycle,
    },
    rollout::Reach,
};

/// `None` unless SQL names what was rolled back.
pub fn if_a_rollback_holds(input: &Input, body: &Lifecycle, pods: Pods) -> Result<Option<Decision>> {
    let Some(withdrawn) = withdrawn_in_sql(input, body, pods)? else { return if_its_app_went_back(input) };
    let named = image_and_version(Some(&withdrawn.image), withdrawn.version.as_deref());
    let remedy = "an upgrade ships it again, and `apply_env` only its variables";
    let differences = left_out(input, body, pods)?.map(|changes| format!(", which differs in its {changes}"));
    let named = withdrawn.release.map_or(named.clone(), |number| format!("release {number} ({named})"));
    let remedy = format!("SQL still has {named}{}; {remedy}", differences.unwrap_or_default());
    if body.if_version.is_some() && input.base().is_some_and(|stable| stable.version != body.if_version) {
        let message = format!("the task is for a version that was rolled back: {remedy}");
        return Err(Outcome::failed(Code::VersionMismatch, message).into());
    }
    release(input, body, pods, "with the stable release, because the rollback holds", Some(remedy)).map(Some)
}

/// A member that came with the release on which its app went back has no earlier pods to keep to.
fn if_its_app_went_back(input: &Input) -> Result<Option<Decision>> {
    let service = &input.definition()?.service;
    let Some(app) = service.app.as_ref().filter(|_| !input.service.state().open) else { return Ok(None) };
    if !*Need::JoinedInVain.met_by(&input.facts.joined_in_vain)? {
        return Ok(None);
    }
    let named = image_and_version(service.image.as_deref(), service.version.as_deref());
    let message = format!(
        "it stays stopped, because it came to app {app} with {named}, which was rolled back; \
         an upgrade ships that again"
    );
    // The rest of the app must be able to start as it was.
    let outcome =
        if input.seat.is_some() { Outcome::skipped(message) } else { Outcome::failed(Code::ReleaseNotFound, message) };
    Ok(Some(outcome.into()))
}

/// How the definition differs from the stable release. A mistake in it is none of this task's.
fn left_out(input: &Input, body: &Lifecycle, pods: Pods) -> Result<Option<String>> {
    let definition = input.definition()?;
    let changes = match composition::draft(input, &definition, body, pods) {
        Ok(draft) => input.base().and_then(|stable| changes::in_words(stable, &draft.release)),
        Err(Undecided::Ends(_)) => None,
        Err(undecided) => return Err(undecided),
    };
    Ok(changes.filter(|changes| changes != changes::RESTART))
}

fn withdrawn_in_sql<'a>(input: &Input<'a>, body: &Lifecycle, pods: Pods) -> Result<Option<&'a Withdrawn>> {
    let all = &input.service.state().withdrawn;
    let Some(stable) = input.base().filter(|_| !all.is_empty()) else { return Ok(None) };
    let definition = input.definition()?;
    let service = &definition.service;
    let Some(withdrawn) = all.iter().find(|it| it.names(service.image.as_ref(), service.version.as_deref())) else {
        return Ok(None);
    };
    if !withdrawn.names(stable.image(), stable.version.as_deref()) {
        return Ok(Some(withdrawn));
    }
    // The rollback has changed neither of the two, so only the whole pod can tell.
    let Some(number) = withdrawn.release else { return Ok(None) };
    let Some(found) = Need::Release(number).met_by(&input.facts.release)? else { return Ok(None) };
    let rolled_back = found.release.promoted().filter(|_| withdrawn.is_canary).unwrap_or(found.release.clone());
    let defined = composition::draft(input, &definition, body, pods)?.release;
    // What `apply_env` and `vertical_scaling` have released since is no change to what was rolled back.
    let resized = taking_from(stable, &rolled_back, PodSpec::take_resources_of);
    let [with_variables, with_both] =
        [&rolled_back, &resized].map(|it| taking_from(stable, it, PodSpec::take_variables_of));
    let variants = [rolled_back, resized, with_variables, with_both];
    let is_defined = |it: &Release| it.pod_spec().zip(defined.pod_spec()).is_some_and(|(a, b)| a.is_defined_like(b));
    Ok(variants.iter().any(|it| is_defined(it) && !it.runs_the_same_as(stable)).then_some(withdrawn))
}

fn taking_from(stable: &Release, release: &Release, take: fn(&mut PodSpec, &PodSpec)) -> Release {
    let mut release = release.clone();
    if let Some((pod, spec)) = release.pod.as_mut().zip(stable.pod_spec()) {
        take(&mut pod.spec, spec);
    }
    release
}

/// `how` completes "started …" or "restarted …".
pub fn release(input: &Input, body: &Lifecycle, pods: Pods, how: &str, note: Option<String>) -> Result {
    let Some(stable) = input.base().filter(|stable| stable.pod.is_some() || stable.is_third_party()) else {
        input.require_service()?;
        let message = "the service has no release to keep to; a start without `current` makes one";
        return Err(Outcome::failed(Code::ReleaseNotFound, message).into());
    };
    let mut notes = Vec::from_iter(note.into_iter().chain(ignored_configs(body)));
    let (mut release, more_notes) = refit(input, stable)?;
    notes.extend(more_notes);
    let (reach, done) = if pods == Pods::Replace {
        input.settings.restart(&mut release, input.task_id, &input.service.salt).map_err(Outcome::from)?;
        (if release.is_third_party() { Reach::Everything } else { Reach::Pods }, "restarted")
    } else {
        input.keep_builds(&mut release)?;
        (Reach::Everything, "started")
    };
    let proposal = Proposal::new(release, reach, format!("{done} {how}"), notes);
    let definition = input.definition().ok();
    let service = definition.as_ref().map(|definition| &definition.service);
    shipping::ship(input, Shipment { proposal, release_command: None, service, pods })
}

/// A release as it has to be for today's cluster and settings, with the notes on that.
pub fn refit(input: &Input, stable: &Release) -> Result<(Release, Vec<String>)> {
    let (mut release, mut notes) = (stable.clone(), Vec::new());
    if !input.service.state().open {
        release.canary = None;
        // The rules of a closed service were not fitted to the cluster as they were recorded.
        if let Ok(definition) = input.definition() {
            let mut draft = Draft::new(&definition, Some(&release), input.settings, &input.service.salt);
            input.take_entrance(&mut draft)?;
            (release, notes) = (draft.release, draft.notes);
        }
    }
    input.bring_up_to_date(&mut release)?;
    Ok((release, notes))
}

//! Makes a release of the whole definition.

use super::{
    drafts::Composed,
    facts::{Need, Result},
    input::Input,
    notes::overruled,
};
use crate::{
    compose::Draft,
    model::{
        definition::Definition,
        kind::{Key, Kind},
        outcome::{Code, Outcome},
        quantity::Weight,
        release::Release,
        task::Lifecycle,
    },
    rollout::plan,
};

/// What a task that takes the whole definition does with the pods.
#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    ReplaceIfChanged,
    /// The same, and a job without a schedule runs in any case.
    Start,
    Replace,
    /// They run beside the stable ones, as a canary of this weight.
    Beside(Weight),
}

/// What the definition alone makes of the release, before anything of the cluster is taken in.
pub fn draft<'d>(input: &'d Input, definition: &'d Definition, body: &Lifecycle, pods: Pods) -> Result<Draft<'d>> {
    let dns = Need::PodDns.met_by(&input.facts.pod_dns)?;
    // It builds on the latest release, so that the `configs` of a task that it superseded stay. A canary's pod is
    // the later one, and its template must stay while its spec does.
    let latest = input.service.state().release();
    let promoted = input.situation().open_release().and_then(Release::promoted);
    input.draft_on(promoted.as_ref().or(latest), definition, |draft| {
        draft.take_all(&body.configs, dns.clone())?;
        if let Some(stable) = latest.filter(|_| promoted.is_some()) {
            keep_stable_template(&mut draft.release, stable);
        }
        if pods == Pods::Replace { draft.restart(input.task_id) } else { Ok(()) }
    })
}

/// A definition that has gone back to the stable pod gets that pod's frozen template again.
fn keep_stable_template(release: &mut Release, stable: &Release) {
    if stable.pod_spec() == release.pod_spec() && stable.version == release.version {
        release.pod.clone_from(&stable.pod);
    }
}

pub fn compose<'a>(input: &Input<'a>, body: &Lifecycle, pods: Pods) -> Result<&'a Composed> {
    input.drafts.composed.get_or_make(|| {
        let definition = input.definition()?;
        let mut draft = draft(input, &definition, body, pods)?;
        input.require_key_for(&draft.release)?;
        keep_unopened_secret(input, &mut draft)?;
        fit_to_cluster(input, &mut draft, pods)?;
        let release_command = draft.release_command().map_err(Outcome::from)?;
        let Draft { release, mut notes, .. } = draft;
        require_something_to_serve(&release)?;
        notes.extend(overruled("version", body.deploy_version.as_deref(), definition.service.version.as_deref()));
        notes.extend(input.outdated_dependants(&definition));
        Ok(Composed { release, notes, release_command })
    })
}

/// A Secret's name comes from its values and the key. When that key is lost, only the cluster can tell that the values
/// are the same, and so that no pod has to be replaced.
fn keep_unopened_secret(input: &Input, draft: &mut Draft) -> Result<()> {
    let Some(unopened) = input.service.state().release().filter(|release| release.sealed.is_some()) else {
        return Ok(());
    };
    let Some(bundle) = unopened.pod.as_ref().and_then(|pod| pod.secret.as_ref()) else { return Ok(()) };
    let key = Key { kind: Kind::Secret, namespace: unopened.identity.namespace.to_string(), name: bundle.name.clone() };
    if let Some(live) = Need::LiveSecret(key).met_by(&input.facts.live_secret)? {
        draft.take_secret(live)?;
    }
    Ok(())
}

fn fit_to_cluster(input: &Input, draft: &mut Draft, pods: Pods) -> Result<()> {
    // A canary takes only the pod.
    if !matches!(pods, Pods::Beside(_)) {
        input.take_entrance(draft)?;
        input.take_budget(draft)?;
        input.vet_endpoints(draft)?;
    }
    if makes_pods(input, &draft.release)
        && let Some(surroundings) = input.require_startable(&draft.release)?
    {
        draft.take_surroundings(surroundings)?;
    }
    Ok(())
}

/// Whether the task makes pods in any case. Only then may it take the namespace's surroundings anew, because those
/// are no reason to replace a pod that serves.
fn makes_pods(input: &Input, release: &Release) -> bool {
    let state = input.service.state();
    let is_down = plan::ready_pods(release, input.view) == 0 && !input.situation().latest_is_ready();
    let canary = input.situation().open_release().and_then(Release::canary_revision);
    let is_canarys = canary.is_some() && canary == release.revision();
    let is_new = state.release().and_then(Release::revision) != release.revision();
    !is_canarys && (!state.open || is_new || is_down || release.is_job())
}

fn require_something_to_serve(release: &Release) -> Result<()> {
    if release.is_third_party() && (release.network.endpoints.is_empty() || !release.network.has_open_port()) {
        let message = "a third-party service needs an endpoint, and a port that is inner or outer";
        return Err(Outcome::failed(Code::InvalidDefinition, message).into());
    }
    Ok(())
}

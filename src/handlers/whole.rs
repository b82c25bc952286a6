//! What start, restart and upgrade share: they take the whole definition.

use super::{Input, Need, Result, input::propose, overruled};
use crate::{
    controller::{
        Commit, Decision,
        change::{Proposal, Source},
    },
    model::{
        configs::Awaited,
        definition::Service,
        outcome::{Code, Outcome},
        release::Release,
        task::Lifecycle,
        text,
    },
    render::{compare, compose::Draft},
    rollout::{Course, Program, Reach, Step, plan},
    store::Owner,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    ReplaceIfChanged,
    Replace,
}

pub fn release(input: &Input, body: &Lifecycle, pods: Pods) -> Result {
    let definition = input.definition()?;
    let service = &definition.service;
    let state = input.service.state();
    let dns = Need::PodDns.met_by(&input.facts.pod_dns)?;
    // It builds on the latest release, so that the `configs` of a task that it superseded stay.
    let mut draft = Draft::new(&definition, state.release(), input.settings, &input.service.salt);
    draft.take_all(&body.configs, dns.clone())?;
    if pods == Pods::Replace {
        draft.restart(input.task_id)?;
    }
    input.take_budget(&mut draft)?;
    input.require_own_endpoints(&draft.release)?;
    if makes_pods(input, &draft.release)
        && let Some(surroundings) = input.require_startable(&draft.release)?
    {
        draft.take_surroundings(surroundings)?;
    }
    let Draft { release, mut notes, .. } = draft;
    if release.is_third_party() && (release.network.endpoints.is_empty() || !release.network.has_open_port()) {
        let message = "a third-party service needs an endpoint, and a port that is inner or outer";
        return Err(Outcome::failed(Code::InvalidDefinition, message).into());
    }
    notes.extend(overruled("version", body.deploy_version.as_deref(), service.version.as_deref()));
    notes.extend(input.outdated_dependants(&definition));

    let starts_pods = !state.open || state.release().and_then(Release::revision) != release.revision();
    if starts_pods && let Some(wait) = await_dependencies(input, service, &release)? {
        let program = Program::new(vec![wait], Course::Preparing, Vec::new());
        return Ok(Decision::run(program, Commit::Postponed(Box::new(release))));
    }
    let done = summary(input, &release, pods);
    input.change(Proposal { source: Source::Definition, ..propose(release, Reach::Everything, done, notes) })
}

/// Whether no pod that serves would be replaced only for what the namespace is like.
fn makes_pods(input: &Input, release: &Release) -> bool {
    let state = input.service.state();
    let is_down = plan::ready_pods(release, input.view) == 0 && !input.situation().latest_is_ready();
    !state.open || state.release().and_then(Release::revision) != release.revision() || is_down
}

/// What the task will have done, if it succeeds.
fn summary(input: &Input, release: &Release, pods: Pods) -> String {
    let state = input.service.state();
    let Some(latest) = state.release().filter(|_| state.open) else { return "started".into() };
    if latest.revision() != release.revision() {
        return if pods == Pods::Replace { "restarted" } else { "upgraded" }.into();
    }
    let mut summary = match compare::changed_parts(latest, release) {
        _ if latest == release => "put back as it is released".to_owned(),
        parts if parts.is_empty() => "changed its settings".to_owned(),
        parts => format!("changed its {}", text::list(parts)),
    };
    if plan::has_own_template(release, input.view, &state.writes) {
        summary += "; no pod was replaced";
        if latest.version != release.version {
            summary +=
                ", because the image has the same name: a new tag, a restart or `pull_policy: always` replaces them";
        }
    }
    summary
}

/// The wait that keeps to `startup_sequence`, if any dependency is not up.
fn await_dependencies(input: &Input, service: &Service, release: &Release) -> Result<Option<Step>> {
    let candidates = match release.configs.awaited() {
        Awaited::None => return Ok(None),
        Awaited::All => service.depends_on.iter().map(|id| id.to_string()).collect(),
        Awaited::Only(ids) => ids.into_iter().map(str::to_owned).collect(),
    };
    let namespace = &release.identity.namespace;
    let need = Need::Dependencies { namespace: namespace.to_string(), candidates };
    let unready = need.met_by(&input.facts.unready_dependencies)?;
    if unready.is_empty() {
        return Ok(None);
    }
    let services = unready.iter().map(|id| Owner::new(namespace, id)).collect();
    Ok(Some(Step::AwaitDependencies { services, deadline: release.deadline(release.replicas) }))
}

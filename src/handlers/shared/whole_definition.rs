//! What start, restart, upgrade and canary share: they take the whole definition.

use super::{
    facts::Need,
    input::{Input, propose},
    preceding_job::{self, PrecedingJob},
};
use crate::{
    compose::{Draft, compare},
    controller::{
        Commit, Decision,
        canary::Then,
        change::{Proposal, Source},
        job,
    },
    handlers::{Result, canary, overruled},
    model::{
        configs::Awaited,
        definition::Service,
        outcome::{Code, Outcome, State},
        quantity::Weight,
        release::Release,
        run,
        task::Lifecycle,
        text,
    },
    rollout::{Course, Program, Reach, Step, plan},
    store::Owner,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    ReplaceIfChanged,
    /// The same, and a job without a schedule runs in any case.
    Start,
    Replace,
    /// They run beside the stable ones, as a canary of this weight.
    Beside(Weight),
}

/// The whole definition as a release.
pub struct Composed {
    pub release: Release,
    pub notes: Vec<String>,
    release_command: Option<Vec<String>>,
}

pub fn compose(input: &Input, body: &Lifecycle, pods: Pods) -> Result<Composed> {
    let definition = input.definition()?;
    let latest = input.service.state().release();
    let dns = Need::PodDns.met_by(&input.facts.pod_dns)?;
    // It builds on the latest release, so that the `configs` of a task that it superseded stay. A canary's pod is
    // the later one, and its template must stay while its spec does.
    let promoted = input.situation().open_release().and_then(Release::promoted);
    let mut draft = Draft::new(&definition, promoted.as_ref().or(latest), input.settings, &input.service.salt);
    draft.take_all(&body.configs, dns.clone())?;
    // A definition that has gone back to the stable pod gets that pod's frozen template again.
    if promoted.is_some()
        && let Some(stable) = latest
        && stable.pod_spec() == draft.release.pod_spec()
        && stable.version == draft.release.version
    {
        draft.release.pod.clone_from(&stable.pod);
    }
    if pods == Pods::Replace {
        draft.restart(input.task_id)?;
    }
    if !matches!(pods, Pods::Beside(_)) {
        input.take_entrance(&mut draft)?;
        input.take_budget(&mut draft)?;
        input.require_own_endpoints(&draft.release)?;
    }
    if makes_pods(input, &draft.release)
        && let Some(surroundings) = input.require_startable(&draft.release)?
    {
        draft.take_surroundings(surroundings)?;
    }
    let release_command = draft.release_command().map_err(Outcome::from)?;
    let Draft { release, mut notes, .. } = draft;
    if release.is_third_party() && (release.network.endpoints.is_empty() || !release.network.has_open_port()) {
        let message = "a third-party service needs an endpoint, and a port that is inner or outer";
        return Err(Outcome::failed(Code::InvalidDefinition, message).into());
    }
    notes.extend(overruled("version", body.deploy_version.as_deref(), definition.service.version.as_deref()));
    notes.extend(input.outdated_dependants(&definition));
    Ok(Composed { release, notes, release_command })
}

pub fn release(input: &Input, body: &Lifecycle, pods: Pods) -> Result {
    let definition = input.definition()?;
    let service = &definition.service;
    let state = input.service.state();
    let Composed { release, notes, release_command } = compose(input, body, pods)?;
    let preceding_job = preceding_job::find(input, service, &release, release_command, pods)?;

    let starts_pods = !state.open || state.release().and_then(Release::revision) != release.revision();
    if (starts_pods || matches!(preceding_job, PrecedingJob::Due(_)))
        && let Some(wait) = await_dependencies(input, service, &release)?
    {
        let program = Program::new(vec![wait], Course::Preparing, Vec::new());
        return Ok(Decision::run(program, Commit::Postponed(Box::new(release))));
    }
    let done = summary(input, &release, pods);
    let proposal = Proposal { source: Source::Definition, ..propose(release, Reach::Everything, done, notes) };
    let ship = |proposal| match pods {
        Pods::Beside(weight) => canary::propose_beside(input, proposal, weight.get(), Then::End),
        Pods::ReplaceIfChanged if !service.canary.is_empty() => canary::upgrade(input, proposal, &service.canary),
        _ => input.change(proposal),
    };
    after_preceding_job(input, preceding_job, proposal, ship)
}

fn after_preceding_job(
    input: &Input,
    preceding_job: PrecedingJob,
    mut proposal: Proposal,
    ship: impl Fn(Proposal) -> Result,
) -> Result {
    match preceding_job {
        PrecedingJob::None => ship(proposal),
        PrecedingJob::Due(run) => {
            let release = proposal.release.clone();
            // No Job runs for a release that would then be refused.
            ship(proposal)?;
            Ok(job::decide(release, None, run, &input.service.salt, &input.situation())?)
        }
        PrecedingJob::Done(own) if proposal.release.is_job() => {
            let success = Outcome::succeeded(run::with_last_lines(&own.message, &own.output));
            match ship(Proposal { success: success.clone(), ..proposal })? {
                Decision::End(Outcome { state: State::Skipped, release, .. }, findings) => {
                    Ok(Decision::End(Outcome { release, ..success }, findings))
                }
                decision => Ok(decision),
            }
        }
        PrecedingJob::Done(own) => {
            proposal.notes.insert(0, own.message.clone());
            ship(proposal)
        }
    }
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

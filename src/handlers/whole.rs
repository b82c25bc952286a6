//! What start, restart and upgrade share: they take the whole definition.

use super::{draft, outdated_dependants, overruled, propose};
use crate::{
    controller::{Attempt, Halt, SNOOZE, Step},
    model::{
        configs::Awaited,
        definition::Service,
        labels::Part,
        outcome::{Code, Outcome},
        release::Release,
        task::Lifecycle,
        text,
    },
    store::{
        Owner,
        status::{Phase, status},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    ReplaceIfChanged,
    Replace,
}

pub async fn release(attempt: &mut Attempt<'_>, body: &Lifecycle, pods: Pods) -> Step<Outcome> {
    let definition = attempt.service.definition()?;
    let (service, dns) = (&definition.service, attempt.pod_dns().await?);
    let mut draft = draft(attempt, &definition);
    draft.take_all(&body.configs, dns)?;
    if pods == Pods::Replace {
        draft.restart(&attempt.task.hold.id)?;
    }
    let network = &draft.release.network;
    if draft.release.is_third_party() && (network.endpoints.is_empty() || !network.has_open_port()) {
        return Ok(Outcome::failed(
            Code::InvalidDefinition,
            "a third-party service needs an endpoint, and a port that is inner or outer",
        ));
    }
    draft.notes.extend(overruled("version", body.deploy_version.as_deref(), service.version.as_deref()));
    draft.notes.extend(outdated_dependants(attempt, service));

    let state = attempt.service.state();
    let starts_pods = !state.open || state.release().and_then(Release::revision) != draft.release.revision();
    let done = match pods {
        _ if !state.open => "started",
        Pods::Replace => "restarted",
        Pods::ReplaceIfChanged => "upgraded",
    };
    let proposal = propose(draft, Part::ALL, done);
    if starts_pods {
        await_dependencies(attempt, service, &proposal.release).await?;
    }
    attempt.change(proposal).await
}

/// Keeps to `startup_sequence`. The task holds no slot while it waits.
async fn await_dependencies(attempt: &mut Attempt<'_>, service: &Service, release: &Release) -> Step {
    let mut candidates: Vec<&str> = match release.configs.awaited() {
        Awaited::None => return Ok(()),
        Awaited::All => service.depends_on.iter().map(|id| &**id).collect(),
        Awaited::Only(ids) => ids,
    };
    let is_up = |service: &str| {
        let view = attempt.context.store.view(&Owner::new(&release.identity.namespace, service));
        let has_healthy_endpoint = view.endpoints().any(|(_, set)| set.addresses.iter().any(|(_, healthy)| *healthy));
        has_healthy_endpoint || status(&view, true).status == Phase::Running
    };
    // The store is asked first, because SQL has to walk all of the service's dependants.
    candidates.retain(|candidate| !is_up(candidate));
    if candidates.is_empty() {
        return Ok(());
    }
    let unready = attempt.context.db.awaitable(&service.id, &candidates).await?;
    if unready.is_empty() {
        return Ok(());
    }
    let (message, deadline) =
        (format!("waiting for {} to be ready", text::list(unready)), release.deadline(release.replicas));
    if attempt.lease.waited() >= deadline {
        return Err(Outcome::timed_out(
            Code::DependencyNotReady,
            format!("gave up after {} s: {message}", deadline.as_secs()),
        )
        .into());
    }
    attempt.lease.add_waited(SNOOZE);
    attempt.intent = Some(release.clone());
    Err(Halt::Snooze(message))
}

//! Finds out whether the API server would refuse any of a release's objects.

use serde_json::json;

use crate::{
    executor::{Attempt, Result, apply, policy, preview},
    handlers::Trial,
    model::{
        json::{items, merged},
        kind::Kind,
        outcome::{Code, Outcome},
        release::{Identity, ServiceState},
        text,
    },
    render::Manifest,
    rollout::Goal,
    store::View,
};

/// The server judges no object of a namespace that is missing. So this makes the namespace, as the task itself would.
pub async fn find(attempt: &Attempt<'_>, trial: Trial, state: &ServiceState, view: &View) -> Result<Option<Outcome>> {
    let context = attempt.context;
    let Trial { release, open, parts, applies_policy } = trial;
    let Identity { tenant_id, namespace, .. } = &release.identity;
    if applies_policy {
        policy::apply(attempt, policy::Occasion::FirstUse).await?;
    } else if !context.store.any_in(namespace, |_| true) {
        context.db.use_namespace(tenant_id, namespace).await?;
        apply::create_namespace(attempt, namespace, tenant_id).await?;
    }
    attempt.mask(Some(&release));
    let goal = Goal::new(release, open, &context.settings);
    let found = preview::differences(&context.cluster, &context.settings, &goal, &parts, view, state).await;
    let mut refusals = attempt.or_blame(found, "try the changes").await?.refusals;
    for service in goal.manifests.iter().filter(|it| it.key.kind == Kind::Service && view.get(&it.key).is_none()) {
        refusals.extend(node_port_out_of_range(attempt, service).await?);
    }
    let message = format!("the cluster would refuse it: {}", text::list(&refusals));
    Ok((!refusals.is_empty()).then(|| Outcome::failed(Code::ClusterRefused, message)))
}

/// A dry run doesn't compare a node port with the cluster's range, and no API tells that. A real request does, before
/// it validates the rest. So this one is invalid in another way too, and makes nothing.
async fn node_port_out_of_range(attempt: &Attempt<'_>, service: &Manifest) -> Result<Option<String>> {
    if items(&service.json["spec"]["ports"]).all(|port| port["nodePort"].is_null()) {
        return Ok(None);
    }
    let invalid = merged(service.json.clone(), json!({"spec": {"sessionAffinity": "OnlyATrial"}}));
    let path = Kind::Service.api().path(Some(&service.key.namespace));
    let answer = attempt.write(attempt.context.cluster.create(&path, &invalid)).await?;
    let message = answer.err().map(|error| error.to_string()).unwrap_or_default();
    let cause = message.find("spec.ports[").filter(|_| message.contains("not in the valid range"));
    Ok(cause.map(|at| format!("{}: {}", service.key, &message[at..])))
}

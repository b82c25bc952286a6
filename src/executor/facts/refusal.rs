//! Finds out whether the API server would refuse any of a release's objects.

use crate::{
    executor::{Attempt, Result, apply, policy, preview},
    handlers::Trial,
    model::{
        outcome::{Code, Outcome},
        release::{Identity, ServiceState},
        text,
    },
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
    let refusals = attempt.or_blame(found, "try the changes").await?.refusals;
    let message = format!("the cluster would refuse it: {}", text::list(&refusals));
    Ok((!refusals.is_empty()).then(|| Outcome::failed(Code::ClusterRefused, message)))
}

//! Removes everything of a service or a tenant, data too. Objects are found by label, so no row
//! of a definition is needed, but they are removed only from the tenant's own namespaces.

use super::{Commit, Decision, stop};
use crate::{
    model::{name::Id, outcome::Outcome, release::Release},
    rollout::{CleanUp, Program, Selection, Step},
};

pub fn of_service(latest: Option<&Release>) -> Decision {
    let deadline = latest.map(Release::removal_deadline).unwrap_or_default().max(Selection::DEFAULT_DEADLINE);
    Decision::run(program(CleanUp { tenant: None, deadline, kept_namespace: true }), Commit::Forget)
}

pub fn of_tenant(tenant: Id) -> Decision {
    let clean_up = CleanUp { tenant: Some(tenant), deadline: Selection::DEFAULT_DEADLINE, kept_namespace: true };
    Decision::run(program(clean_up), Commit::Forget)
}

pub(super) fn program(clean_up: CleanUp) -> Program {
    let is_tenant = clean_up.tenant.is_some();
    let mut steps = vec![Step::Survey(clean_up)];
    steps.extend(stop::removal());
    if is_tenant {
        steps.extend([Step::RemovePolicy, Step::DeleteNamespaces, Step::AwaitNamespaces]);
    }
    steps.push(Step::ReleaseNames);

    let subject = if is_tenant { "tenant" } else { "service" };
    Program::one_way(steps, Outcome::succeeded(format!("removed every object of the {subject}")), Vec::new())
}

//! Removes everything of a service or a tenant, data too. Objects are found by label, so no row
//! of a definition is needed, but they are removed only from the tenant's own namespaces.

use super::{Commit, Decision, stop};
use crate::{
    model::{name::Id, outcome::Outcome, release::Release},
    rollout::{CleanUp, Program, Selection, Step},
};

pub fn of_service(latest: Option<&Release>) -> Decision {
    let deadline = latest.map(Release::removal_deadline).unwrap_or_default().max(Selection::DEFAULT_DEADLINE);
    Decision::run(program(CleanUp { deadline, ..everything() }), Commit::Forget)
}

/// Removes what has turned up since a service was removed. A claim may be one that someone has restored.
pub fn of_latecomers() -> Decision {
    Decision::run(program(CleanUp { spares_claims: true, ..everything() }), Commit::Forget)
}

pub fn of_tenant(tenant: Id) -> Decision {
    Decision::run(program(CleanUp { tenant: Some(tenant), ..everything() }), Commit::Forget)
}

fn everything() -> CleanUp {
    CleanUp { tenant: None, deadline: Selection::DEFAULT_DEADLINE, kept_namespace: true, spares_claims: false }
}

pub(super) fn program(clean_up: CleanUp) -> Program {
    let is_tenant = clean_up.tenant.is_some();
    let subject = if is_tenant { "tenant" } else { "service" };
    let exception = if clean_up.spares_claims { ", except any claim" } else { "" };
    let success = Outcome::succeeded(format!("removed every object of the {subject}{exception}"));

    let mut steps = vec![Step::Survey(clean_up)];
    steps.extend(stop::removal());
    if is_tenant {
        steps.extend([Step::RemovePolicy, Step::DeleteNamespaces, Step::AwaitNamespaces]);
    }
    steps.push(Step::ReleaseNames);
    Program::one_way(steps, success, Vec::new())
}

//! Which changes to storage can be made in place.

use std::sync::Arc;

use crate::{
    model::{
        outcome::{Code, Outcome},
        quantity,
        release::{Release, ServiceState},
    },
    render::volumes::{Claim, claims},
    store::{Detail, Object, View, claim},
};

/// Each live claim, with the volume that it was made for.
pub(super) fn matched<'a>(
    release: &'a Release,
    view: &'a View,
) -> impl Iterator<Item = (Claim<'a>, &'a Arc<Object>, &'a claim::Claim)> {
    view.iter().filter_map(|object| match &object.detail {
        Detail::Claim(live) if !object.terminating => {
            Some((claims(release).find(|claim| claim.covers(&object.key.name))?, object, &**live))
        }
        _ => None,
    })
}

pub(super) fn bytes(claim: &Claim) -> f64 {
    quantity::parse(claim.size()).unwrap_or(0.0)
}

/// Refuses a definition whose volumes can't be had from those that exist.
pub fn check(release: &Release, state: &ServiceState, view: &View) -> Result<(), Outcome> {
    // After a rollback a claim may be larger than its volume says, which must not block every upgrade.
    if state.release().is_none_or(|current| !claims(current).eq(claims(release))) {
        check_claims(release, view)?;
    }
    match state.release() {
        Some(current) if state.open && view.workload().is_some() => check_templates(current, release),
        _ => Ok(()),
    }
}

fn check_claims(release: &Release, view: &View) -> Result<(), Outcome> {
    for (claim, _, live) in matched(release, view) {
        let class = claim.volume.storage_class.as_deref();
        // A growth that has not come about is no reason to refuse a smaller one.
        let size = live.capacity.as_ref().filter(|has| has.bytes < live.request.bytes).unwrap_or(&live.request);
        let obstacle = if size.bytes > bytes(&claim) {
            format!("shrink from {} to {}", size.text, claim.size())
        } else if live.access_mode != claim.access_mode() {
            "change its type".into()
        } else if class.is_some() && class != live.class.as_deref() {
            "change its storage class".into()
        } else {
            continue;
        };
        let remedy = "change it back, or add a volume under another name and copy the data";
        return Err(Outcome::failed(
            Code::ImmutableChange,
            format!("volume {} can't {obstacle}: {remedy}", claim.volume.name),
        ));
    }
    Ok(())
}

/// Refuses to change the claim templates of a StatefulSet that exists. Their sizes may differ, because its claims grow
/// without them.
pub fn check_templates(old: &Release, new: &Release) -> Result<(), Outcome> {
    let templates = |release| {
        let per_replica = claims(release).filter(|claim| claim.per_replica);
        Vec::from_iter(per_replica.map(|claim| (&claim.volume.storage_class, claim.name)))
    };
    if templates(old) == templates(new) {
        return Ok(());
    }
    let message = "a running stateful service can't add or remove a persistent volume: \
                   stop it, then start it, which keeps the data";
    Err(Outcome::failed(Code::ImmutableChange, message))
}

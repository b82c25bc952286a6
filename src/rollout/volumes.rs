//! Which changes to storage can be made in place.

use std::sync::Arc;

use crate::{
    model::{
        outcome::{Code, Outcome},
        quantity,
        release::{Release, ServiceState},
    },
    render::volumes::{Claim, claims},
    store::{Detail, Object, View, object},
};

/// Each live claim, with the volume that it was made for.
fn matched<'a>(
    release: &'a Release,
    view: &'a View,
) -> impl Iterator<Item = (Claim<'a>, &'a Arc<Object>, &'a object::Claim)> {
    view.iter().filter_map(|object| match &object.detail {
        Detail::Claim(live) if !object.terminating => {
            Some((claims(release).find(|claim| claim.covers(&object.key.name))?, object, &**live))
        }
        _ => None,
    })
}

fn bytes(claim: &Claim) -> f64 {
    quantity::parse(claim.size()).unwrap_or(0.0)
}

pub fn growth(release: &Release, view: &View) -> Vec<(Arc<Object>, String)> {
    let small = matched(release, view).filter(|(claim, _, live)| live.bytes < bytes(claim));
    small.map(|(claim, object, _)| (object.clone(), claim.size().to_owned())).collect()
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
        let obstacle = if live.bytes > bytes(&claim) {
            format!("shrink from {}Mi to {}", (live.bytes / 1024.0 / 1024.0).ceil(), claim.size())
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

/// Refuses to change the claim templates of a StatefulSet that exists.
pub fn check_templates(old: &Release, new: &Release) -> Result<(), Outcome> {
    let templates = |release| {
        let per_replica = claims(release).filter(|claim| claim.per_replica);
        Vec::from_iter(per_replica.map(|claim| (claim.size().to_owned(), &claim.volume.storage_class, claim.name)))
    };
    if templates(old) == templates(new) {
        return Ok(());
    }
    let message = "a running stateful service can't add, remove or resize a persistent volume: \
                   stop it, then start it, which keeps the data";
    Err(Outcome::failed(Code::ImmutableChange, message))
}

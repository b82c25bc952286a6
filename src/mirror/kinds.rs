//! Which kinds of the cluster's objects are mirrored.

use std::{collections::HashMap, str::FromStr};

use kube::core::{GroupVersion, GroupVersionKind};

use crate::model::kind::Kind;

const DEFAULT_KINDS: [Kind; 9] = [
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::Pod,
    Kind::Service,
    Kind::Ingress,
    Kind::HTTPRoute,
    Kind::GRPCRoute,
    Kind::HorizontalPodAutoscaler,
    Kind::PersistentVolumeClaim,
];

/// Such as `Node` or `apps/v1/DaemonSet`.
#[derive(Clone, Debug)]
pub struct KindName(pub(super) GroupVersionKind);

impl FromStr for KindName {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (api_version, kind) = text.rsplit_once('/').unwrap_or(("v1", text));
        let valid = kind.starts_with(|c: char| c.is_ascii_uppercase())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "./-".contains(c));
        match GroupVersion::from_str(api_version) {
            Ok(group_version) if valid => Ok(Self(group_version.with_kind(kind))),
            _ => Err("write a kind as Node or apps/v1/DaemonSet"),
        }
    }
}

impl KindName {
    /// Records are stored by the kind's name alone, so two groups can't share one.
    pub fn check(further: &[Self]) -> Result<(), String> {
        let mut versions: HashMap<_, _> =
            shared(further).map(|kind| kind.api().0).map(|api| (api.kind, api.api_version)).collect();
        for Self(name) in further {
            let kind = &name.kind;
            let api_version = name.api_version();
            if let Some(other) = versions.insert(kind.clone(), api_version.clone())
                && other != api_version
            {
                return Err(format!("TOWLINE_MIRROR_KINDS: {api_version}/{kind} has the same name as {other}/{kind}"));
            }
        }
        Ok(())
    }
}

/// The kinds for which the mirror listens in on the store's watches.
/// Whoever names any other, or a kind of route, gets all of the cluster's from a watch of its own.
pub fn shared(further: &[KindName]) -> impl Iterator<Item = Kind> {
    let is_named = |kind: Kind| further.iter().any(|KindName(name)| name.kind == kind.api().kind);
    Kind::ALL.iter().copied().filter(move |&kind| match kind {
        Kind::PodDisruptionBudget | Kind::CronJob | Kind::Job | Kind::ListenerSet | Kind::Gateway => false,
        Kind::HTTPRoute | Kind::GRPCRoute => !is_named(kind),
        _ => true,
    })
}

/// The names of all kinds that are mirrored.
pub fn mirrored(further: &[KindName]) -> impl Iterator<Item = String> {
    let further = further.iter().map(|KindName(name)| name.kind.clone());
    DEFAULT_KINDS.iter().map(|kind| kind.api().0.kind).chain(further)
}

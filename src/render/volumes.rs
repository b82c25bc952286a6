//! Volumes, and the claims behind them.

use serde_json::{Value, json};

use super::{Maker, Manifest, service_labels};
use crate::model::{
    definition::{ServiceKind, VolumeKind},
    kind::Kind,
    labels::Part,
    name,
    release::{Identity, PodSpec, Release, Volume},
};

/// The storage that a volume asks for.
#[derive(Debug, PartialEq)]
pub struct Claim<'a> {
    pub volume: &'a Volume,
    /// For a claim that each replica has its own of, the name up to the replica's number.
    pub name: String,
    pub per_replica: bool,
}

impl<'a> Claim<'a> {
    fn new(volume: &'a Volume, identity: &Identity) -> Self {
        let per_replica = identity.kind == ServiceKind::Stateful && volume.kind == VolumeKind::Persistent;
        let name = format!("{}-{}", volume_name(volume, identity), identity.object_name());
        Self { volume, name, per_replica }
    }

    /// Whether a live claim of this service was made for this volume, of whatever type it was then.
    pub fn covers(&self, claim_name: &str) -> bool {
        claim_name.strip_prefix(&self.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    pub fn size(&self) -> &str {
        self.volume.size.as_deref().unwrap_or("1Gi")
    }

    pub fn access_mode(&self) -> &'static str {
        if self.volume.kind == VolumeKind::Shared { "ReadWriteMany" } else { "ReadWriteOnce" }
    }

    fn spec(&self) -> Value {
        json!({"accessModes": [self.access_mode()], "storageClassName": self.volume.storage_class, "resources": {"requests": {"storage": self.size()}}})
    }
}

pub fn claimed(spec: &PodSpec) -> impl Iterator<Item = &Volume> {
    spec.volumes.iter().filter(|volume| volume.kind != VolumeKind::Memory)
}

pub fn claims(release: &Release) -> impl Iterator<Item = Claim<'_>> {
    release.pod_spec().into_iter().flat_map(claimed).map(|volume| Claim::new(volume, &release.identity))
}

/// The hash keeps volume `a-b` of service `c` apart from volume `a` of service `b-c`.
pub(super) fn volume_name(volume: &Volume, identity: &Identity) -> String {
    name::derived(&volume.name, "", &format!("{}/{}", identity.service_id, volume.name), 40)
}

pub(super) fn pod_volumes(spec: &PodSpec, identity: &Identity) -> Vec<Value> {
    let source = |volume: &Volume| {
        let (name, claim) = (volume_name(volume, identity), Claim::new(volume, identity));
        match volume.kind {
            VolumeKind::Memory => {
                Some(json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": volume.size}}))
            }
            _ if claim.per_replica => None,
            _ => Some(json!({"name": name, "persistentVolumeClaim": {"claimName": claim.name}})),
        }
    };
    spec.volumes.iter().filter_map(source).collect()
}

impl Maker<'_> {
    pub(super) fn claims(&self) -> Vec<Manifest> {
        let manifest = |claim: Claim| {
            self.manifest(Kind::PersistentVolumeClaim, Part::Volume, claim.name.clone(), json!({"spec": claim.spec()}))
        };
        claims(self.release).filter(|claim| !claim.per_replica).map(manifest).collect()
    }

    /// Even the labels here are frozen for the life of a StatefulSet.
    pub(super) fn claim_templates(&self) -> Vec<Value> {
        let identity = &self.release.identity;
        let labels = service_labels(&self.style.pool, identity, Part::Volume);
        let template = |claim: Claim| json!({"metadata": {"name": volume_name(claim.volume, identity), "labels": labels}, "spec": claim.spec()});
        claims(self.release).filter(|claim| claim.per_replica).map(template).collect()
    }
}

//! Volumes, and the claims behind them.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use super::{Manifest, Renderer, service_labels};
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
    pub fn new(volume: &'a Volume, identity: &Identity) -> Self {
        let per_replica = identity.kind == ServiceKind::Stateful && volume.kind == VolumeKind::Persistent;
        let name = claim_name(&volume_name(volume, identity), &identity.object_name());
        Self { volume, name, per_replica }
    }

    /// Whether a live claim of this service was made for this volume, of whatever type it was then.
    pub fn covers(&self, claim_name: &str) -> bool {
        claim_name.strip_prefix(&self.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    pub fn name_of_member(&self, replica: u32) -> String {
        member_claim_name(&self.name, replica)
    }

    pub fn size(&self) -> &str {
        self.volume.size.as_deref().unwrap_or("1Gi")
    }

    pub fn access_mode(&self) -> &'static str {
        if self.volume.kind == VolumeKind::Shared { "ReadWriteMany" } else { "ReadWriteOnce" }
    }

    fn object(&self) -> core::PersistentVolumeClaim {
        let requests = BTreeMap::from([("storage".into(), Quantity(self.size().into()))]);
        let spec = core::PersistentVolumeClaimSpec {
            access_modes: Some(vec![self.access_mode().into()]),
            storage_class_name: self.volume.storage_class.as_ref().map(ToString::to_string),
            resources: Some(core::VolumeResourceRequirements { requests: Some(requests), ..Default::default() }),
            ..Default::default()
        };
        core::PersistentVolumeClaim { spec: Some(spec), ..Default::default() }
    }
}

/// These two are a StatefulSet's own way to name its claims.
pub(super) fn claim_name(volume: &str, workload: &str) -> String {
    format!("{volume}-{workload}")
}

pub(super) fn member_claim_name(claim: &str, replica: u32) -> String {
    format!("{claim}-{replica}")
}

/// The volumes whose claims are Towline's.
pub fn claimed(spec: &PodSpec) -> impl Iterator<Item = &Volume> {
    spec.volumes.iter().filter(|volume| volume.kind.is_lasting() && volume.claim.is_none())
}

pub fn claims(release: &Release) -> impl Iterator<Item = Claim<'_>> {
    release.pod_spec().into_iter().flat_map(claimed).map(|volume| Claim::new(volume, &release.identity))
}

/// The volumes that only one node can mount at a time, whoever has made their claims.
pub fn persistent(release: &Release) -> impl Iterator<Item = &Volume> {
    release.pod_spec().into_iter().flat_map(|spec| &spec.volumes).filter(|it| it.kind == VolumeKind::Persistent)
}

/// Has a pod outside the StatefulSet mount the claims of that member.
pub(super) fn borrow_from_member(spec: &mut PodSpec, identity: &Identity, replica: u32) {
    for volume in spec.volumes.iter_mut().filter(|volume| volume.claim.is_none()) {
        let claim = Claim::new(volume, identity);
        if claim.per_replica {
            volume.claim = claim.name_of_member(replica).parse().ok();
        }
    }
}

/// The hash keeps volume `a-b` of service `c` apart from volume `a` of service `b-c`.
pub(super) fn volume_name(volume: &Volume, identity: &Identity) -> String {
    name::derived(&volume.name, "", &format!("{}/{}", identity.service_id, volume.name), 40)
}

pub(super) fn pod_volumes(spec: &PodSpec, identity: &Identity) -> Vec<core::Volume> {
    spec.volumes.iter().filter_map(|volume| pod_volume(volume, identity)).collect()
}

/// A claim that each replica has its own of is left out, because the StatefulSet adds it to the pod.
fn pod_volume(volume: &Volume, identity: &Identity) -> Option<core::Volume> {
    let name = volume_name(volume, identity);
    if !volume.kind.is_lasting() {
        let size_limit = volume.size.as_ref().map(|size| Quantity(size.to_string()));
        let medium = (volume.kind == VolumeKind::Memory).then(|| "Memory".into());
        let source = core::EmptyDirVolumeSource { medium, size_limit };
        return Some(core::Volume { name, empty_dir: Some(source), ..Default::default() });
    }
    let claim_name = match (&volume.claim, Claim::new(volume, identity)) {
        (Some(borrowed), _) => borrowed.to_string(),
        (None, own) if own.per_replica => return None,
        (None, own) => own.name,
    };
    let source = core::PersistentVolumeClaimVolumeSource { claim_name, ..Default::default() };
    Some(core::Volume { name, persistent_volume_claim: Some(source), ..Default::default() })
}

impl Renderer<'_> {
    pub(super) fn claims(&self) -> Vec<Manifest> {
        claims(self.release)
            .filter(|claim| !claim.per_replica)
            .map(|claim| self.manifest(Kind::PersistentVolumeClaim, Part::Volume, claim.name.clone(), claim.object()))
            .collect()
    }

    /// As the StatefulSet would make them. It takes any that it finds under their names.
    pub(super) fn claims_of_member(&self, replica: u32) -> Vec<Manifest> {
        let own = claims(self.release).filter(|claim| claim.per_replica);
        own.map(|it| self.manifest(Kind::PersistentVolumeClaim, Part::Volume, it.name_of_member(replica), it.object()))
            .collect()
    }

    /// Even the labels here are frozen for the life of a StatefulSet.
    pub(super) fn claim_templates(&self) -> Vec<core::PersistentVolumeClaim> {
        let identity = &self.release.identity;
        let template = |claim: Claim| core::PersistentVolumeClaim {
            metadata: ObjectMeta {
                name: Some(volume_name(claim.volume, identity)),
                labels: Some(service_labels(&self.settings.pool, identity, Part::Volume)),
                ..Default::default()
            },
            ..claim.object()
        };
        claims(self.release).filter(|claim| claim.per_replica).map(template).collect()
    }
}

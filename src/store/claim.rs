//! What a claim asks for, what it has, and how far it has come in growing.

use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimStatus},
    apimachinery::pkg::api::resource::Quantity,
};

use super::object::parts::non_empty;
use crate::model::{quantity, report::ClaimSummary, text};

#[derive(Clone, Debug)]
pub struct Claim {
    pub request: Storage,
    /// What its volume really has. `None` until it is bound.
    pub capacity: Option<Storage>,
    pub class: Option<String>,
    pub access_mode: String,
    pub bound: bool,
    /// `None` if nothing is at work on its size.
    pub resizing: Option<Resizing>,
}

#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub bytes: f64,
    /// As Kubernetes has it, such as `5Gi`.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Resizing {
    pub words: String,
    /// The driver has said that it can't be done.
    pub is_infeasible: bool,
}

impl Storage {
    fn of(size: &Quantity) -> Self {
        Self { bytes: quantity::parse(&size.0).unwrap_or(0.0), text: size.0.clone() }
    }
}

impl Claim {
    pub fn project(spec: PersistentVolumeClaimSpec, status: PersistentVolumeClaimStatus) -> Self {
        let requests = spec.resources.and_then(|resources| resources.requests).unwrap_or_default();
        Self {
            request: requests.get("storage").map(Storage::of).unwrap_or_default(),
            capacity: status.capacity.as_ref().and_then(|capacity| capacity.get("storage")).map(Storage::of),
            class: non_empty(&spec.storage_class_name),
            access_mode: spec.access_modes.into_iter().flatten().next().unwrap_or_default(),
            bound: status.phase.as_deref() == Some("Bound"),
            resizing: resizing(&status),
        }
    }
}

pub fn summarise(object: PersistentVolumeClaim) -> ClaimSummary {
    let claim = Claim::project(object.spec.unwrap_or_default(), object.status.unwrap_or_default());
    ClaimSummary {
        name: object.metadata.name.unwrap_or_default(),
        request: claim.request.text,
        capacity: claim.capacity.map(|capacity| capacity.text),
        resizing: claim.resizing.map(|resizing| text::inert(&text::clip(&resizing.words, 200))),
    }
}

fn resizing(status: &PersistentVolumeClaimStatus) -> Option<Resizing> {
    let stage = status.allocated_resource_statuses.as_ref().and_then(|stages| stages.get("storage"));
    let conditions = status.conditions.iter().flatten().filter(|it| it.status == "True" && it.type_.contains("Resiz"));
    let condition = conditions.max_by_key(|condition| condition.type_.ends_with("Error"));
    let words = condition.map(|it| non_empty(&it.message).unwrap_or_else(|| it.type_.clone())).or(stage.cloned())?;
    Some(Resizing { words, is_infeasible: stage.is_some_and(|stage| stage.ends_with("Infeasible")) })
}

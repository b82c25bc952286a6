//! Leads each volume that has `from` to its owner's claim.

use super::draft::stored;
use crate::{
    model::{
        definition::{Definition, Mistake, VolumeOwner},
        name::Id,
        release::{Identity, Volume},
    },
    render::volumes::Claim,
};

/// `own` is the identity of the definition's service.
pub(super) fn resolve(definition: &Definition, own: &Identity) -> Result<Vec<Volume>, Mistake> {
    let mut volumes: Vec<Volume> = stored(&definition.service.volumes);
    for (at, volume) in volumes.iter_mut().enumerate() {
        let Some(id) = &volume.from else { continue };
        let mistake = |reason: String| Mistake::new(format!("volumes[{at}].from"), reason);
        let VolumeOwner { name, kind, .. } = owner(definition, id, &volume.name).map_err(mistake)?;
        let identity = Identity { service_id: id.clone(), name: name.clone(), kind: *kind, ..own.clone() };
        let claim = Claim::new(volume, &identity).name;
        volume.claim = Some(claim.parse().map_err(|_| mistake(format!("{claim} is no name of a claim")))?);
    }
    Ok(volumes)
}

/// Another tenant's service gets the same words as one that doesn't exist.
fn owner<'a>(definition: &'a Definition, id: &Id, volume: &Id) -> Result<&'a VolumeOwner, String> {
    match definition.volume_owners.iter().find(|owner| owner.id == *id) {
        None => Err(format!("tenant {} has no service {id}", definition.tenant.id)),
        Some(owner) if owner.shared.contains(volume) => Ok(owner),
        Some(_) => Err(format!("service {id} has no volume {volume} of `type: shared` whose claim is its own")),
    }
}

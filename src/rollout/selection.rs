//! What a removal is after.

use std::{collections::BTreeSet, time::Duration};

use super::{CleanUp, Goal};
use crate::{
    model::{
        kind::{Key, Kind},
        labels::Part,
        name::Id,
    },
    store::{Object, Owner},
};

/// Some objects of a service or a tenant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// `None` for the task's service.
    pub tenant: Option<Id>,
    pub namespaces: BTreeSet<String>,
    /// `None` for all parts.
    pub part: Option<Part>,
    spared: Vec<Key>,
    spares_claims: bool,
    /// Those of tasks, which outlast a stop.
    spares_jobs: bool,
}

impl Selection {
    /// For objects whose release is not known.
    pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);

    pub fn everything(tenant: Option<Id>, namespaces: BTreeSet<String>) -> Self {
        Self { tenant, namespaces, ..Self::default() }
    }

    pub fn of_clean_up(clean_up: &CleanUp, namespaces: BTreeSet<String>) -> Self {
        Self { spares_claims: clean_up.spares_claims, ..Self::everything(clean_up.tenant.clone(), namespaces) }
    }

    /// One part of the task's service.
    pub fn of_part(namespace: &str, part: Part) -> Self {
        Self { namespaces: [namespace.to_owned()].into(), part: Some(part), ..Self::default() }
    }

    /// All but what a closed service keeps. One that has no namespace has no objects.
    pub fn unwanted(owner: Option<&Owner>, closed: Option<&Goal>) -> Self {
        Self {
            tenant: None,
            part: None,
            namespaces: owner.iter().map(|owner| owner.namespace.clone()).collect(),
            spared: closed.iter().flat_map(|goal| goal.keys()).map(|(key, _)| key.clone()).collect(),
            spares_claims: true,
            spares_jobs: true,
        }
    }

    pub fn with_jobs(self) -> Self {
        Self { spares_jobs: false, ..self }
    }

    pub fn includes(&self, object: &Object) -> bool {
        let is_spared = (self.spares_claims && object.key.kind == Kind::PersistentVolumeClaim)
            || (self.spares_jobs && object.part == Some(Part::Job))
            || self.spared.contains(&object.key);
        let is_of_part = self.part.is_none() || self.part == object.part;
        self.namespaces.contains(&object.key.namespace) && is_of_part && !is_spared
    }
}

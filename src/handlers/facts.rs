//! What a handler can ask for, beyond its service's snapshot and view.

use std::collections::BTreeSet;

use super::{Result, Undecided};
use crate::{
    db::{ledger::Member, services::Historic},
    model::{
        name::Id,
        release::{Identity, Numbered, PodDns},
    },
    render::imports::Exports,
    rollout::Selection,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    PodDns,
    History,
    Release(i32),
    /// Which of these services, in that namespace, the task's own must wait for.
    Dependencies {
        namespace: String,
        candidates: Vec<String>,
    },
    /// What that service's dependencies export now, and those `sources` that it once had.
    Exports {
        of: Identity,
        sources: Vec<Id>,
    },
    /// Whether a live list shows any of these objects.
    Leftovers(Selection),
    /// The tenants that the service's objects name, in any namespace.
    LabelledTenants,
    Namespace(Id),
    Certificate(Id),
    Members,
    Prerequisites,
}

/// The answer to each [`Need`] that has been met. A handler has each kind of need only once.
#[derive(Debug, Default)]
pub struct Facts {
    pub pod_dns: Option<Option<PodDns>>,
    pub history: Option<Vec<Historic>>,
    pub release: Option<Option<Numbered>>,
    pub unready_dependencies: Option<Vec<String>>,
    pub exports: Option<Exports>,
    pub has_leftovers: Option<bool>,
    pub labelled_tenants: Option<BTreeSet<String>>,
    pub namespace: Option<Option<String>>,
    pub has_certificate: Option<bool>,
    pub members: Option<Vec<Member>>,
    pub unmet_prerequisites: Option<Vec<Member>>,
}

impl Need {
    /// The fact that answers this need. If it isn't known yet, the handler stops and asks for it.
    pub(super) fn met_by<T>(self, fact: &Option<T>) -> Result<&T> {
        fact.as_ref().ok_or(Undecided::Needs(self))
    }
}

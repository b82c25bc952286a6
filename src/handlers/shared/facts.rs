//! What a handler can ask for, beyond its service's snapshot and view.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;

use crate::{
    compose::{entrance::Entrance, imports::Exports},
    controller::Decision,
    db::{
        apps::{AppHistory, CohortEnd},
        kept::LaterUpgrade,
        ledger::Member,
        runs::Preparation,
        services::Historic,
    },
    model::{
        address::Address,
        answers::{Answer, Question},
        cluster_addresses::Obstacle,
        cohort::Move,
        image::Lookups,
        kind::Key,
        labels::Part,
        name::{Id, Image},
        outcome::Outcome,
        quota::room::Room,
        release::{Identity, Numbered, PodDns, PodSpec, Release, Surroundings},
        siblings::Siblings,
    },
    rollout::Selection,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    PodDns,
    History,
    Release(i32),
    /// The newest good release up to that one.
    GoodRelease(i32),
    /// Which of these services, in that namespace, the task's own must wait for.
    Dependencies {
        namespace: String,
        candidates: Vec<String>,
    },
    /// Which of the service's dependencies, in that namespace, are on their way up.
    StartingDependencies {
        namespace: String,
    },
    /// What each of these pods answers to its question.
    Answers(Vec<(Key, Question)>),
    /// What that service's dependencies export now, and those `sources` that it once had.
    Exports {
        of: Box<Identity>,
        sources: Vec<Id>,
    },
    /// Whether a live list shows any of these objects.
    Leftovers(Selection),
    /// The tenants that the service's objects name, in any namespace.
    LabelledTenants,
    Namespace(Id),
    Certificate(Id),
    /// Whether the namespace has all that such a pod borrows, and what it is like.
    Surroundings {
        namespace: String,
        spec: Box<PodSpec>,
    },
    /// Why such pods can't have a disruption budget, if they can't.
    BudgetObstacle {
        namespace: String,
        pod_labels: BTreeMap<String, String>,
    },
    /// What the quotas of that namespace leave for the task's service.
    Room {
        namespace: String,
    },
    /// Which of these endpoints of a service in that namespace lead where they may not.
    EndpointObstacles {
        namespace: String,
        addresses: Vec<Address>,
    },
    /// Why the tenant can't have that namespace, if it can't.
    NamespaceRefusal {
        tenant: Id,
        namespace: String,
    },
    /// The places of the service's secrets that the pool has no key for.
    UnsealableSecrets,
    /// The Secret of a release that can't be opened, as the cluster has it.
    LiveSecret(Key),
    /// Whether that object exists, and is not the service's own.
    IsSomeoneElses(Key),
    /// The services whose rows depend on this one.
    Dependants,
    /// The services that have one of this one's volumes.
    VolumeUsers,
    /// What bears on the HTTP rules of this outline. `is_new` says that they are not in force yet.
    Entrance {
        of: Box<Release>,
        is_new: bool,
    },
    /// The tenant's other services on these domains.
    Siblings {
        of: Box<Identity>,
        domains: Vec<String>,
    },
    /// What has been run for the service, and by this task.
    Preparation,
    /// The last upgrade that stands behind this task.
    LaterUpgrade,
    /// The builds that these tags stand for.
    Lookups(Tags),
    Members,
    Prerequisites,
    /// How the apps of this group have fared.
    CohortEnds,
    App {
        tenant: Id,
        app: Id,
    },
    /// What keeps that app from being released, if anything.
    AppFault {
        tenant: String,
        app: String,
    },
    /// The earlier group that is still releasing this member's app, if any.
    EarlierRelease,
    /// Whether the service came to its app with a build on which that went back.
    JoinedInVain,
    /// The releases of the app that this member's group rolls back.
    AppHistory,
    /// Why the API server would refuse that change, if it would.
    Refusal(Box<Trial>),
}

/// A change, as far as the API server can judge it beforehand.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub release: Release,
    pub open: bool,
    pub parts: Vec<Part>,
    pub applies_policy: bool,
}

/// Some images of a pod, and where that gets its pull secrets.
#[derive(Clone, Debug, PartialEq)]
pub struct Tags {
    pub images: BTreeSet<Image>,
    pub namespace: String,
    pub account: Option<String>,
}

impl Tags {
    pub fn of(release: &Release, images: BTreeSet<Image>) -> Self {
        let account = release.pod_spec().and_then(|spec| spec.options.service_account.as_ref());
        Self { images, namespace: release.identity.namespace.to_string(), account: account.map(ToString::to_string) }
    }
}

/// The answer to each [`Need`] that has been met. A handler has each kind of need only once.
#[derive(Default)]
pub struct Facts {
    pub room: Option<Room>,
    pub budget_obstacle: Option<Option<String>>,
    pub surroundings: Option<std::result::Result<Surroundings, Outcome>>,
    pub endpoint_obstacles: Option<Vec<(Address, Obstacle)>>,
    pub namespace_refusal: Option<Option<Outcome>>,
    pub unsealable_secrets: Option<Vec<String>>,
    pub live_secret: Option<Option<Box<core::Secret>>>,
    pub volume_users: Option<Vec<String>>,
    pub dependants: Option<Vec<String>>,
    pub entrance: Option<std::result::Result<Entrance, Outcome>>,
    pub siblings: Option<Siblings>,
    pub is_someone_elses: Option<bool>,
    pub pod_dns: Option<Option<PodDns>>,
    pub history: Option<Vec<Historic>>,
    pub release: Option<Option<Numbered>>,
    pub good_release: Option<Option<Numbered>>,
    pub unready_dependencies: Option<Vec<String>>,
    pub starting_dependencies: Option<Vec<String>>,
    pub answers: Option<Vec<Answer>>,
    pub exports: Option<Exports>,
    pub has_leftovers: Option<bool>,
    pub labelled_tenants: Option<BTreeSet<String>>,
    pub namespace: Option<Option<String>>,
    pub has_certificate: Option<bool>,
    pub preparation: Option<Preparation>,
    pub later_upgrade: Option<LaterUpgrade>,
    pub lookups: Option<Lookups>,
    pub members: Option<Vec<Member>>,
    pub unmet_prerequisites: Option<Vec<Member>>,
    pub cohort_ends: Option<Vec<CohortEnd>>,
    pub has_app: Option<bool>,
    pub app_fault: Option<Option<String>>,
    pub earlier_release: Option<Option<String>>,
    pub joined_in_vain: Option<bool>,
    pub app_history: Option<AppHistory>,
    pub refusal: Option<Option<Outcome>>,
}

/// Why a handler stops short of its controller.
#[derive(Debug)]
pub enum Undecided {
    /// A guard ends the task.
    Ends(Outcome),
    Needs(Need),
    Early(String),
    Moves(Move),
}

impl From<Outcome> for Undecided {
    fn from(outcome: Outcome) -> Self {
        Self::Ends(outcome)
    }
}

pub type Result<T = Decision> = std::result::Result<T, Undecided>;

impl Need {
    /// The fact that answers this need. If it isn't known yet, the handler stops and asks for it.
    pub(in crate::handlers) fn met_by<T>(self, fact: &Option<T>) -> Result<&T> {
        fact.as_ref().ok_or(Undecided::Needs(self))
    }
}

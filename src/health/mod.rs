//! What a worker depends on, and which of it is missing.

pub mod stalls;

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::stalls::Stalls;
use crate::model::kind::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requirement {
    Database,
    Broker,
    /// The broker takes what we publish, which it doesn't during an alarm.
    Publishing,
    Cluster,
    /// The account has every right in the cluster that a worker needs.
    Rights,
    /// The cluster that answers is the one that the pool has on record for this worker's id. The watches wait for that.
    Identity,
    /// The worker has the key that the pool seals with.
    SecretKey,
    Watch(Kind),
    /// A source or sink of the mirror. It is logged, and holds back neither tasks nor readiness.
    Mirror(String),
}

impl Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Database => f.write_str("database"),
            Self::Broker => f.write_str("broker"),
            Self::Publishing => f.write_str("broker (publishing)"),
            Self::Cluster => f.write_str("cluster"),
            Self::Rights => f.write_str("cluster (rights)"),
            Self::Identity => f.write_str("the pool's cluster"),
            Self::SecretKey => f.write_str("the pool's key"),
            Self::Watch(kind) => write!(f, "store ({kind:?})"),
            Self::Mirror(name) => write!(f, "mirror ({name})"),
        }
    }
}

const STARTING: &str = "not connected yet";

/// Each requirement that isn't met, and why.
#[derive(Clone, Debug)]
pub struct Missing(BTreeMap<Requirement, String>);

impl Missing {
    pub fn has(&self, requirement: &Requirement) -> bool {
        self.0.contains_key(requirement)
    }

    pub fn without(&self, requirement: &Requirement) -> Self {
        let mut others = self.0.clone();
        others.remove(requirement);
        Self(others)
    }

    pub fn store_is_ready(&self) -> bool {
        !self.0.keys().any(|requirement| {
            matches!(requirement, Requirement::Cluster | Requirement::Identity | Requirement::Watch(_))
        })
    }

    pub fn database_is_up(&self) -> bool {
        !self.has(&Requirement::Database)
    }

    /// Recording a task may take sealing its password.
    pub fn can_record(&self) -> bool {
        self.database_is_up() && !self.has(&Requirement::SecretKey)
    }

    /// Tasks need no broker: they can be claimed from SQL, and their events wait in the outbox.
    pub fn can_work(&self) -> bool {
        self.store_is_ready() && self.cluster_serves_us() && self.can_record()
    }

    /// Whether the cluster answers, and lets this worker do all that it needs to.
    pub fn cluster_serves_us(&self) -> bool {
        !self.has(&Requirement::Cluster) && !self.has(&Requirement::Rights)
    }

    /// One line for each requirement that makes the worker unready.
    pub fn lines(&self) -> Vec<String> {
        // A requirement is left out where the lack of another explains it. The mirror makes no worker unready.
        let is_left_out = |requirement: &Requirement| match requirement {
            Requirement::Watch(_) => {
                [Requirement::Cluster, Requirement::Rights, Requirement::Identity, Requirement::Database]
                    .iter()
                    .any(|requirement| self.has(requirement))
            }
            Requirement::Identity => !self.cluster_serves_us(),
            Requirement::Rights => self.has(&Requirement::Cluster),
            Requirement::Publishing => self.has(&Requirement::Broker),
            Requirement::Broker => self.has(&Requirement::SecretKey),
            Requirement::Mirror(_) => true,
            Requirement::Database | Requirement::Cluster | Requirement::SecretKey => false,
        };
        self.0
            .iter()
            .filter(|(requirement, _)| !is_left_out(requirement))
            .map(|(requirement, reason)| format!("{requirement}: {reason}"))
            .collect()
    }
}

pub struct Health {
    missing: watch::Sender<Missing>,
    pub stalls: Arc<Stalls>,
    last_contact_with_cluster: Mutex<Timestamp>,
}

impl Default for Health {
    fn default() -> Self {
        let requirements = [Requirement::Database, Requirement::Broker, Requirement::Cluster, Requirement::Rights]
            .into_iter()
            .chain(Kind::ALL.iter().copied().map(Requirement::Watch));
        let missing = Missing(requirements.map(|requirement| (requirement, STARTING.into())).collect());
        Self {
            missing: watch::Sender::new(missing),
            stalls: Arc::default(),
            last_contact_with_cluster: Mutex::default(),
        }
    }
}

impl Health {
    /// Logs only a change, so an outage of any length is two lines.
    pub fn report(&self, requirement: Requirement, result: Result<(), impl Display>) {
        if requirement == Requirement::Cluster && result.is_ok() {
            *self.last_contact_with_cluster.lock() = Timestamp::now();
        }
        self.missing.send_if_modified(|missing| {
            // One line for the cluster stands for all of its watches.
            let quiet = matches!(requirement, Requirement::Watch(_)) && missing.has(&Requirement::Cluster);
            let before = match &result {
                Ok(()) => missing.0.remove(&requirement),
                Err(reason) => missing.0.insert(requirement.clone(), reason.to_string()),
            };
            // Whoever grants a right, or ends what a migration waits for, must learn of the next thing in the way.
            let has_stages = matches!(requirement, Requirement::Rights | Requirement::Database);
            match (&result, before.as_deref()) {
                _ if quiet => {}
                (Err(reason), None | Some(STARTING)) => tracing::warn!("{requirement} is unavailable: {reason}"),
                (Err(reason), Some(earlier)) if has_stages && reason.to_string() != earlier => {
                    tracing::warn!("{requirement} is unavailable: {reason}")
                }
                (Ok(()), Some(_)) if !matches!(requirement, Requirement::Watch(_)) => {
                    tracing::info!("{requirement} is available")
                }
                _ => {}
            }
            before.is_some() != result.is_err()
        });
    }

    /// The store is not ready until every kind has been listed again. That is no fault, and isn't logged.
    pub fn expect_new_lists(&self) {
        let watches = Kind::ALL.iter().map(|&kind| (Requirement::Watch(kind), STARTING.to_owned()));
        self.missing.send_modify(|missing| missing.0.extend(watches));
    }

    pub fn last_contact_with_cluster(&self) -> Timestamp {
        *self.last_contact_with_cluster.lock()
    }

    pub fn missing(&self) -> watch::Ref<'_, Missing> {
        self.missing.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Missing> {
        self.missing.subscribe()
    }

    pub async fn until(&self, condition: impl FnMut(&Missing) -> bool) {
        _ = self.subscribe().wait_for(condition).await;
    }

    /// Waits until the database has been up for that long, counting from now at the earliest. After an outage every
    /// worker looks gone, until it has had time for a heartbeat.
    pub async fn until_database_stays_up(&self, span: Duration) {
        loop {
            self.until(Missing::database_is_up).await;
            let outage = self.until(|missing| !missing.database_is_up());
            if tokio::time::timeout(span, outage).await.is_err() {
                return;
            }
        }
    }

    /// Returns when a requirement goes from met to unmet.
    pub async fn loss_of(&self, requirement: Requirement) {
        self.until(|missing| !missing.has(&requirement)).await;
        self.until(|missing| missing.has(&requirement)).await;
    }
}

//! What a worker depends on, and which of it is missing.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
};

use tokio::sync::watch;

use crate::model::kind::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Database,
    Broker,
    /// The broker takes what we publish, which it doesn't during an alarm.
    Publishing,
    Cluster,
    /// The cluster that answers is the one that the pool has on record. The watches wait for that.
    Identity,
    Watch(Kind),
    /// A source or sink of the mirror. It is logged, and holds back neither tasks nor readiness.
    Mirror(String),
}

impl Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Database => f.write_str("database"),
            Self::Broker => f.write_str("broker"),
            Self::Publishing => f.write_str("broker (publishing)"),
            Self::Cluster => f.write_str("cluster"),
            Self::Identity => f.write_str("the pool's cluster"),
            Self::Watch(kind) => write!(f, "store ({kind:?})"),
            Self::Mirror(name) => write!(f, "mirror ({name})"),
        }
    }
}

const STARTING: &str = "not connected yet";

/// Each need that isn't met, and why.
#[derive(Clone, Debug)]
pub struct Missing(BTreeMap<Need, String>);

impl Missing {
    pub fn has(&self, need: &Need) -> bool {
        self.0.contains_key(need)
    }

    pub fn store_is_ready(&self) -> bool {
        !self.0.keys().any(|need| matches!(need, Need::Cluster | Need::Identity | Need::Watch(_)))
    }

    pub fn database_is_up(&self) -> bool {
        !self.has(&Need::Database)
    }

    /// Tasks need no broker: they can be claimed from SQL, and their events wait in the outbox.
    pub fn can_work(&self) -> bool {
        self.store_is_ready() && self.database_is_up()
    }

    /// One line for each need that makes the worker unready.
    pub fn lines(&self) -> Vec<String> {
        // A need is left out where the lack of another explains it. The mirror makes no worker unready.
        let is_left_out = |need: &Need| match need {
            Need::Watch(_) => [Need::Cluster, Need::Identity, Need::Database].iter().any(|need| self.has(need)),
            Need::Identity => self.has(&Need::Cluster),
            Need::Publishing => self.has(&Need::Broker),
            Need::Mirror(_) => true,
            Need::Database | Need::Broker | Need::Cluster => false,
        };
        self.0.iter().filter(|(need, _)| !is_left_out(need)).map(|(need, reason)| format!("{need}: {reason}")).collect()
    }
}

pub struct Health(watch::Sender<Missing>);

impl Default for Health {
    fn default() -> Self {
        let needs =
            [Need::Database, Need::Broker, Need::Cluster].into_iter().chain(Kind::ALL.iter().copied().map(Need::Watch));
        Self(watch::Sender::new(Missing(needs.map(|need| (need, STARTING.into())).collect())))
    }
}

impl Health {
    /// Logs only a change, so an outage of any length is two lines.
    pub fn report(&self, need: Need, result: Result<(), impl Display>) {
        self.0.send_if_modified(|missing| {
            // One line for the cluster stands for all of its watches.
            let quiet = matches!(need, Need::Watch(_)) && missing.has(&Need::Cluster);
            let before = match &result {
                Ok(()) => missing.0.remove(&need),
                Err(reason) => missing.0.insert(need.clone(), reason.to_string()),
            };
            match (&result, before.as_deref()) {
                _ if quiet => {}
                (Err(reason), None | Some(STARTING)) => tracing::warn!("{need} is unavailable: {reason}"),
                (Ok(()), Some(_)) if !matches!(need, Need::Watch(_)) => tracing::info!("{need} is available"),
                _ => {}
            }
            before.is_some() != result.is_err()
        });
    }

    /// The store is not ready until every kind has been listed again. That is no fault, and isn't logged.
    pub fn expect_new_lists(&self) {
        let watches = Kind::ALL.iter().map(|&kind| (Need::Watch(kind), STARTING.to_owned()));
        self.0.send_modify(|missing| missing.0.extend(watches));
    }

    pub fn missing(&self) -> watch::Ref<'_, Missing> {
        self.0.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Missing> {
        self.0.subscribe()
    }

    pub async fn until(&self, condition: impl FnMut(&Missing) -> bool) {
        _ = self.subscribe().wait_for(condition).await;
    }

    /// Returns when a need goes from met to unmet.
    pub async fn loss_of(&self, need: Need) {
        self.until(|missing| !missing.has(&need)).await;
        self.until(|missing| missing.has(&need)).await;
    }
}

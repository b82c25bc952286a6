//! Keeps a worker's health up to date on whether the cluster answers, and grants it every right that it needs.

use std::time::Duration;

use super::Cluster;
use crate::health::{Health, Requirement};

const PING_INTERVAL: Duration = Duration::from_secs(3);
/// With [`RETRY`] and the 5 s that a review may take, a right that is taken away shows within 15 s.
const RIGHTS_INTERVAL: Duration = Duration::from_secs(9);
/// While the cluster doesn't answer, or a right is lacking.
const RETRY: Duration = Duration::from_secs(1);

pub struct Monitor<'a> {
    pub cluster: &'a Cluster,
    pub health: &'a Health,
    pub uses_gateway: bool,
}

impl Monitor<'_> {
    /// Runs for ever.
    pub async fn run(&self) {
        tokio::join!(self.keep_pinging(), self.keep_checking_rights());
    }

    /// A watch that hears nothing can't tell a quiet cluster from a dead one.
    async fn keep_pinging(&self) {
        loop {
            let result = self.cluster.ping().await;
            let pause = if result.is_ok() { PING_INTERVAL } else { RETRY };
            self.health.report(Requirement::Cluster, result);
            tokio::time::sleep(pause).await;
        }
    }

    async fn keep_checking_rights(&self) {
        let lacks_rights = || self.health.missing().has(&Requirement::Rights);
        loop {
            self.health.until(|missing| !missing.has(&Requirement::Cluster)).await;
            // This keeps the answer at hand, so that no task has to ask.
            _ = self.cluster.has_karpenter().await;
            match self.cluster.lacking_rights(self.uses_gateway).await {
                Ok(lacking) => self.health.report(Requirement::Rights, lacking.map_or(Ok(()), Err)),
                Err(error) if lacks_rights() => {
                    self.health.report(Requirement::Rights, Err(format!("they can't be checked: {error}")));
                }
                // A review that fails takes no right away.
                Err(_) => {}
            }
            if !lacks_rights() {
                // A task that is denied something may be the first to find a right gone.
                let found_lacking = self.health.until(|missing| missing.has(&Requirement::Rights));
                _ = tokio::time::timeout(RIGHTS_INTERVAL, found_lacking).await;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

//! A worker's publishing connection. It is kept apart from the consuming ones, because during an
//! alarm the broker stops reading a connection that publishes, acknowledgements included.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};

use super::{Broker, Error, Link, Result};
use crate::{
    health::{Health, Requirement},
    net::backoff::Backoff,
};

#[derive(Default)]
pub struct Publisher {
    link: watch::Sender<Option<Arc<Link>>>,
    suspect: Notify,
}

impl Publisher {
    /// The link, unless it is down or blocked.
    pub fn link(&self) -> Option<Arc<Link>> {
        self.link.borrow().clone().filter(|link| link.is_open() && !link.is_blocked())
    }

    /// Passes a result through, and after a failure has the link made anew, with its queues.
    pub fn checked<T>(&self, result: Result<T>) -> Result<T> {
        if matches!(result, Err(Error::Unavailable(_) | Error::Unroutable)) {
            self.suspect.notify_waiters();
        }
        result
    }

    pub async fn run(&self, broker: &Broker, health: &Health) {
        let mut backoff = Backoff::default();
        loop {
            match open(broker).await {
                Ok(link) => {
                    backoff.reset();
                    self.keep(Arc::new(link), health).await;
                }
                Err(error) => health.report(Requirement::Publishing, Err(error)),
            }
            backoff.sleep().await;
        }
    }

    async fn keep(&self, link: Arc<Link>, health: &Health) {
        self.link.send_replace(Some(link.clone()));
        while link.is_open() {
            let alarm = "the broker has a memory or disk alarm, so events wait in the database";
            health.report(Requirement::Publishing, if link.is_blocked() { Err(alarm) } else { Ok(()) });
            let suspected = tokio::time::timeout(Duration::from_millis(500), self.suspect.notified()).await.is_ok();
            // A new connection would only be blocked too.
            if suspected && !link.is_blocked() {
                break;
            }
        }
        self.link.send_replace(None);
        link.close().await;
    }
}

async fn open(broker: &Broker) -> Result<Link> {
    let link = broker.open_declared("publisher").await?;
    if let Err(forbidden) = link.check_writing().await {
        link.close().await;
        return Err(forbidden);
    }
    Ok(link)
}

//! Keeps `towline.service_status`, and through the outbox publishes each change of status.

use std::time::Duration;

use serde::Serialize;

use super::{
    Mirror,
    kubernetes::{ALL_SERVICES, Feed},
    lanes::{Action, Dirty},
};
use crate::{
    db,
    health::{Backoff, Missing},
    store::{
        Owner, View,
        status::{Status, status},
    },
};

const BATCH: usize = 500;
const PAUSE: Duration = Duration::from_millis(40);

#[derive(Serialize)]
struct Row<'a> {
    service_id: &'a str,
    #[serde(flatten)]
    status: Status,
}

impl Mirror {
    pub(super) async fn keep_statuses(&self, feed: &Feed, term: i64) {
        let Some(lane) = feed.statuses.iter().next() else { return };
        let mut backoff = Backoff::default();
        let write = async {
            loop {
                let batch = lane.take(BATCH).await;
                // A store that is half filled, or cut off, would call everything closed.
                self.watches.health.until(Missing::store_is_ready).await;
                if self.write_statuses(feed, &batch, term).await.is_err() {
                    batch.into_iter().for_each(|dirty| lane.push(dirty));
                    backoff.sleep().await;
                    continue;
                }
                backoff.reset();
                self.outbox.notify_one();
                tokio::time::sleep(PAUSE).await;
            }
        };
        let review = async {
            loop {
                tokio::time::sleep(self.timing.heartbeat).await;
                feed.statuses.mark(ALL_SERVICES.into(), Action::Heartbeat);
            }
        };
        tokio::join!(write, review);
    }

    async fn write_statuses(&self, feed: &Feed, batch: &[Dirty<String>], term: i64) -> db::Result<()> {
        let store = &self.watches.store;
        if batch.iter().any(|dirty| dirty.key == ALL_SERVICES) {
            let all = self.db.services_with_status().await?.into_iter().chain(store.service_ids());
            all.for_each(|service| feed.statuses.mark(service, Action::Update));
        }
        let services = Vec::from_iter(batch.iter().map(|dirty| &*dirty.key).filter(|service| *service != ALL_SERVICES));
        let placements = self.db.placements(&services).await?;
        let status_of = |service: &str| match placements.get(service) {
            Some(placement) => status(&store.view(&Owner::new(&placement.namespace, service)), placement.is_released),
            None => status(&View::default(), false),
        };
        let rows = Vec::from_iter(services.iter().map(|&service_id| Row { service_id, status: status_of(service_id) }));
        self.db.write_statuses(term, &rows).await
    }
}

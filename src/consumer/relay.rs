//! Carries events from the outbox to the broker. An event leaves the outbox only once the broker
//! has confirmed it, so it survives the death of its worker and any outage.

use std::time::Duration;

use super::Consumer;
use crate::{
    broker::{Route, json_properties},
    db::outbox::Outgoing,
    health::Need,
    telemetry::traces,
};

/// For the events of other workers that died, and of the command line.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Under load, this turns many small batches into a few large ones.
const PAUSE: Duration = Duration::from_millis(50);

impl Consumer {
    pub(super) async fn run_relay(&self) {
        loop {
            self.health().until(|missing| !missing.has(&Need::Database)).await;
            match self.relay().await {
                0 => {}
                100.. => continue,
                _ => tokio::time::sleep(PAUSE).await,
            }
            _ = tokio::time::timeout(POLL_INTERVAL, self.context.outbox.notified()).await;
        }
    }

    /// Before the worker exits, so that nobody has to wait for another to do it.
    pub(super) async fn flush(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), async { tokio::join!(self.send_tickets(), self.relay()) })
            .await;
    }

    /// Relays one batch, and returns how many events were confirmed.
    async fn relay(&self) -> usize {
        let Some(link) = self.publisher.link() else { return 0 };
        let mut sent = Vec::new();
        for Outgoing { id, routing_key, is_reply, payload, correlation_id, traceparent } in
            self.quick_db.take_events().await.unwrap_or_default()
        {
            let mut properties = json_properties(traceparent.as_deref().map(|value| (traces::HEADER, value)));
            if let Some(correlation_id) = correlation_id {
                properties = properties.with_correlation_id(correlation_id.into());
            }
            let route = if is_reply { Route::Reply(&routing_key) } else { Route::Event(&routing_key) };
            match self.publisher.checked(link.send(route, payload.as_bytes(), properties).await) {
                Ok(event) => {
                    sent.push(async move { self.publisher.checked(event.confirmed().await).ok().map(|()| id) })
                }
                Err(_) => break,
            }
        }
        let confirmed: Vec<i64> = futures::future::join_all(sent).await.into_iter().flatten().collect();
        if confirmed.is_empty() || self.quick_db.mark_sent(&confirmed).await.is_err() { 0 } else { confirmed.len() }
    }
}

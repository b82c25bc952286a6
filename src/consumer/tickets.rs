//! Publishes tickets. They are hints and are never reissued: a lost one costs a round of rescue.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    broker::{Queue, Route, Sent, json_properties, publisher::Publisher},
    db::ledger::Ticket,
    telemetry::traces,
};

/// More than this are dropped, so that a slow broker costs no memory.
const MAX_UNSENT: usize = 10_000;

#[derive(Default)]
pub(super) struct Tickets {
    unsent: Mutex<Vec<Ticket>>,
    added: Notify,
}

impl Tickets {
    /// Never waits for the broker.
    pub fn issue(&self, tickets: impl IntoIterator<Item = Ticket>) {
        let mut unsent = self.unsent.lock();
        let room = MAX_UNSENT - unsent.len();
        unsent.extend(tickets.into_iter().take(room));
        self.added.notify_one();
    }
}

pub(super) struct TicketSender<'a> {
    pub tickets: &'a Tickets,
    pub publisher: &'a Publisher,
    pub rescue_now: &'a Notify,
}

impl TicketSender<'_> {
    pub async fn run(&self) {
        loop {
            self.tickets.added.notified().await;
            self.send().await;
        }
    }

    pub async fn send(&self) {
        let unsent = std::mem::take(&mut *self.tickets.unsent.lock());
        let mut confirms = Vec::new();
        for Ticket { id, traceparent, queue } in unsent {
            let Some(link) = self.publisher.link() else {
                self.rescue_now.notify_one();
                break;
            };
            let properties = json_properties(traceparent.as_deref().map(|value| (traces::HEADER, value)));
            let payload = serde_json::json!({"id": id}).to_string();
            let sent =
                link.send(Route::Queue(Queue::of_tickets(queue.as_deref())), payload.as_bytes(), properties).await;
            confirms.extend(self.publisher.checked(sent).map(Sent::confirmed));
        }
        // lapin keeps every confirm that is dropped unawaited, for as long as the channel lives.
        for confirm in futures::future::join_all(confirms).await {
            _ = self.publisher.checked(confirm);
        }
    }
}

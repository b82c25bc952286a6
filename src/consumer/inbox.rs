//! Moves what `towline.enqueue()` has committed into the ledger. It needs no broker.

use std::time::Duration;

use tokio::sync::Notify;

use super::{intake_turn::IntakeTurn, recorder::Recorder};
use crate::{
    db::{self, Db, intake::ArrivalSource},
    health::{Health, Missing},
};

/// For notifications that never arrive.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Behind a pooler there are none at all.
const POOLED_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A listener can't tell a quiet connection from a dead one, so it is replaced after this much quiet.
const LISTENER_LIFE: Duration = Duration::from_secs(60);

struct InboxTable;

impl ArrivalSource for InboxTable {
    fn subscription(&self) -> Option<&str> {
        None
    }

    /// Any worker may record a row, because deleting it settles who was first.
    async fn is_active(&self, _: &str) -> bool {
        true
    }
}

pub(super) struct Inbox<'a> {
    pub db: &'a Db,
    pub quick_db: &'a Db,
    pub health: &'a Health,
    pub turn: &'a IntakeTurn,
}

impl Inbox<'_> {
    pub async fn run(&self, mut recorder: Recorder<'_>) {
        let (db, mail) = (self.db, Notify::new());
        let listen = async {
            loop {
                match db.listen_to_inbox().await {
                    Ok(Some(mut listener)) => {
                        while let Ok(Ok(Some(_))) = tokio::time::timeout(LISTENER_LIFE, listener.try_recv()).await {
                            mail.notify_one();
                        }
                    }
                    Ok(None) => {
                        tokio::time::sleep(POOLED_POLL_INTERVAL).await;
                        mail.notify_one();
                    }
                    Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
                }
            }
        };
        let collect = async {
            loop {
                self.turn.until_ours().await;
                self.health.until(Missing::can_record).await;
                if let Err(error) = self.empty_inbox(&mut recorder).await {
                    recorder.note_failure(&error);
                }
                _ = tokio::time::timeout(POLL_INTERVAL, mail.notified()).await;
            }
        };
        tokio::join!(listen, collect);
    }

    /// When another worker is found to be at it too, this one leaves the rest to that.
    async fn empty_inbox(&self, recorder: &mut Recorder<'_>) -> db::Result<()> {
        while self.turn.is_ours() && self.quick_db.has_inbox_rows().await? {
            let mut arrivals = recorder.watch("read a batch", self.db.read_inbox()).await?;
            while !arrivals.is_empty() {
                let Some(recorded) = recorder.record_some(&mut arrivals, &InboxTable).await? else { return Ok(()) };
                // No dead letter speaks for these, and one whose id was taken has no row either.
                for (position, reason) in &recorded.refused {
                    let task = arrivals[*position].message.envelope.id.as_deref();
                    tracing::warn!(task, "a task from the inbox was refused: {reason}");
                }
                arrivals.drain(..recorded.taken);
            }
        }
        recorder.note_idle();
        Ok(())
    }
}

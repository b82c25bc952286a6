//! `towline dead`. It reads the queue itself, and never prints a letter, which may hold a password.

use lapin::message::Delivery;
use serde::Serialize;

use super::{
    Session, Verdict,
    args::Dead,
    output::{or_dash, table},
};
use crate::{
    broker::{Link, Queue, dead, header},
    model::{message::Message, text},
};

#[derive(Serialize)]
struct Letter {
    id: Option<String>,
    r#type: Option<String>,
    service_id: Option<String>,
    bytes: usize,
    reason: Option<String>,
    #[serde(skip)]
    is_worn: bool,
}

impl Letter {
    fn of(letter: &Delivery) -> Self {
        let Delivery { data, properties, .. } = letter;
        let envelope = Message::decode(data, properties.message_id().as_ref().map(|id| id.as_str())).envelope;
        Self {
            id: envelope.id,
            r#type: envelope.kind.map(|kind| kind.to_string()),
            service_id: envelope.service_id.map(|id| id.to_string()),
            bytes: data.len(),
            reason: dead::reason(letter),
            is_worn: dead::is_worn(letter),
        }
    }
}

impl Session {
    pub(super) async fn dead(&self, command: Dead) -> Verdict {
        let link = self.settings.broker()?.open("dead letters").await?;
        let (waiting, _) = link.inspect(Queue::Dead).await?;
        // These were read and not acknowledged, so closing the link returns them to the queue.
        let mut put_back = Vec::new();
        let result = match command {
            Dead::List { limit } => self.list_letters(&link, waiting.min(limit), &mut put_back).await,
            Dead::Replay { id } => self.replay_letters(&link, waiting, id.as_deref(), &mut put_back).await,
            Dead::Purge => self.purge_letters(&link).await,
        };
        link.close().await;
        if put_back.iter().any(|letter| letter.is_worn) {
            self.renew_letters().await?;
        }
        result.map(|()| true)
    }

    /// Under a policy with a delivery limit, the broker would drop the letters for being looked at. All go round, which
    /// keeps their order.
    async fn renew_letters(&self) -> anyhow::Result<()> {
        let link = self.settings.broker()?.open("dead letters").await?;
        let (waiting, _) = link.inspect(Queue::Dead).await?;
        for _ in 0..waiting {
            let Some(letter) = link.next_letter().await? else { break };
            link.renew(&letter).await?;
        }
        link.close().await;
        Ok(())
    }

    async fn list_letters(&self, link: &Link, count: u32, letters: &mut Vec<Letter>) -> anyhow::Result<()> {
        for _ in 0..count {
            letters.extend(link.next_letter().await?.as_ref().map(Letter::of));
        }
        let row = |it: &Letter| {
            [
                or_dash(it.id.as_ref()),
                or_dash(it.r#type.as_ref()),
                or_dash(it.service_id.as_ref()),
                it.bytes.to_string(),
                or_dash(it.reason.as_ref()),
            ]
        };
        self.out.show(&letters, || table(["ID", "TYPE", "SERVICE", "BYTES", "REASON"], letters.iter().map(row)));
        Ok(())
    }

    /// It takes no more than were there at the start, since those that are still bad come back.
    async fn replay_letters(
        &self,
        link: &Link,
        count: u32,
        only: Option<&str>,
        put_back: &mut Vec<Letter>,
    ) -> anyhow::Result<()> {
        let db = self.settings.checked_db().await?;
        let mut replayed = 0;
        for _ in 0..count {
            let Some(letter) = link.next_letter().await? else { break };
            let summary = Letter::of(&letter);
            if only.is_none() || summary.id.as_deref() == only {
                link.replay(&letter).await?;
                let letter_id = header(&letter.properties, dead::LETTER_ID).unwrap_or_default();
                db.unindex_dead_letters(Some(&letter_id)).await?;
                replayed += 1;
            } else {
                put_back.push(summary);
            }
        }
        anyhow::ensure!(replayed > 0 || only.is_none(), "no dead letter has that id");
        self.out.show(&serde_json::json!({"replayed": replayed}), || {
            format!("replayed {}", text::count(replayed, "letter"))
        });
        Ok(())
    }

    async fn purge_letters(&self, link: &Link) -> anyhow::Result<()> {
        let db = self.settings.checked_db().await?;
        let purged = link.purge_letters().await?;
        db.unindex_dead_letters(None).await?;
        self.out.show(&serde_json::json!({"purged": purged}), || format!("purged {}", text::count(purged, "letter")));
        Ok(())
    }
}

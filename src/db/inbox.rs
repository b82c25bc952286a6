//! Tasks that were queued through SQL, and have no place in line yet.

use sqlx::PgConnection;

use super::{
    Db, Result,
    intake::{Arrival, BATCH_BYTES, BATCH_MESSAGES, InboxRow, Origin},
};
use crate::model::{
    body_keys,
    message::{self, Message},
    task::Task,
};

const VOID: &str = "it was queued before the database was restored, so it may have run since; \
                    queue it again if it is still wanted";

/// Who queues a task, and why. Most of Towline's own tasks have none of this.
#[derive(Clone, Copy, Default)]
pub struct Sender<'a> {
    pub user: Option<&'a str>,
    pub retry_of: Option<&'a str>,
    pub event_id: Option<&'a str>,
    pub is_dry_run: bool,
}

impl Db {
    pub async fn has_inbox_rows(&self) -> Result<bool> {
        let oldest = sqlx::query_scalar!("select min(seq) from towline.inbox");
        Ok(self.run(async |db| oldest.fetch_one(db).await).await?.is_some())
    }

    /// The oldest batch. Its rows stay until they are recorded.
    pub async fn read_inbox(&self) -> Result<Vec<Arrival>> {
        let read = sqlx::query!(
            r#"select seq as "seq!", id as "id!", retry_of, bytes as "bytes!", message as "message!", fault, queued_for,
                      (select is_void from towline.inbox where seq = batch.seq),
                      (select left(username, 1024) from towline.inbox where seq = batch.seq) as username
               from towline.require_comparison(), towline.read_inbox($1, $2, $3) batch"#,
            BATCH_MESSAGES as i32,
            BATCH_BYTES as i64,
            message::MAX_BYTES as i64
        );
        let mut arrivals = Vec::new();
        for row in self.run(async |db| read.fetch_all(db).await).await? {
            let mut message = Message::decode(row.message.as_bytes(), Some(&row.id)).limited(row.bytes as usize);
            message.envelope.user = row.username;
            if let Some(fault) = row.fault {
                message.task = Err(fault);
            }
            if row.is_void == Some(true) {
                message.task = Err(VOID.into());
            }
            let origin = Origin { retry_of: row.retry_of, ..Origin::default() };
            // A row that was queued under an earlier version has none.
            let queued_for = row.queued_for.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
            let inbox_row = Some(InboxRow { seq: row.seq, queued_for });
            arrivals.push(Arrival { message, origin, inbox_row });
        }
        Ok(arrivals)
    }

    /// Queues a task through the inbox, and returns its id.
    pub async fn enqueue(&self, task: &Task, sender: Sender<'_>) -> Result<String> {
        self.run(async |db| enqueue(db, task, sender).await).await
    }
}

pub(super) async fn enqueue(db: &mut PgConnection, task: &Task, sender: Sender<'_>) -> sqlx::Result<String> {
    let mut body = task.body();
    body["event_id"] = sender.event_id.into();
    if sender.is_dry_run {
        body[body_keys::DRY_RUN] = true.into();
    }
    let insert = sqlx::query_scalar!(
        "insert into towline.inbox (type, body, retry_of, username)
         select $1, $2, $3, $4 from pg_notify('towline_inbox', '') returning id",
        task.kind().to_string(),
        body,
        sender.retry_of,
        sender.user
    );
    insert.fetch_one(db).await
}

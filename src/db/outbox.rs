//! Events on their way to the broker.

use super::{Db, Result};

const BATCH: i64 = 500;

#[derive(Debug)]
pub struct Outgoing {
    pub id: i64,
    pub routing_key: String,
    pub is_reply: bool,
    pub payload: String,
    pub correlation_id: Option<String>,
    pub traceparent: Option<String>,
}

impl Db {
    /// Takes the oldest events. Any that isn't marked as sent within 10 s is handed out again. Another cluster's are
    /// left to its own workers for a while, so that they don't depend on this one's link.
    pub async fn take_events(&self) -> Result<Vec<Outgoing>> {
        let take = sqlx::query_as!(
            Outgoing,
            r#"with taken as (
                   update towline.outbox set claimed_until = now() + interval '10 s'
                   where id = any(array(
                       select id from towline.outbox where claimed_until < now()
                          and (cluster_number is null or cluster_number = (select towline.cluster_number($2))
                               or created_at < now() - interval '3 s')
                       order by id limit $1 for update skip locked))
                   returning *)
               select id, routing_key, is_reply, payload::text as "payload!", correlation_id, traceparent
               from taken, towline.skip_flush() order by id"#,
            BATCH,
            self.cluster()
        );
        self.run(async |db| take.fetch_all(db).await).await
    }

    pub async fn mark_sent(&self, ids: &[i64]) -> Result<()> {
        let delete = sqlx::query!("delete from towline.outbox using towline.skip_flush() where id = any($1)", ids);
        self.run(async |db| delete.execute(db).await).await.map(drop)
    }

    /// Returns those that have now been refused at least that often. A reply is never among them, because
    /// sending it again bothers nobody else.
    pub async fn note_refusals(&self, ids: &[i64], most: i16) -> Result<Vec<i64>> {
        let note = sqlx::query_scalar!(
            r#"with noted as (update towline.outbox set refusals = refusals + 1
                              where id = any($1) and not is_reply returning id, refusals)
               select id as "id!" from noted where refusals >= $2"#,
            ids,
            most
        );
        self.run(async |db| note.fetch_all(db).await).await
    }
}

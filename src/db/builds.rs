//! What is known of the builds that tags stand for: from registries, and from running pods.

use std::time::Duration;

use serde::Serialize;

use super::{Db, Result, json};
use crate::model::{
    image::{Digest, Digests},
    name::Image,
    text,
};

pub enum Lookup {
    Answered(std::result::Result<Digest, String>),
    /// Someone is asking.
    UnderWay,
    /// The caller is to ask.
    Due(LookupKey),
}

/// Who shares an answer.
pub struct LookupKey {
    asker: i64,
    tenant_id: String,
}

/// What the pods of one revision run.
#[derive(Debug, Serialize)]
pub struct ReportedBuilds<'a> {
    pub service_id: &'a str,
    pub revision: String,
    pub digests: Digests,
}

impl Db {
    /// `is_early` says that the task's turn has not come yet.
    pub async fn begin_lookup(&self, task: &str, image: &Image, is_early: bool, patience: Duration) -> Result<Lookup> {
        let begin = sqlx::query!(
            r#"select asker as "asker!", tenant_id as "tenant_id!", is_own as "is_own!", digest, failure
               from towline.begin_lookup($1, $2, $3, make_interval(secs => $4))"#,
            task,
            &**image,
            is_early,
            patience.as_secs_f64()
        );
        let row = self.run(async |db| begin.fetch_one(db).await).await?;
        Ok(match (row.digest, row.failure) {
            (Some(digest), _) => Lookup::Answered(digest.parse()),
            (None, Some(failure)) => Lookup::Answered(Err(failure)),
            (None, None) if row.is_own => Lookup::Due(LookupKey { asker: row.asker, tenant_id: row.tenant_id }),
            (None, None) => Lookup::UnderWay,
        })
    }

    /// The first answer stays.
    pub async fn end_lookup(
        &self,
        key: &LookupKey,
        image: &Image,
        answer: &std::result::Result<Digest, String>,
    ) -> Result<()> {
        let end = sqlx::query!(
            "update towline.tag_lookups set digest = $4, failure = $5
             where (asker, tenant_id, image) = ($1, $2, $3) and digest is null and failure is null",
            key.asker,
            key.tenant_id,
            &**image,
            answer.as_deref().ok(),
            answer.as_ref().err().map(|failure| text::inert(failure))
        );
        self.run(async |db| end.execute(db).await).await.map(drop)
    }

    /// Gives the releases of those revisions the digests that they lack.
    pub async fn learn_builds(&self, reports: &[ReportedBuilds<'_>]) -> Result<()> {
        let learn = sqlx::query!("select from towline.learn_builds($1)", json(&reports));
        self.run(async |db| learn.execute(db).await).await.map(drop)
    }
}

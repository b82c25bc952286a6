//! The key that a pool seals with, and the secrets that it has while it lacks one.

use serde::Deserialize;

use super::{Db, Result, schema};

/// From the row of `towline.pool`.
#[derive(Debug, Deserialize)]
pub struct PoolKey {
    /// `None` until every live worker has had the same key.
    pub public_key: Option<String>,
    pub allows_plain_secrets: bool,
}

impl Db {
    pub async fn pool_key(&self) -> Result<PoolKey> {
        let read = sqlx::query_as!(PoolKey, "select public_key, allows_plain_secrets from towline.pool");
        self.run(async |db| read.fetch_one(db).await).await
    }

    /// It does nothing unless every live worker seals with that key.
    pub async fn record_key(&self, public_key: &str) -> Result<()> {
        let record = sqlx::query!("select from towline.record_key($1, $2)", public_key, schema::own_version());
        self.run(async |db| record.execute(db).await).await.map(drop)
    }

    /// Lets the workers record another key, though they can't open what was sealed so far.
    pub async fn forget_key(&self) -> Result<()> {
        let forget = sqlx::query!("update towline.pool set public_key = null");
        self.run(async |db| forget.execute(db).await).await.map(drop)
    }

    pub async fn allow_plain_secrets(&self, is_allowed: bool) -> Result<()> {
        let update = sqlx::query!("update towline.pool set allows_plain_secrets = $1", is_allowed);
        self.run(async |db| update.execute(db).await).await.map(drop)
    }

    /// Whether a definition, a release or a task holds a secret as plain text.
    pub async fn has_plain_secrets(&self) -> Result<bool> {
        let any = sqlx::query_scalar!(
            r#"select exists (select from towline.stored_secrets('{}') where not sealed and value <> '')
                   or exists (select from towline.unsealed_releases() join towline.releases using (service_id, number)
                              where not spec ? 'sealed') as "any!""#
        );
        self.run(async |db| any.fetch_one(db).await).await
    }

    /// The places of the secrets that a service's release would hold, and that a pool without a key must refuse.
    pub async fn new_secrets(&self, service: &str) -> Result<Vec<String>> {
        let places = sqlx::query_scalar!(r#"select place as "place!" from towline.new_secrets($1) place"#, service);
        self.run(async |db| places.fetch_all(db).await).await
    }
}

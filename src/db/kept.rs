//! The definition that a task keeps through its programs, and what stands behind a task whose own has changed.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Db, Result, ledger::LeaseId, parsed};
use crate::model::{
    keyring::Opener,
    outcome::{Code, Outcome},
    secret::Secret,
};

#[derive(Clone, Debug, Default, Deserialize)]
pub struct LaterUpgrade {
    /// Its type and id.
    pub task: Option<String>,
    /// There is none, but one may be among the tasks that have no place in line yet.
    pub is_unsettled: bool,
}

impl Db {
    pub async fn later_upgrade(&self, task: &str) -> Result<LaterUpgrade> {
        let later = sqlx::query_scalar!("select towline.later_upgrade($1)", task);
        parsed(self.run(async |db| later.fetch_one(db).await).await?)
    }

    /// False if the lease is lost.
    pub async fn keep_definition(&self, lease: &LeaseId, tenant: &str, definition: &RawValue) -> Result<bool> {
        let plain = Secret::from(definition.get());
        let sealed = if self.keys.seals() { self.keys.seal(tenant, &plain)? } else { None };
        let keep = sqlx::query_scalar!(
            r#"select towline.keep_definition($1, $2, $3, $4, $5) as "held!""#,
            lease.id,
            lease.worker_id,
            lease.token,
            sealed.as_ref().unwrap_or(&plain).expose(),
            sealed.is_some()
        );
        self.run(async |db| keep.fetch_one(db).await).await
    }

    /// The inner error is for one that can't be opened.
    pub async fn kept_definition(
        &self,
        task: &str,
        tenant: &str,
    ) -> Result<std::result::Result<Option<Box<RawValue>>, Outcome>> {
        let read = sqlx::query!("select definition, sealed from towline.kept_definitions where task_id = $1", task);
        let Some(row) = self.run(async |db| read.fetch_optional(db).await).await? else { return Ok(Ok(None)) };
        Ok(match (Opener::Keys { keys: &self.keys, tenant }).read(&row.definition.into(), row.sealed) {
            Ok(json) => Ok(Some(serde_json::from_str(json.expose())?)),
            Err(cause) => {
                Err(Outcome::failed(Code::SecretSealed, format!("the task's definition can't be opened: {cause}")))
            }
        })
    }
}

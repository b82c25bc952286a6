//! The definition that a task keeps through its programs, and what stands behind a task whose own has changed.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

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

    /// The tasks whose kept definition has a value that is not sealed under the first key.
    pub(super) async fn tasks_that_keep_old_seals(&self) -> Result<Vec<String>> {
        let keepers = sqlx::query!(
            r#"select id, tenant_id as "tenant_id!" from towline.kept_definitions join towline.tasks on id = task_id"#
        );
        let mut found = Vec::new();
        for task in self.run(async |db| keepers.fetch_all(db).await).await? {
            let Ok(Some(json)) = self.kept_definition(&task.id, &task.tenant_id).await? else { continue };
            let is_old = |value: &str| {
                let value = Secret::from(value);
                self.keys.open(&task.tenant_id, &value).is_ok() && !self.keys.has_sealed(&task.tenant_id, &value)
            };
            if serde_json::from_str(json.get()).is_ok_and(|definition| has_text(&definition, &is_old)) {
                found.push(task.id);
            }
        }
        Ok(found)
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

fn has_text(json: &Value, matches: &impl Fn(&str) -> bool) -> bool {
    match json {
        Value::String(text) => matches(text),
        Value::Array(items) => items.iter().any(|item| has_text(item, matches)),
        Value::Object(fields) => fields.values().any(|value| has_text(value, matches)),
        _ => false,
    }
}

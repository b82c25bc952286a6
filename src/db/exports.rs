//! What a service's dependencies export, for a task that takes nothing from its definition.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use serde_json::value::RawValue;

use super::{Db, Result, snapshot::MAX_DEFINITION_BYTES};
use crate::model::release::Identity;

impl Db {
    /// Reads the service's dependencies and `others` of its tenant, one at a time, and keeps only what
    /// `keep` makes of each and of the pool's salt. `keep` gets no JSON for one that is too large.
    pub async fn exports<T>(
        &self,
        service: &Identity,
        others: &[&str],
        keep: impl Fn(Option<&RawValue>, &str) -> T,
    ) -> Result<BTreeMap<String, T>> {
        let exporters = sqlx::query!(
            r#"select s.id::text as "id!", (select salt from towline.pool) as "salt!",
                      (select definition -> 'service'
                       from towline.read_definitions(array[s.id::text], '{exports}', $4))::text as service
               from towline.services s
               where s.id = any($3::text[] || array(select depends_on::text from towline.dependencies
                                                   where service_id = $1::text))
                 and s.tenant_id is not distinct from $2::text"#,
            &*service.service_id,
            &*service.tenant_id,
            others as &[&str],
            MAX_DEFINITION_BYTES
        );
        self.run(async |db| {
            let mut kept = BTreeMap::new();
            let mut rows = exporters.fetch(db);
            while let Some(row) = rows.try_next().await? {
                let json = row.service.and_then(|json| RawValue::from_string(json).ok());
                kept.insert(row.id, keep(json.as_deref(), &row.salt));
            }
            Ok::<_, sqlx::Error>(kept)
        })
        .await
    }
}

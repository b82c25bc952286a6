//! Which namespace is whose.

use std::collections::HashMap;

use super::{Db, Result};
use crate::model::name::Id;

impl Db {
    /// The namespace in a tenant's row, if it has one.
    pub async fn namespace(&self, tenant: &Id) -> Result<Option<String>> {
        let namespace = sqlx::query_scalar!("select namespace from towline.tenants where id = $1::text", &**tenant);
        self.run(async |db| namespace.fetch_optional(db).await).await
    }

    /// All in which a tenant may have objects, whether or not it still has a row.
    pub async fn namespaces_of(&self, tenant: &str) -> Result<Vec<String>> {
        let namespaces = sqlx::query_scalar!(
            r#"select towline.namespaces_of(towline.cluster_number($1), $2) as "namespaces!""#,
            self.cluster(),
            tenant
        );
        self.run(async |db| namespaces.fetch_one(db).await).await
    }

    pub async fn has_namespace_on_record(&self, tenant: &str) -> Result<bool> {
        let recorded = sqlx::query_scalar!(
            r#"select exists (select from towline.used_namespaces where tenant_id = $1)
                   or exists (select from towline.tenants where id = $1) as "recorded!""#,
            tenant
        );
        self.run(async |db| recorded.fetch_one(db).await).await
    }

    /// Whether the tenant used the namespace before that took its label, and the label isn't known to be there.
    pub async fn has_inherited(&self, tenant: &str, namespace: &str) -> Result<bool> {
        let inherited = sqlx::query_scalar!(
            "select is_inherited from towline.used_namespaces
             where namespace = $1 and tenant_id = $2 and cleared_at is null",
            namespace,
            tenant
        );
        Ok(self.run(async |db| inherited.fetch_optional(db).await).await?.unwrap_or(false))
    }

    /// All such tenants, each with its namespace.
    pub async fn inherited_namespaces(&self) -> Result<Vec<(String, String)>> {
        let inherited = sqlx::query!(
            "select tenant_id, namespace from towline.used_namespaces
             where is_inherited and cleared_at is null and cluster_number = (select towline.cluster_number($1))",
            self.cluster()
        );
        let rows = self.run(async |db| inherited.fetch_all(db).await).await?;
        Ok(rows.into_iter().map(|row| (row.tenant_id, row.namespace)).collect())
    }

    pub async fn end_inheritance(&self, namespace: &str) -> Result<()> {
        let end = sqlx::query!(
            "update towline.used_namespaces set is_inherited = false
             where namespace = $1 and cluster_number = (select towline.cluster_number($2))",
            namespace,
            self.cluster()
        );
        self.run(async |db| end.execute(db).await).await.map(drop)
    }

    /// By service, the namespace where its objects are or would be.
    /// One of which nothing is recorded is left out, as is one of another cluster.
    pub async fn placements(&self, services: &[&str]) -> Result<HashMap<String, String>> {
        let placements = sqlx::query!(
            r#"select id as "id!", namespace as "namespace!"
               from unnest($1::text[]) id, towline.namespace_of(id) namespace
               where namespace is not null
                 and ($2::text is null or towline.cluster_of_service(id) = (select towline.cluster_number($2)))"#,
            services as &[&str],
            self.cluster()
        );
        let rows = self.run(async |db| placements.fetch_all(db).await).await?;
        Ok(rows.into_iter().map(|row| (row.id, row.namespace)).collect())
    }

    pub async fn placement(&self, service: &str) -> Result<Option<String>> {
        Ok(self.placements(&[service]).await?.remove(service))
    }

    /// Each tenant that has a pull secret on record, with its namespace: of one tenant, or of all.
    pub async fn pull_secrets(&self, tenant: Option<&str>) -> Result<Vec<(String, String)>> {
        let recorded = sqlx::query!(
            "select tenant_id, namespace from towline.used_namespaces used
             where has_pull_secret and ($1::text is null or tenant_id = $1)
               and exists (select from towline.tenants where id = used.tenant_id and namespace = used.namespace)
               and ($2::text is null or cluster_number = (select towline.cluster_number($2)))
             order by 1",
            tenant,
            self.cluster()
        );
        let rows = self.run(async |db| recorded.fetch_all(db).await).await?;
        Ok(rows.into_iter().map(|row| (row.tenant_id, row.namespace)).collect())
    }

    /// So that deleting the tenant finds the namespace.
    pub async fn use_namespace(&self, tenant: &str, namespace: &str) -> Result<()> {
        let record = sqlx::query!(
            "select from towline.use_namespace(towline.cluster_number($1), $2, $3)",
            self.cluster(),
            namespace,
            tenant
        );
        self.run(async |db| record.execute(db).await).await.map(drop)
    }

    /// No other tenant can have a namespace while it holds this one's credentials.
    pub async fn record_pull_secret(&self, tenant: &str, namespace: &str, exists: bool) -> Result<()> {
        let record = sqlx::query!(
            "select from towline.record_pull_secret(towline.cluster_number($1), $2, $3, $4)",
            self.cluster(),
            namespace,
            tenant,
            exists
        );
        self.run(async |db| record.execute(db).await).await.map(drop)
    }
}

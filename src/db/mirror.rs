//! The mirror's tables. Every write names the leader's term, and fails once there is a newer one.

use super::{Db, Result};

/// A record to write, or without data, to delete.
pub struct Resource<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub data: Option<(&'a str, i64)>,
}

pub struct StoredResource {
    pub namespace: String,
    pub name: String,
    pub digest: i64,
    /// By the database's clock alone.
    pub age_seconds: f64,
}

impl Db {
    pub async fn write_resources(&self, term: i64, resources: &[Resource<'_>]) -> Result<()> {
        let kinds = Vec::from_iter(resources.iter().map(|it| it.kind));
        let namespaces = Vec::from_iter(resources.iter().map(|it| it.namespace));
        let names = Vec::from_iter(resources.iter().map(|it| it.name));
        let (data, digests): (Vec<_>, Vec<_>) = resources.iter().map(|it| it.data.unzip()).unzip();
        let write = sqlx::query!(
            "select from towline.write_resources($1, $2, $3, $4, $5, $6, $7)",
            term,
            self.cluster(),
            &kinds as &[&str],
            &namespaces as &[&str],
            &names as &[&str],
            &data as &[Option<&str>],
            &digests as &[Option<i64>]
        );
        self.run(async |db| write.execute(db).await).await.map(drop)
    }

    pub async fn stored_resources(&self, kind: &str) -> Result<Vec<StoredResource>> {
        let stored = sqlx::query_as!(
            StoredResource,
            r#"select namespace, name, digest, extract(epoch from now() - updated_at)::float8 as "age_seconds!"
               from towline.resources where cluster_id = $1 and kind = $2"#,
            self.cluster(),
            kind
        );
        self.run(async |db| stored.fetch_all(db).await).await
    }

    pub async fn stored_kinds(&self) -> Result<Vec<String>> {
        let kinds =
            sqlx::query_scalar!("select distinct kind from towline.resources where cluster_id = $1", self.cluster());
        self.run(async |db| kinds.fetch_all(db).await).await
    }

    /// Also those that have a release, and should have a status.
    pub async fn services_with_status(&self) -> Result<Vec<String>> {
        let ids = sqlx::query_scalar!(
            r#"select service_id as "id!" from towline.observed_status
               where towline.is_in_cluster(service_id, (select towline.cluster_number($1)))
               union select service_id from towline.service_states
               where release is not null and cluster_number = (select towline.cluster_number($1))"#,
            self.cluster()
        );
        self.run(async |db| ids.fetch_all(db).await).await
    }

    pub async fn mark_mirror_current(&self, term: i64) -> Result<()> {
        let mark = sqlx::query!(
            "update towline.mirror_health set current_at = now()
             from towline.cluster_number($1) own, towline.lead_mirror(own, $2), towline.skip_flush()
             where cluster_number = own and not towline.looks_restored()",
            self.cluster(),
            term
        );
        self.run(async |db| mark.execute(db).await).await.map(drop)
    }
}

//! Seals, under the first key, all that the database holds. Workers and platforms may go on meanwhile.

use futures::TryStreamExt;
use serde::Serialize;
use sqlx::{PgConnection, types::Json};

use super::{Db, Result};
use crate::model::{
    keyring::{Opener, Unopened},
    release::Release,
    secret::Secret,
    task::TaskType,
};

#[derive(Debug, Default, Serialize)]
pub struct Sealed {
    pub values: usize,
    pub releases: usize,
    /// What stays as it is, and why.
    pub left: Vec<String>,
}

impl Db {
    pub fn seals(&self) -> bool {
        !self.keys.is_empty()
    }

    pub async fn seal_all(&self) -> Result<Sealed> {
        let mut sealed = Sealed::default();
        let reader = self.for_long();
        reader.run(async |reader| self.seal_values(reader, &mut sealed).await).await?;
        reader.run(async |reader| self.seal_releases(reader, &mut sealed).await).await?;
        Ok(sealed)
    }

    /// Each row is written by a statement of its own, so that none is locked for long.
    async fn seal_values(&self, reader: &mut PgConnection, sealed: &mut Sealed) -> Result<()> {
        let secrets = sqlx::query!(
            r#"select place as "place!", owner as "owner!", item as "item!", tenant_id as "tenant_id!",
                      value as "value!", sealed as "sealed!"
               from towline.stored_secrets(array[$1])"#,
            TaskType::ApplyRegistryAuthSecret.to_string()
        );
        let mut rows = secrets.fetch(reader);
        while let Some(row) = rows.try_next().await? {
            let stored = Secret::from(row.value);
            if row.sealed && self.keys.has_sealed(&row.tenant_id, &stored) {
                continue;
            }
            let place = format!("{} of {} in towline.{}", row.item, row.owner, row.place);
            let opener = Opener::Keys { keys: &self.keys, tenant: &row.tenant_id };
            let plain = match opener.read(&stored, row.sealed) {
                Ok(plain) => plain,
                Err(cause) => {
                    sealed.left.push(format!("{place}: {cause}"));
                    continue;
                }
            };
            let Some(value) = self.keys.seal(&row.tenant_id, &plain)? else { continue };
            let write = sqlx::query_scalar!(
                r#"select towline.seal_secret($1, $2, $3, $4, $5) as "found!""#,
                row.place,
                row.owner,
                row.item,
                stored.expose(),
                value.expose()
            );
            if self.run(async |db| write.fetch_one(db).await).await? {
                sealed.values += 1;
            } else {
                sealed.left.push(format!("{place}: it changed meanwhile, so run this again"));
            }
        }
        Ok(())
    }

    async fn seal_releases(&self, reader: &mut PgConnection, sealed: &mut Sealed) -> Result<()> {
        let releases =
            sqlx::query!(r#"select service_id, number, task_id, spec::text as "spec!" from towline.releases"#);
        let mut rows = releases.fetch(reader);
        while let Some(row) = rows.try_next().await? {
            let place = format!("release {} of {}", row.number, row.service_id);
            let release = match self.resealed(serde_json::from_str(&row.spec)?)? {
                Ok(Some(release)) => release,
                Ok(None) => continue,
                Err(cause) => {
                    sealed.left.push(format!("{place}: {cause}"));
                    continue;
                }
            };
            let write = sqlx::query!(
                "update towline.releases set spec = $4 where service_id = $1 and number = $2 and task_id = $3",
                row.service_id,
                row.number,
                row.task_id,
                Json(&release) as _
            );
            self.run(async |db| write.execute(db).await).await?;
            sealed.releases += 1;
        }
        Ok(())
    }

    /// `None` if it has no secret, or is sealed under the first key already.
    fn resealed(&self, mut release: Release) -> Result<std::result::Result<Option<Release>, Unopened>> {
        if release.sealed.as_ref().is_some_and(|sealed| self.keys.has_sealed(&release.identity.tenant_id, sealed)) {
            return Ok(Ok(None));
        }
        match release.open(&self.keys) {
            Ok(()) => Ok(Ok(release.to_sealed(&self.keys)?)),
            Err(cause) => Ok(Err(cause)),
        }
    }
}

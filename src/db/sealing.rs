//! Seals, under the first key, what the database holds. Workers and platforms may go on meanwhile.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use serde::Serialize;
use sqlx::{PgConnection, types::Json};

use super::{Db, Result};
use crate::model::{
    keyring::{self, Opener, Unopened},
    release::Release,
    secret::Secret,
    task::TaskType,
};

/// How many rows of each sort one round of [`Db::seal_plain`] takes. They are taken at random, so that rows which are
/// locked, or can't be opened, keep no others waiting.
const ROWS_A_ROUND: i64 = 50;

#[derive(Debug, Default, Serialize)]
pub struct Sealed {
    pub values: usize,
    pub releases: usize,
    /// What stays as it is, and why.
    pub left: Vec<String>,
}

struct StoredSecret {
    place: String,
    owner: String,
    item: String,
    tenant_id: String,
    value: String,
    sealed: bool,
}

struct StoredRelease {
    service_id: String,
    number: i32,
    task_id: String,
    spec: String,
}

impl Db {
    /// Also seals anew what another key has sealed.
    pub async fn seal_all(&self) -> Result<Sealed> {
        let mut sealed = Sealed::default();
        let reader = self.for_long();
        reader.run(async |reader| self.seal_all_values(reader, &mut sealed).await).await?;
        reader.run(async |reader| self.seal_all_releases(reader, &mut sealed).await).await?;
        for task in self.tasks_that_keep_old_seals().await? {
            sealed.left.push(format!("task {task} ships values of another key, so run this again when it has ended"));
        }
        Ok(sealed)
    }

    /// The owners of what these keys can't open, in a definition or in a service's latest release.
    pub async fn owners_of_unopened(&self) -> Result<BTreeSet<String>> {
        let sealed = sqlx::query!(
            r#"select owner as "owner!", tenant_id as "tenant_id!", value as "value!"
               from towline.stored_secrets('{}') where sealed
               union all
               select service_id, spec #>> '{identity,tenant_id}', spec ->> 'sealed'
               from towline.service_states s join towline.releases r using (service_id)
               where r.number = s.release and spec ? 'sealed'"#
        );
        let read = async |reader: &mut PgConnection| {
            let mut owners = BTreeSet::new();
            let mut rows = sealed.fetch(reader);
            while let Some(row) = rows.try_next().await? {
                if self.keys.open(&row.tenant_id, &row.value.into()).is_err() {
                    owners.insert(row.owner);
                }
            }
            Result::Ok(owners)
        };
        self.for_long().run(read).await
    }

    /// Seals some of what is plain text, and keys some digests. True if it has changed anything.
    pub async fn seal_plain(&self) -> Result<bool> {
        let mut sealed = Sealed::default();
        let secrets = sqlx::query_as!(
            StoredSecret,
            r#"select place as "place!", owner as "owner!", item as "item!", tenant_id as "tenant_id!",
                      value as "value!", sealed as "sealed!"
               from towline.stored_secrets(array[$1]) where not sealed order by random() limit $2"#,
            TaskType::ApplyRegistryAuthSecret.to_string(),
            ROWS_A_ROUND
        );
        for secret in self.run(async |db| secrets.fetch_all(db).await).await? {
            self.seal_value(secret, &mut sealed).await?;
        }
        let releases = sqlx::query_as!(
            StoredRelease,
            r#"select service_id as "service_id!", number as "number!", task_id, spec::text as "spec!"
               from (select * from towline.unsealed_releases() order by random() limit $1) picked
               join towline.releases using (service_id, number)"#,
            ROWS_A_ROUND
        );
        for release in self.run(async |db| releases.fetch_all(db).await).await? {
            self.seal_release(release, &mut sealed).await?;
        }
        Ok(self.key_templates().await? || sealed.values + sealed.releases > 0)
    }

    async fn seal_all_values(&self, reader: &mut PgConnection, sealed: &mut Sealed) -> Result<()> {
        let secrets = sqlx::query_as!(
            StoredSecret,
            r#"select place as "place!", owner as "owner!", item as "item!", tenant_id as "tenant_id!",
                      value as "value!", sealed as "sealed!"
               from towline.stored_secrets(array[$1])"#,
            TaskType::ApplyRegistryAuthSecret.to_string()
        );
        let mut rows = secrets.fetch(reader);
        while let Some(row) = rows.try_next().await? {
            self.seal_value(row, sealed).await?;
        }
        Ok(())
    }

    /// Each row is written by a statement of its own, so that none is locked for long.
    async fn seal_value(&self, row: StoredSecret, sealed: &mut Sealed) -> Result<()> {
        let stored = Secret::from(row.value);
        if row.sealed && self.keys.has_sealed(&row.tenant_id, &stored) {
            return Ok(());
        }
        let place = format!("{} of {} in towline.{}", row.item, row.owner, row.place);
        // A platform may have read a sealed value, and written it back without its mark.
        let is_sealed = row.sealed || self.keys.open(&row.tenant_id, &stored).is_ok();
        let plain = match (Opener::Keys { keys: &self.keys, tenant: &row.tenant_id }).read(&stored, is_sealed) {
            Ok(plain) => plain,
            Err(cause) => {
                sealed.left.push(format!("{place}: {cause}"));
                return Ok(());
            }
        };
        let Some(value) = self.keys.seal(&row.tenant_id, &plain)? else { return Ok(()) };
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
            sealed.left.push(format!("{place}: it is locked, or has changed meanwhile, so run this again"));
        }
        Ok(())
    }

    async fn seal_all_releases(&self, reader: &mut PgConnection, sealed: &mut Sealed) -> Result<()> {
        let releases = sqlx::query_as!(
            StoredRelease,
            r#"select service_id, number, task_id, spec::text as "spec!" from towline.releases"#
        );
        let mut rows = releases.fetch(reader);
        while let Some(row) = rows.try_next().await? {
            self.seal_release(row, sealed).await?;
        }
        Ok(())
    }

    async fn seal_release(&self, row: StoredRelease, sealed: &mut Sealed) -> Result<()> {
        let release = match self.resealed(serde_json::from_str(&row.spec)?)? {
            Ok(Some(release)) => release,
            Ok(None) => return Ok(()),
            Err(cause) => {
                sealed.left.push(format!("release {} of {}: {cause}", row.number, row.service_id));
                return Ok(());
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
        Ok(())
    }

    /// `None` if it has no secret, or is sealed under the first key already.
    fn resealed(&self, mut release: Release) -> Result<std::result::Result<Option<Release>, Unopened>> {
        let has_first_key = |sealed: &Secret| self.keys.has_sealed(&release.identity.tenant_id, sealed);
        let mut imports = release.pod_spec().into_iter().flat_map(|spec| spec.imports.values());
        if release.sealed.as_ref().is_some_and(has_first_key) && imports.all(|digest| keyring::is_keyed(digest)) {
            return Ok(Ok(None));
        }
        match release.open(&self.keys) {
            Ok(()) => Ok(Ok(release.to_sealed(&self.keys)?)),
            Err(cause) => Ok(Err(cause)),
        }
    }

    /// The digest of a job's pod covers its secrets. True if any was not keyed yet.
    async fn key_templates(&self) -> Result<bool> {
        let unkeyed = sqlx::query_scalar!(
            r#"select template as "template!" from towline.runs where template not like 'k%'
               union select prepared_template from towline.service_states where prepared_template not like 'k%'
               limit $1"#,
            ROWS_A_ROUND
        );
        let digests = self.run(async |db| unkeyed.fetch_all(db).await).await?;
        for digest in &digests {
            let update = sqlx::query!(
                "with ran as (update towline.runs set template = $2 where template = $1 and template not like 'k%')
                 update towline.service_states set prepared_template = $2
                 where prepared_template = $1 and prepared_template not like 'k%'",
                digest,
                self.keys.keyed(digest)
            );
            self.run(async |db| update.execute(db).await).await?;
        }
        Ok(!digests.is_empty())
    }
}

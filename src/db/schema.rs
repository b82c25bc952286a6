//! Migrations, and the check that a database is one that this build can serve.

use std::time::Duration;

use sqlx::{
    PgConnection, PgTransaction,
    migrate::{MigrateError, Migrator},
};

use super::{Db, Error, Result, within};

/// Lets the workers get on between two tries of a migration that can't have its locks.
const LOCKED_PAUSE: Duration = Duration::from_secs(3);

/// The oldest PostgreSQL that can take the migrations.
const OLDEST_SERVER: i32 = 14;

fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!();
    // A newer worker may have gone further; `oldest_schema` says whether that shuts us out.
    migrator.set_ignore_missing(true);
    migrator.set_locking(false);
    migrator.dangerous_set_table_name("towline._sqlx_migrations");
    migrator
}

/// The newest migration that this build knows.
pub fn version() -> i64 {
    static VERSION: std::sync::LazyLock<i64> =
        std::sync::LazyLock::new(|| migrator().iter().map(|it| it.version).max().unwrap_or(0));
    *VERSION
}

pub(super) fn check_oldest(oldest: i64) -> Result<()> {
    if oldest <= version() {
        return Ok(());
    }
    Err(Error::Incompatible(format!(
        "the database needs a Towline that knows schema {oldest}, and this one ({}) knows only {}: upgrade it",
        env!("CARGO_PKG_VERSION"),
        version()
    )))
}

impl Db {
    /// Brings the schema up to date and ties the database to its pool. Any number of workers may
    /// do so at once. A current schema needs no right to create anything.
    pub async fn migrate(&self, pool: &str) -> Result<()> {
        let db = self.for_long();
        let settings = "set local idle_in_transaction_session_timeout = '10s'";
        let migration = async {
            loop {
                match db.check_schema(pool).await {
                    Err(Error::NotMigrated) => db.check_server().await?,
                    result => return result.map(drop),
                };
                match db.transact(settings, async |transaction| apply(transaction, pool).await).await {
                    Ok(()) => return db.check_schema(pool).await.map(drop),
                    Err(Error::Locked(_)) => {
                        tracing::warn!("the migration waits for an open transaction that has used Towline's tables")
                    }
                    Err(error) => return Err(error),
                }
                tokio::time::sleep(LOCKED_PAUSE).await;
            }
        };
        within(super::LONG.statement, migration).await
    }

    /// The server's major version, if Towline can use that and the database's encoding.
    pub async fn check_server(&self) -> Result<i32> {
        let read = sqlx::query!(
            r#"select current_setting('server_version_num')::int / 10000 as "version!",
                      current_setting('server_encoding') as "encoding!""#
        );
        let server = self.run(async |db| read.fetch_one(db).await).await?;
        let fault = match (server.version, &*server.encoding) {
            (version @ OLDEST_SERVER.., "UTF8") => return Ok(version),
            (version, "UTF8") => {
                format!("the server is PostgreSQL {version}, and Towline needs {OLDEST_SERVER} or later")
            }
            (_, encoding) => format!("the database's encoding is {encoding}, and Towline needs UTF8"),
        };
        Err(Error::Incompatible(fault))
    }

    /// The database's schema version, if this build can serve it for that pool.
    pub async fn check_schema(&self, pool: &str) -> Result<i64> {
        self.run(async |db| check(db, pool).await).await
    }
}

async fn check(connection: &mut PgConnection, pool: &str) -> Result<i64> {
    let found = sqlx::query!(
        r#"select name, oldest_schema, (select max(version) from towline._sqlx_migrations) as "version!"
           from towline.pool"#
    );
    let found = found.fetch_one(connection).await?;
    check_oldest(found.oldest_schema)?;
    match found.name {
        Some(owner) if owner != pool => Err(Error::Incompatible(format!(
            "the database at DATABASE_URL belongs to pool {owner}, but TOWLINE_POOL is {pool}; each pool needs its own"
        ))),
        Some(_) if found.version >= version() => Ok(found.version),
        _ => Err(Error::NotMigrated),
    }
}

/// One transaction holds the lock, because a session's lock would outlive a frozen worker.
async fn apply(mut transaction: PgTransaction<'_>, pool: &str) -> Result<()> {
    sqlx::query!("select from pg_advisory_xact_lock(hashtext('towline.migrate'), 0)")
        .execute(&mut *transaction)
        .await?;
    // `if not exists` would need the right to create schemas even when this one is there.
    sqlx::query!("do $$ begin if to_regnamespace('towline') is null then create schema towline; end if; end $$")
        .execute(&mut *transaction)
        .await?;
    // While a migration waits for a table, every statement of the running workers waits behind it.
    sqlx::query!("set local lock_timeout = '1s'").execute(&mut *transaction).await?;
    migrator().run_direct(None, &mut *transaction, false).await.map_err(|error| match error {
        MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause.into(),
        other => Error::Incompatible(format!("the schema can't be migrated: {other}")),
    })?;
    sqlx::query!("select from towline.renew_grants()").execute(&mut *transaction).await?;
    sqlx::query!("update towline.pool set name = $1 where name is null", pool).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

#[cfg(test)]
mod tests {
    /// A new migration adds a line. No line may ever change: databases hold these checksums.
    #[test]
    fn migrations_never_change() {
        let line =
            |it: &sqlx::migrate::Migration| format!("{} {}\n", it.version, crate::model::digest::hex(&it.checksum, 16));
        insta::assert_snapshot!(super::migrator().iter().map(line).collect::<String>());
    }
}

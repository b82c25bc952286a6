//! Migrations, and the check that a database is one that this build can serve.

use std::time::Duration;

use sqlx::{
    Connection, PgConnection,
    migrate::{MigrateError, Migrator},
};

use super::{Db, Error, Result, within};

/// Lets the workers get on between two tries of a migration that can't have its locks.
const LOCKED_PAUSE: Duration = Duration::from_secs(3);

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
        let mut connection = self.connect_for_long().await?;
        let migration = async {
            loop {
                match check(&mut connection, pool).await {
                    Err(Error::NotMigrated) => {}
                    result => return result.map(drop),
                }
                match apply(&mut connection, pool).await {
                    Ok(()) => return check(&mut connection, pool).await.map(drop),
                    Err(Error::Locked(_)) => {
                        tracing::warn!("the migration waits for an open transaction that has used Towline's tables")
                    }
                    Err(error) => return Err(error),
                }
                // This sends the rollback, which frees the locks that it did get.
                connection.ping().await?;
                tokio::time::sleep(LOCKED_PAUSE).await;
            }
        };
        within(super::LONG.statement, migration).await
    }

    /// The database's schema version, if this build can serve it for that pool.
    pub async fn check_schema(&self, pool: &str) -> Result<i64> {
        self.run(async |db| check(db, pool).await).await
    }
}

async fn check(connection: &mut PgConnection, pool: &str) -> Result<i64> {
    let found = sqlx::query!(r#"select name, oldest_schema, (select max(version) from towline._sqlx_migrations) as "version!" from towline.pool"#)
        .fetch_one(connection)
        .await?;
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
async fn apply(connection: &mut PgConnection, pool: &str) -> Result<()> {
    let mut transaction = connection.begin().await?;
    let encoding = sqlx::query_scalar!(
        r#"select current_setting('server_encoding') as "encoding!"
           from set_config('idle_in_transaction_session_timeout', '10s', true), pg_advisory_xact_lock(hashtext('towline.migrate'), 0)"#
    )
    .fetch_one(&mut *transaction)
    .await?;
    if encoding != "UTF8" {
        return Err(Error::Incompatible(format!("the database's encoding is {encoding}, and Towline needs UTF8")));
    }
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

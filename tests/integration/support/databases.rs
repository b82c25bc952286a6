//! Makes and drops the tests' databases. Most are copies, because that is much cheaper than migrating.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::*;

/// The role that owns each test's database, and that Towline connects as.
pub fn database_owner() -> &'static str {
    if std::env::var("TOWLINE_TEST_PLAIN_OWNER").is_ok() { "owner" } else { "postgres" }
}

/// It is as that program migrates a database, or else empty.
pub(super) async fn create_database(name: &str, migrated_by: Option<&Path>) {
    let (mut admin, owner) = (administrator().await.unwrap(), database_owner());
    // It may be there already.
    _ = execute(&mut admin, format!("create role {owner} login")).await;
    let template = match migrated_by {
        Some(program) => template_of(program, &mut admin).await,
        None => "template1".into(),
    };
    execute(&mut admin, format!("create database {name} owner {owner} template {template}")).await.unwrap();
}

pub(super) async fn drop_database(name: &str) -> sqlx::Result<()> {
    execute(&mut administrator().await?, format!("drop database {name} with (force)")).await
}

/// The first test of each build makes it, and it stays until the stack ends.
async fn template_of(program: &Path, admin: &mut PgConnection) -> String {
    let mut build = DefaultHasher::new();
    (program, std::fs::metadata(program).unwrap().modified().unwrap()).hash(&mut build);
    let name = format!("{}_template_{:x}", database_owner(), build.finish());

    execute(admin, format!("select pg_advisory_lock(hashtext('{name}'))")).await.unwrap();
    let existing = sqlx::query("select from pg_database where datname = $1").bind(&name);
    if existing.fetch_optional(&mut *admin).await.unwrap().is_none() {
        // No worker has ever served it, so none takes a copy for a restore.
        let mut original = Box::pin(World::unmigrated()).await;
        original.program = program.into();
        original.cli("migrate").await.ok();
        // Every new connection reads the catalog, and a third of it is what the migrations have dropped again.
        let catalog = "select string_agg(relname, ', ') from pg_class
                       where relnamespace = 'pg_catalog'::regnamespace and relkind = 'r' and not relisshared";
        original.sql(&format!("vacuum (full, analyze) {}", text(&original.value(catalog).await))).await;
        original.db.close().await;
        execute(admin, format!("create database {name} template {}", original.name)).await.unwrap();
    }
    execute(admin, "select pg_advisory_unlock_all()".into()).await.unwrap();
    name
}

/// It has no TLS, because a handshake costs more than its statements.
async fn administrator() -> sqlx::Result<PgConnection> {
    PgConnection::connect(&format!("{}?sslmode=disable", stack_setting("DATABASE_URL"))).await
}

async fn execute(admin: &mut PgConnection, statement: String) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(admin).await.map(drop)
}

//! A database with the schema in it, which each test copies, because that is much cheaper than migrating.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::*;

/// Returns its name. The first test of each build makes it, and it stays until the stack ends.
pub async fn migrated_database() -> String {
    let mut build = DefaultHasher::new();
    (CURRENT_PROGRAM, std::fs::metadata(CURRENT_PROGRAM).unwrap().modified().unwrap()).hash(&mut build);
    let name = format!("{}_template_{:x}", database_owner(), build.finish());

    // The lock ends with the connection.
    let mut admin = administrator().await.unwrap();
    sqlx::query("select pg_advisory_lock(hashtext($1))").bind(&name).execute(&mut admin).await.unwrap();
    let existing = sqlx::query("select from pg_database where datname = $1").bind(&name);
    if existing.fetch_optional(&mut admin).await.unwrap().is_none() {
        // No worker has ever served it, so none takes a copy for a restore.
        let original = World::unmigrated().await.migrated().await;
        original.db.close().await;
        administer(format!("create database {name} template {}", original.name)).await.unwrap();
    }
    name
}

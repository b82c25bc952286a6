//! `docs/schema.sql` shows what the migrations make.

use crate::support::*;

#[tokio::test]
async fn the_documented_schema_is_current() {
    let world = World::new().await;
    let migrated = run(repository_file("scripts/dump-schema"), &[&world.name]).await;
    let documented = std::fs::read_to_string(repository_file("docs/schema.sql")).unwrap();
    let difference = similar::TextDiff::from_lines(&documented, &migrated).unified_diff().to_string();
    assert!(documented == migrated, "{difference}\ndocs/schema.sql is stale: run scripts/prepare-sql to renew it");
}

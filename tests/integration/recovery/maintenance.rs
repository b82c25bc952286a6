//! Routine maintenance of the database is no restore, however much it looks like one.

use super::*;

#[tokio::test]
async fn rewriting_every_row_table_and_index_cancels_nothing() {
    let world = World::with(&format!("{{id: stuck, {STUCK}}}")).await;
    let task = world.send("start", "stuck").await;
    world.progress(&task, "ready 0/1").await;
    let beats = async || world.value("select beats from towline.continuity").await.as_i64().unwrap();
    until_true("a worker has served the database", async || beats().await > 0).await;

    // This is what pg_repack does in effect: each row is written anew, and its table keeps its id.
    for table in world.column("select tablename from pg_tables where schemaname = 'towline'").await {
        let table = text(&table);
        let rewrite = format!(
            "set local session_replication_role = replica; lock table towline.{table};
             with old as (delete from towline.{table} returning *)
             select * into temp kept from old;
             insert into towline.{table} (COLUMNS) overriding system value select COLUMNS from kept; drop table kept"
        );
        let columns = format!(
            "select string_agg(quote_ident(attname), ', ') from pg_attribute
             where attrelid = 'towline.{table}'::regclass and attnum > 0 and not attisdropped and attgenerated = ''"
        );
        world.sql(&rewrite.replace("COLUMNS", &text(&world.value(&columns).await))).await;
    }
    for chore in
        ["vacuum (full, freeze, analyze) towline._sqlx_migrations, towline.continuity", "reindex schema towline"]
    {
        world.sql(chore).await;
    }
    let before = beats().await;
    until_true("a worker has looked again", async || beats().await > before).await;
    assert_eq!(world.value("select restored_at from towline.continuity").await, Value::Null);
    assert!(matches!(&*world.task(&task).await.unwrap().state, "queued" | "running"));

    // A new server can give a copy the ids of its original, and then only its count of transactions is behind.
    world.sql("update towline.continuity set beat_transaction = '999999999999'").await;
    world.outcome(&task).await.is("cancelled").says("the database was restored");
}

#[tokio::test]
async fn putting_an_earlier_dump_back_into_the_same_tables_is_a_restore() {
    let world = World::new().await;
    let (url, dump) = (superuser_url(&world.name), world.folder.join("data.sql").display().to_string());
    run("pg_dump", &[&url, "--data-only", "--disable-triggers", "--file", &dump]).await;
    let tables = "select string_agg('towline.' || tablename, ', ') from pg_tables where schemaname = 'towline'";
    world.sql(&format!("truncate {}", text(&world.value(tables).await))).await;
    run("psql", &[&url, "-qX", "-vON_ERROR_STOP=1", "--file", &dump]).await;

    world.worker(&[]).await.until_logged("with the cluster, and tasks go on").await;
    assert_eq!(world.value("select towline.awaits_comparison()").await, false);
}

//! The ledger's SQL, called as workers call it.

mod model;
mod races;

use crate::support::*;

#[tokio::test]
async fn the_end_of_a_member_does_not_read_all_of_a_large_group() {
    let world = World::new().await;
    // The group's progress counts as just announced, however long the test takes.
    let group = "
        alter table towline.tasks set (autovacuum_enabled = off);
        insert into towline.tasks (id, type, scope, body, digest) values ('g', 'group_stop', 'group', '{}', '');
        insert into towline.tasks (id, type, scope, service_id, group_id, body, digest)
        select 'm' || n, 'stop', 'service', 's' || n, 'g', '{}', '' from generate_series(1, 5000) n;
        insert into towline.task_events (task_id, state, attempt, message, time)
        values ('g', 'running', 0, '', now() + interval '1 hour')";
    world.sql(group).await;
    let end_a_member = r#"
        set local enable_seqscan = off;
        select towline.end_task('m1', '{"state": "skipped", "message": ""}');
        set constraints all immediate;
        create table public.entries as select pg_stat_get_xact_tuples_returned('towline.tasks_of_group'::regclass)"#;
    world.sql(end_a_member).await;
    let entries = world.value("select * from public.entries").await.as_u64().unwrap();
    assert!((100..200).contains(&entries), "it read {entries} index entries");
}

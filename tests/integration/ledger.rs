//! A seeded property test of the ledger's state changes, against a model of the lines.

use crate::support::*;

struct Modelled {
    id: String,
    /// `None` for a task of the tenant.
    service: Option<usize>,
    lease: i64,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Queued,
    Running,
    Lapsed,
    Ended,
}

/// Whether a task is due: no earlier one of its service, or on either side of a barrier, is left.
fn is_due(tasks: &[Modelled], at: usize) -> bool {
    let in_the_way = |earlier: &Modelled| earlier.service.zip(tasks[at].service).is_none_or(|(a, b)| a == b);
    !tasks[..at].iter().any(|earlier| earlier.state != State::Ended && in_the_way(earlier))
}

async fn step(world: &World, tasks: &mut Vec<Modelled>, random: &mut fastrand::Rng) {
    let open = Vec::from_iter((0..tasks.len()).filter(|&at| tasks[at].state != State::Ended));
    let (Some(at), 2..) = (random.choice(open.iter().copied()), random.u8(..if open.len() > 8 { 100 } else { 8 }))
    else {
        let (id, service) = (format!("t{}", random.u64(..)), Some(random.usize(..3)).filter(|_| random.u8(..6) > 0));
        let row = service.map_or("'tenant', null".into(), |service| format!("'service', 's{service}'"));
        let insert = format!(
            "insert into towline.tasks (id, type, scope, service_id, tenant_id, body, digest)
             values ('{id}', 'x', {row}, 'a', '{{}}', '')"
        );
        world.sql(&format!("{insert}; select towline.admit(array['{id}'])")).await;
        return tasks.push(Modelled { id, service, lease: 0, state: State::Queued });
    };
    let stale = random.u8(..4) == 0;
    let hold = format!("'{}', 'w', {}", tasks[at].id, tasks[at].lease - i64::from(stale));
    let held = !stale && tasks[at].state != State::Queued;
    match random.u8(..10) {
        0..3 => {
            let claimed = world.value("select towline.claim('w', '{x}', '1 hour', '0')").await;
            let having = |state| {
                Vec::from_iter(open.iter().copied().filter(|&at| tasks[at].state == state && is_due(tasks, at)))
            };
            let allowed =
                Some(having(State::Lapsed)).filter(|lapsed| !lapsed.is_empty()).unwrap_or(having(State::Queued));
            match allowed.iter().find(|&&at| claimed["id"] == tasks[at].id) {
                Some(&at) => (tasks[at].state, tasks[at].lease) = (State::Running, tasks[at].lease + 1),
                None => {
                    assert!(claimed.is_null() && allowed.is_empty(), "claimed {claimed}, and not one of {allowed:?}")
                }
            }
        }
        3..7 => {
            let finish = format!(r#"select towline.finish({hold}, '{{"state": "succeeded", "message": ""}}', '{{}}')"#);
            assert_eq!(!world.value(&finish).await.is_null(), held);
            tasks[at].state = if held { State::Ended } else { tasks[at].state };
        }
        7 => {
            assert_eq!(world.value(&format!("select towline.postpone({hold}, 'later', '0', false, 0)")).await, held);
            tasks[at].state = if held { State::Queued } else { tasks[at].state };
        }
        8 if held => {
            world
                .sql(&format!("update towline.tasks set lease_until = '2000-01-01' where id = '{}'", tasks[at].id))
                .await;
            tasks[at].state = State::Lapsed;
        }
        _ => {
            assert_eq!(world.value(&format!("select towline.cancel('{}')", tasks[at].id)).await, 1);
            tasks[at].state = if tasks[at].state == State::Queued { State::Ended } else { tasks[at].state };
        }
    }
}

#[tokio::test]
async fn a_task_is_runnable_exactly_when_it_is_due_and_ends_once() {
    let world = World::new().await;
    let mut random =
        fastrand::Rng::with_seed(std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut tasks = Vec::new();
    for _ in 0..1500 {
        step(&world, &mut tasks, &mut random).await;
        let due = Vec::from_iter(
            (0..tasks.len())
                .filter(|&at| tasks[at].state != State::Ended && is_due(&tasks, at))
                .map(|at| &*tasks[at].id),
        );
        assert_eq!(
            world
                .column(
                    "select id from towline.tasks where finished_at is null and runnable_at is not null order by seq"
                )
                .await,
            due
        );
    }
    let ended = tasks.iter().filter(|task| task.state == State::Ended).count();
    let outcomes = "select jsonb_build_array(count(*), count(distinct payload -> 'id'))
                    from towline.outbox where payload ->> 'step' <> 'appruntime'";
    assert!(ended > 50);
    assert_eq!(world.value(outcomes).await, json!([ended, ended]));
}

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
        select towline.end_task('m1', '{"state": "skipped", "message": ""}');
        set constraints all immediate;
        create table public.entries as select pg_stat_get_xact_tuples_returned('towline.tasks_of_group'::regclass)"#;
    world.sql(end_a_member).await;
    let entries = world.value("select * from public.entries").await.as_u64().unwrap();
    assert!((100..200).contains(&entries), "it read {entries} index entries");
}

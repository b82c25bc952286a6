//! What reading costs once much has happened: a month's bill, and the Overview under many viewers.

use futures::future::join_all;

use crate::{measure::*, support::*};

const SERVICES: usize = 10_000;
const TASKS: usize = 300_000;
const VIEWERS: usize = 12;

pub async fn run() {
    bill().await;
    overview().await;
}

/// Each service has a claim, two pods that are replaced every third day, and a job each hour, which is rolled up.
async fn bill() {
    let world = World::new().await;
    world
        .sql(&format!(
            "create temporary table days as select s, 't' || s % 500 as tenant, 's' || s as service, d,
                 date_trunc('day', now(), 'UTC') - d * interval '24 h' as day
             from generate_series(60, 1, -1) d, generate_series(1, {SERVICES}) s;
             insert into towline.usage_lives
             select concat_ws('-', s, d, pod), tenant, service, day, day + interval '72 h', 1, 0.1, 0.25, 0, 1
             from days, generate_series(1, 2) pod where d % 3 = 0
             union all select s::text, tenant, service, day, null, 0, 0, 0, 10, 1 from days where d = 60;
             insert into towline.usage_days
             select day, tenant, service, 240, 24, 60, quarters, each, each, each, 1 from days,
                 (select array_agg(hour * 4), array_agg(10) from generate_series(0, 23) hour) hours (quarters, each);
             analyze"
        ))
        .await;
    let month = "now() - interval '32 days', now() - interval '1 day'";
    for (what, condition, services) in [("all", "true", SERVICES), ("one tenant's", "tenant_id = 't1'", 20)] {
        let mut seconds = Vec::new();
        for _ in 0..rounds_wanted() {
            let began = now();
            let rows = world.column(&format!("select u from towline.usage({month}) u where {condition}")).await;
            seconds.push(now() - began);
            assert_eq!(rows.len(), services);
        }
        report_spread(&format!("seconds for a month of {what} of {SERVICES} services"), seconds.into_iter());
    }
}

/// One task in twenty has failed, and a tenth of them ended within the hour.
async fn overview() {
    let world = World::new().await;
    world.define_many("s", 1000).await;
    world
        .sql(&format!(
            "insert into towline.tasks
                 (id, type, scope, service_id, tenant_id, body, digest, state, code, message, created_at, finished_at)
             select n, 'rolling_upgrade', 'service', 's' || 1 + n % 997, 'NAME', '{{}}', '',
                    case when n % 20 = 0 then 'failed' else 'succeeded' end, case when n % 20 = 0 then 'crash_loop' end,
                    'what has happened', time, time
             from generate_series(1, {TASKS}) n, lateral (select now() - ({TASKS} - n) * interval '120 ms') at (time);
             analyze"
        ))
        .await;
    let worker = world.worker(&[]).await;
    // As the page's script does.
    let view = async |viewer: usize| {
        let mut seconds = Vec::new();
        tokio::time::sleep(std::time::Duration::from_millis(125 * viewer as u64)).await;
        for _ in 0..20 {
            let began = now();
            assert_eq!(get(&worker.url, None).await.0, 200);
            seconds.push(now() - began);
            tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        }
        seconds
    };
    let seconds = join_all((0..VIEWERS).map(view)).await.concat();
    report(&format!("the Overview, with {TASKS} tasks and {VIEWERS} viewers"), milliseconds(&seconds));
}

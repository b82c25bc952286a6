//! How soon an otherwise idle pool reacts, and the last release beside it.

use std::{collections::HashMap, ops::Range, time::Duration};

use sqlx::postgres::PgListener;

use crate::{measure::*, standard::*, support::*};

pub async fn run() {
    let (released, _) = standard_world_of(Build::Released, STANDARD).await;
    first_write(&released, "the release", STANDARD).await;
    clear(released).await;

    let (world, _) = standard_world(STANDARD).await;
    first_write(&world, "Towline", STANDARD).await;
    mirror_lag(&world).await;
    last_pod_to_outcome(&world).await;
    clear(world).await;
}

/// Until a watch shows the first object, so the API server's own write is included.
pub async fn first_write(world: &World, build: &str, services: Range<usize>) {
    until_quiet().await;
    let (mut changes, mut by_broker, mut by_sql) = (watch(world, "configmaps").await, Vec::new(), Vec::new());
    for at in services {
        let (service, began) = (format!("s{at}"), now());
        let (task, samples) = match at % 4 {
            0 => (
                text(
                    &world.value(&format!(r#"select towline.enqueue('start', '{{"service_id": "{service}"}}')"#)).await,
                ),
                &mut by_sql,
            ),
            _ => (world.send("start", &service).await, &mut by_broker),
        };
        loop {
            let (arrived, object) = changes.recv().await.unwrap();
            if object["metadata"]["labels"]["towline/service-id"] == service {
                break samples.push(arrived - began);
            }
        }
        world.outcome(&task).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    report(&format!("{build}, publish to first write in the cluster"), milliseconds(&by_broker));
    report(&format!("{build}, enqueue() to first write in the cluster"), milliseconds(&by_sql));
}

/// From sending a change to the API server until the mirror's transaction has committed.
async fn mirror_lag(world: &World) {
    world
        .sql(
            "create function stored() returns trigger language plpgsql as $$
               begin perform pg_notify('stored', new.data #>> '{metadata,annotations,change}'); return null; end $$;
               create trigger stored after update on towline.resources for each row execute function stored()",
        )
        .await;
    let mut listener = PgListener::connect_with(&world.db).await.unwrap();
    listener.listen("stored").await.unwrap();
    let (client, token) = (trusting_the_stack().pool_max_idle_per_host(8).build().unwrap(), admin_token());
    let change = async {
        let (mut pace, mut sent) = (tokio::time::interval(Duration::from_millis(20)), Vec::new());
        for number in 0..1000 {
            pace.tick().await;
            sent.push(now());
            let request = client
                .patch(format!("{API_SERVER}{}/s{}", world.path("services"), number % STANDARD.len()))
                .bearer_auth(&token);
            let patch = json!({"metadata": {"annotations": {"change": number.to_string()}}});
            tokio::spawn(request.header("content-type", "application/merge-patch+json").body(patch.to_string()).send());
        }
        sent
    };
    let listen = async {
        let mut stored = HashMap::new();
        while stored.len() < 1000 {
            stored.extend(listener.recv().await.unwrap().payload().parse::<usize>().map(|number| (number, now())));
        }
        stored
    };
    let (sent, stored) = tokio::time::timeout(PATIENCE, async { tokio::join!(change, listen) }).await.unwrap();
    report(
        "mirror lag at 50 changes a second",
        milliseconds(&Vec::from_iter(stored.iter().map(|(&number, at)| at - sent[number]))),
    );
}

async fn last_pod_to_outcome(world: &World) {
    let (mut changes, mut samples) = (watch(world, "pods").await, Vec::new());
    for at in 0..15 {
        let service = format!("pod{at}");
        let fields = "image: localhost/pause:1, min_ready_seconds: 0, settle_seconds: 0";
        world.define(&format!("{{id: {service}, {fields}}}")).await;
        let task = world.send("start", &service).await;
        let ready_at = loop {
            let (arrived, pod) = changes.recv().await.unwrap();
            if pod["metadata"]["labels"]["towline/service-id"] == service
                && pod["status"]["containerStatuses"][0]["ready"] == true
            {
                break arrived;
            }
        };
        // Looking sooner would compete with what is being measured.
        tokio::time::sleep(Duration::from_millis(100)).await;
        world.outcome(&task).await.is("succeeded");
        samples.push(
            world
                .value(&format!("select extract(epoch from finished_at) from towline.tasks where id = '{task}'"))
                .await
                .as_f64()
                .unwrap()
                - ready_at,
        );
    }
    report("last pod ready to outcome", milliseconds(&samples));
}

//! What releasing services as one app adds to their migration and their rollouts.

use crate::{measure::*, support::*};

/// `mailer` comes after `web`, and `cron` beside them. Only an app gets the migration.
fn file(world: &World, tag: usize, is_app: bool) -> String {
    let (prefix, member) = if is_app { ("app", "app: shop, release_command: ['true']") } else { ("plain", "") };
    let service = |id, after: &str| {
        let pod = format!("image: 'localhost/web:{tag}', ports: [{{port: 8080}}]");
        format!("{{id: {prefix}-{id}, {pod}, depends_on: [{after}], {member}}}")
    };
    let services = [service("web", ""), service("mailer", &format!("{prefix}-web")), service("cron", "")];
    world.file(&services.join(",")) + if is_app { "apps: [{id: shop}]\n" } else { "" }
}

/// From the group's intake to its outcome, and the time in that of any release command.
async fn deploy(world: &World, file: &str) -> (f64, f64) {
    world.deploy(file).await.ok();
    let times = world
        .value(
            "select array[extract(epoch from finished_at - created_at),
                          (select coalesce(sum(extract(epoch from r.finished_at - r.started_at)), 0)
                           from towline.runs r where r.started_at > t.created_at)]
             from towline.tasks t where type = 'group_upgrade' order by seq desc limit 1",
        )
        .await;
    (times[0].as_f64().unwrap(), times[1].as_f64().unwrap())
}

pub async fn run() {
    let world = World::new().await;
    world.worker(&[]).await;
    let mut rounds = Vec::new();
    for round in 0..=rounds_wanted() {
        let (plain, _) = deploy(&world, &file(&world, 1 + round % 2, false)).await;
        let (app, migration) = deploy(&world, &file(&world, 1 + round % 2, true)).await;
        // The first round only starts them.
        rounds.extend((round > 0).then_some((plain, migration, app)));
    }
    report_spread("three services in a plain group, in seconds", rounds.iter().map(|(plain, ..)| *plain));
    report_spread("their migration", rounds.iter().map(|(_, migration, _)| *migration));
    report_spread(
        "what an app takes beyond both",
        rounds.iter().map(|(plain, migration, app)| app - plain - migration),
    );
}

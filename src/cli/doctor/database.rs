//! The doctor's checks of the database, and of what it shows of the pool.

use super::{Checks, cluster::Reached, clusters, recovery, routes, stalls, tenants, unless_warned};
use crate::{
    cli::settings::Settings,
    db::{self, Db},
    model::{report::lack_of_workers, text},
};

pub(super) async fn check(settings: &Settings, reached: Option<&Reached>, checks: &mut Checks) {
    let remedy = "check DATABASE_URL, and that PostgreSQL runs and lets this user in";
    let Some(db) = checks.add_connection("database", remedy, connect(settings).await) else { return };

    let schema = db.check_schema(&settings.pool).await;
    let remedy = match schema {
        Err(db::Error::Incompatible(_)) => "use the pool's own database, name and version",
        Err(db::Error::Outdated) => "upgrade the workers; `towline migrate` would shut the old ones out at once",
        _ => "run `towline migrate`",
    };
    let finding = schema.map(|()| format!("version {}", db::schema::newest_migration())).map_err(anyhow::Error::from);
    if !checks.add("schema", remedy, finding) {
        return;
    }

    // A locked table must not keep the doctor from saying so.
    let db = db.for_reading(1);
    let remedy =
        "make room on PostgreSQL's disk, or let it take writes again; until then no worker can work, or say so";
    checks.add("writes", remedy, writes(&db).await);
    stalls::check(&db, checks).await;

    let remedy = "start `towline worker`; a running one says what it lacks at /readyz";
    let has_workers = checks.add("workers", remedy, workers(&db).await);
    let remedy = "start workers there, or mend what they lack; for a cluster that is gone, see docs/clusters.md";
    checks.add("clusters", remedy, clusters::check_presence(&db).await);
    let remedy = "give all workers of a cluster the same settings; during a rolling restart, wait for its end";
    checks.add("agreement", remedy, clusters::check_agreement(&db).await);
    if has_workers {
        let remedy = "see that its cluster has a ready worker; if it is stale 15 s later, read the leader's log";
        checks.add("mirror", remedy, mirror(&db).await);
    }

    let remedy = "store a new one, and send apply_rule with its certificate_id";
    checks.add("certificates", remedy, routes::check_certificates(&db).await);
    let remedy = "without a key, run `towline seal --new-key FILE`, and give that to every worker as \
                  TOWLINE_SECRET_KEY_FILE; with one, wait for the leading worker, or run `towline seal --all`";
    checks.add("secrets", remedy, secrets(&db).await);
    // Only a private key tells what it opens, and the command may well have none.
    if db.keys().opens_any() {
        let remedy = "add the key that sealed them to TOWLINE_SECRET_KEY_FILE, or define them anew and upgrade";
        checks.add("sealed", remedy, sealed(&db).await);
    }
    let remedy = "publish every task without a priority, as the `towline` command does";
    checks.add("priorities", remedy, priorities(&db).await);
    tenants::check(&db, reached, checks).await;
    recovery::check(&db, reached, &settings.pool, checks).await;
}

async fn connect(settings: &Settings) -> anyhow::Result<(Db, String)> {
    let db = settings.db(1)?;
    let version = db.check_server().await?;
    let way = if db.is_pooled() { ", through a pooler" } else { "" };
    Ok((db, format!("it answers, as PostgreSQL {version}{way}")))
}

async fn writes(db: &Db) -> anyhow::Result<&'static str> {
    match db.try_a_write().await {
        Err(db::Error::Unavailable(cause)) => anyhow::bail!("the database takes no writes: {cause}"),
        Ok(()) => Ok("the database has room for them"),
        // Another doctor is at it, or a rule of the database's forbids such a table. Neither is the workers' trouble.
        Err(_) => Ok("nothing is known against them"),
    }
}

async fn workers(db: &Db) -> anyhow::Result<String> {
    let workers = db.workers().await?;
    if let Some(lack) = lack_of_workers(&workers) {
        anyhow::bail!(lack);
    }
    let ready = workers.iter().filter(|worker| worker.missing.is_empty()).count();
    let running: i32 = workers.iter().map(|worker| worker.running).sum();
    Ok(format!("{ready} of {} ready, with {}", workers.len(), text::count(running, "running task")))
}

async fn mirror(db: &Db) -> anyhow::Result<&'static str> {
    unless_warned(db.mirror_health().await?.warning(), "it is current")
}

async fn secrets(db: &Db) -> anyhow::Result<String> {
    let pool = db.pool_key().await?;
    if let Some(key) = pool.public_key {
        anyhow::ensure!(!db.has_plain_secrets().await?, "the pool has a key, and some are not sealed with it yet");
        return Ok(format!("they are sealed for {}", text::clip(&key, 80)));
    }
    if pool.allows_plain_secrets {
        return Ok("they are plain text, as TOWLINE_PLAIN_SECRETS asks".into());
    }
    anyhow::ensure!(!db.has_plain_secrets().await?, "some are plain text, because not every worker has a key");
    Ok("none is plain text, and new ones are refused until every worker has a key".into())
}

async fn sealed(db: &Db) -> anyhow::Result<&'static str> {
    let owners = db.owners_of_unopened().await?;
    anyhow::ensure!(owners.is_empty(), "no key here opens the secrets of these: {}", text::list(owners));
    Ok("the keys here open every definition and latest release")
}

async fn priorities(db: &Db) -> anyhow::Result<&'static str> {
    let seen = db.recent_priorities().await?;
    anyhow::ensure!(
        seen.len() < 2,
        "in the last hour tasks came with the AMQP priorities {}, where none counts as 4, and from version 4.3 \
         RabbitMQ lets the higher overtake",
        text::list(seen)
    );
    Ok("no task can overtake another")
}

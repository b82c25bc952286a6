//! `towline doctor`: checks all that a pool needs, and gives the remedy for each fault.

mod permissions;
mod recovery;
mod routes;

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Session, Verdict};
use crate::{
    broker::{self, Queue},
    cluster::Cluster,
    db::{self, Db},
    model::{report::lack_of_workers, text},
    stalls::Stall,
};

/// The oldest minor version that the tests have passed on.
const OLDEST_KUBERNETES: u32 = 31;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    finding: String,
    remedy: Option<&'static str>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    /// Records a check, and passes on what later ones need.
    fn add<T>(&mut self, name: &'static str, remedy: &'static str, result: anyhow::Result<(T, String)>) -> Option<T> {
        let (value, finding) = match result {
            Ok((value, finding)) => (Some(value), finding),
            Err(error) => (None, text::causes(&*error)),
        };
        self.0.push(Check { name, ok: value.is_some(), finding, remedy: value.is_none().then_some(remedy) });
        value
    }
}

impl Session {
    pub(super) async fn doctor(&self) -> Verdict {
        let mut checks = Checks::default();
        self.check_broker(&mut checks).await;
        let cluster = self.check_cluster(&mut checks).await;
        self.check_database(cluster.as_ref(), &mut checks).await;
        let line = |check: &Check| {
            let remedy = check.remedy.map(|remedy| format!("{:19}remedy: {remedy}\n", "")).unwrap_or_default();
            format!("{:5} {:12} {}\n{remedy}", if check.ok { "ok" } else { "FAULT" }, check.name, check.finding)
        };
        self.out.show(&checks.0, || checks.0.iter().map(line).collect());
        Ok(checks.0.iter().all(|check| check.ok))
    }

    async fn check_broker(&self, checks: &mut Checks) {
        let open = async { Ok((self.settings.broker()?.open("doctor").await?, "it answers".into())) };
        let Some(link) =
            checks.add("broker", "check AMQP_URL, and that RabbitMQ runs and lets this user in", open.await)
        else {
            return;
        };
        let queues = async {
            let mut findings = Vec::new();
            for queue in Queue::ALL {
                match link.inspect(queue).await {
                    Err(broker::Error::Unroutable) => anyhow::bail!("there is no queue {}", link.name(queue)),
                    found => findings.push(format!("{} has {}", link.name(queue), text::count(found?.0, "message"))),
                }
            }
            // Declaring them again changes nothing, and fails if they are of another type.
            self.settings.broker()?.open_declared("doctor").await?.close().await;
            if !link.declare_with_dead_lettering().await? {
                let advice = "keep delivery limits and expiry off it, or see docs/installing.md#rabbitmq";
                findings.push(format!("and the task queue has no dead-lettering: {advice}"));
            }
            Ok(((), findings.join(", ")))
        };
        checks.add(
            "queues",
            "check TOWLINE_POOL and run `towline migrate`; first delete a queue that a publisher declared otherwise",
            queues.await,
        );
        let rights = async {
            link.check_reading().await?;
            link.check_writing().await?;
            Ok(((), "its user may read and write all that a worker needs".into()))
        };
        checks.add("broker user", "give it the permissions of docs/installing.md#rabbitmq", rights.await);
        link.close().await;
    }

    async fn check_cluster(&self, checks: &mut Checks) -> Option<Cluster> {
        let reach = async {
            let cluster = self.settings.cluster().await?;
            cluster.ping().await?;
            Ok((cluster, "it answers".into()))
        };
        let cluster = checks.add("cluster", "check KUBECONFIG, and that the API server runs", reach.await)?;
        let version = async {
            let minor = cluster.minor_version().await?;
            let finding = format!("Kubernetes 1.{minor}");
            anyhow::ensure!(minor >= OLDEST_KUBERNETES, "{finding}, and Towline needs 1.{OLDEST_KUBERNETES} or later");
            Ok(((), finding))
        };
        checks.add("version", "upgrade the cluster", version.await);
        checks.add(
            "permissions",
            "give the workers' account the ClusterRole of the Helm chart",
            permissions::check(&cluster).await.map(|finding| ((), finding)),
        );
        match self.settings.style() {
            Ok(settings) => {
                if let Some(key) = &settings.gateway {
                    let finding = routes::check_gateway(&cluster, key, &settings).await.map(|finding| ((), finding));
                    checks.add("gateway", "do as it says, or unset TOWLINE_GATEWAY; see docs/routes.md", finding);
                }
            }
            Err(error) => _ = checks.add::<()>("settings", "correct the setting that is named", Err(error.into())),
        }
        Some(cluster)
    }

    async fn check_database(&self, cluster: Option<&Cluster>, checks: &mut Checks) {
        let reach = async {
            let db = self.settings.db(1)?;
            let version = db.check_server().await?;
            let way = if db.is_pooled() { ", through a pooler" } else { "" };
            Ok((db, format!("it answers, as PostgreSQL {version}{way}")))
        };
        let Some(db) = checks.add::<Db>(
            "database",
            "check DATABASE_URL, and that PostgreSQL runs and lets this user in",
            reach.await,
        ) else {
            return;
        };
        let schema = db.check_schema(&self.settings.pool).await;
        let remedy = if matches!(schema, Err(db::Error::Incompatible(_))) {
            "use the pool's own database, name and version"
        } else {
            "run `towline migrate`"
        };
        if checks
            .add("schema", remedy, schema.map(|version| ((), format!("version {version}"))).map_err(Into::into))
            .is_none()
        {
            return;
        }
        // A locked table must not keep the doctor from saying so.
        let db = db.quick(1);
        check_stalls(&db, checks).await;
        let workers = async {
            let workers = db.workers().await?;
            lack_of_workers(&workers).map_or(Ok(()), |lack| Err(anyhow::anyhow!(lack)))?;
            let ready = workers.iter().filter(|worker| worker.missing.is_empty()).count();
            Ok((
                (),
                format!(
                    "{ready} of {} ready, with {}",
                    workers.len(),
                    text::count(workers.iter().map(|it| it.running).sum::<i32>(), "running task")
                ),
            ))
        };
        if checks
            .add("workers", "start `towline worker`; a running one says what it lacks at /readyz", workers.await)
            .is_some()
        {
            let mirror = async {
                db.mirror_health()
                    .await?
                    .warning()
                    .map_or(Ok(((), "it is current".into())), |warning| Err(anyhow::anyhow!(warning)))
            };
            checks.add(
                "mirror",
                "wait 15 s for a new leader; if it stays stale, read the leading worker's log",
                mirror.await,
            );
        }
        checks.add(
            "certificates",
            "store a new one, and send apply_rule with its certificate_id",
            routes::check_certificates(&db).await.map(|finding| ((), finding)),
        );
        recovery::check(&db, cluster, &self.settings.pool, checks).await;
    }
}

/// What the workers have found to be stuck, or else what the database shows, even when none is running.
async fn check_stalls(db: &Db, checks: &mut Checks) {
    let reported = Vec::from_iter(db.workers().await.into_iter().flatten().flat_map(|worker| worker.stalls));
    for &kind in Stall::ALL {
        let (name, when_well, remedy) = match kind {
            Stall::Intake => (
                "intake",
                "no worker finds it stalled",
                "remove the cause that is named; only workers may consume the task queue",
            ),
            Stall::Lock => (
                "locks",
                "nothing waits for an open transaction",
                "have that session commit or roll back, or end it with pg_terminate_backend()",
            ),
            Stall::Turn => (
                "turns",
                "every task whose turn has come can run",
                "end the session that is named, if any, and a running worker does the rest; an unknown type needs a newer worker",
            ),
        };
        let find = async {
            let mut causes =
                BTreeSet::from_iter(reported.iter().filter_map(|line| kind.cause_in(line)).map(str::to_owned));
            if causes.is_empty() {
                causes.extend(stalls_in_database(db, kind).await?);
            }
            anyhow::ensure!(causes.is_empty(), "{}", Vec::from_iter(causes).join("; "));
            Ok(((), when_well.to_owned()))
        };
        checks.add(name, remedy, find.await);
    }
}

async fn stalls_in_database(db: &Db, kind: Stall) -> db::Result<Vec<String>> {
    /// As many as can be looked at well within the time limit of a quick statement.
    const LINES: i32 = 10_000;
    Ok(match kind {
        Stall::Intake => Vec::new(),
        Stall::Lock => {
            let holders = db.lock_holders().await?;
            holders.iter().map(|holder| format!("{holder} holds a lock that Towline waits for")).collect()
        }
        Stall::Turn => match &db.overlooked(LINES).await?[..] {
            [] => Vec::new(),
            ids => vec![format!("these should be runnable, and are not: {}", text::list(ids))],
        },
    })
}

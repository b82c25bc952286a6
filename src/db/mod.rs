//! All SQL. Queries are checked at compile time; `scripts/prepare-sql` renews the data for that.

pub mod apps;
pub mod batches;
pub mod builds;
pub mod clusters;
pub mod dead_letters;
mod deadlines;
pub mod definitions;
mod dependencies;
pub mod drift;
mod error;
mod exports;
pub mod groups;
pub mod inbox;
pub mod intake;
pub mod kept;
pub mod ledger;
mod lock_monitor;
pub mod mirror;
mod namespaces;
pub mod outbox;
pub mod policies;
mod pool;
pub mod pool_key;
pub mod recovery;
pub mod reports;
mod routes;
pub mod runs;
pub mod schedules;
pub mod schema;
pub mod sealing;
pub mod services;
mod session;
pub mod snapshot;
pub mod stalls;
pub mod suspensions;
mod usage;
pub mod workers;

use std::{sync::Arc, time::Duration};

use sqlx::{
    AssertSqlSafe, Connection, PgConnection, PgTransaction,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};

pub use self::error::{Error, REMEDY_FOR_A_LOCK, Result};
use self::{
    deadlines::{CONNECT_DEADLINE, TASK_LOCK_PATIENCE, within},
    lock_monitor::LockMonitor,
    pool::{Pool, Server},
    session::Settings,
};
use crate::{
    model::{keyring::Keyring, secret::Secret},
    net::{hosts::Hosts, renewable::Renewable},
};

const ORDINARY: Settings =
    Settings { statement: Duration::from_secs(30), lock: None, pause: Duration::from_secs(5), may_scan_tables: false };
/// For commands and pages, which count and search whole tables.
const FOR_REPORTS: Settings = Settings { may_scan_tables: true, ..ORDINARY };
/// A page says who holds a lock long before its reader gives up.
const FOR_PAGES: Settings = Settings { lock: Some(Duration::from_millis(400)), ..FOR_REPORTS };
/// A command isn't tried again as a page is, so it sits out the short locks of a migration.
const FOR_READERS: Settings = Settings { lock: Some(Duration::from_secs(2)), ..FOR_REPORTS };
/// How often the holder of a lock is looked for while someone waits to read.
const QUICK_LOOK: Duration = Duration::from_millis(150);
/// For statements that take milliseconds, so that a silent connection is soon given up.
const QUICK: Settings = Settings { statement: Duration::from_secs(4), ..ORDINARY };
const FOR_TASKS: Settings = Settings { lock: Some(TASK_LOCK_PATIENCE), ..ORDINARY };
/// For a migration, for writing a file of definitions, and for reading all that is to be sealed.
const LONG: Settings = Settings { statement: Duration::from_secs(600), pause: Duration::from_secs(600), ..FOR_REPORTS };

#[derive(Clone)]
pub struct Db {
    pool: Arc<Pool>,
    lock_monitor: Option<Arc<LockMonitor>>,
    /// Every secret is sealed with these as it is stored, and a release is opened as it is read.
    keys: Keyring,
    /// The id of the cluster that it is confined to. A worker's statements act only on that cluster's rows. Reports
    /// cover only that cluster, and without one the whole pool.
    cluster: Option<Arc<str>>,
}

impl Db {
    /// It connects when it is first used.
    pub fn new(
        hosts: Hosts<PgConnectOptions>,
        password: Renewable<Option<Secret>>,
        connections: usize,
        keys: Keyring,
    ) -> Self {
        let server = Arc::new(Server::new(hosts, password));
        Self { pool: Arc::new(Pool::new(server, connections, FOR_REPORTS)), lock_monitor: None, keys, cluster: None }
    }

    pub fn keys(&self) -> &Keyring {
        &self.keys
    }

    /// The same connections, for that cluster alone, or with `None` for the whole pool.
    pub fn confined_to(&self, cluster: Option<&str>) -> Self {
        Self { cluster: cluster.map(Arc::from), ..self.clone() }
    }

    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// The same database, with connections that this one's load can't use up.
    pub fn apart(&self, connections: usize) -> Self {
        self.with_own_pool(connections, ORDINARY)
    }

    /// Like [`Db::apart`], for statements that take milliseconds.
    pub fn quick(&self, connections: usize) -> Self {
        self.with_own_pool(connections, QUICK)
    }

    /// Like [`Db::apart`], for tasks and for pages. Their statements soon give up on a lock, and one more connection
    /// finds out for both who holds it.
    pub fn for_tasks_and_pages(&self, of_tasks: usize, of_pages: usize) -> (Self, Self) {
        let looker = Arc::new(self.new_pool(1, QUICK));
        (
            self.with_own_pool(of_tasks, FOR_TASKS).naming_holders(looker.clone(), Duration::from_secs(1)),
            self.with_own_pool(of_pages, FOR_PAGES).naming_holders(looker, QUICK_LOOK),
        )
    }

    /// The same for a command that only reads.
    pub fn for_reading(&self, connections: usize) -> Self {
        self.with_own_pool(connections, FOR_READERS).naming_holders(Arc::new(self.new_pool(1, QUICK)), QUICK_LOOK)
    }

    fn naming_holders(self, looker: Arc<Pool>, interval: Duration) -> Self {
        Self { lock_monitor: Some(Arc::new(LockMonitor::new(looker, interval))), ..self }
    }

    fn with_own_pool(&self, connections: usize, settings: Settings) -> Self {
        Self { pool: Arc::new(self.new_pool(connections, settings)), lock_monitor: None, ..self.clone() }
    }

    fn new_pool(&self, connections: usize, settings: Settings) -> Pool {
        Pool::new(self.pool.server().clone(), connections, settings)
    }

    /// Like [`Db::apart`], for work that may take minutes.
    fn for_long(&self) -> Self {
        self.with_own_pool(1, LONG)
    }

    /// Lets it open more connections, while the database is that far away.
    pub fn allow_for_distance(&self, round_trip: Duration) {
        self.pool.allow_for_distance(round_trip);
    }

    /// Whether the database, once it has answered, is known to be behind a pooler such as PgBouncer.
    pub fn is_pooled(&self) -> bool {
        self.pool.server().direct_host().is_none()
    }

    /// Yields when `towline.enqueue()` has committed. There is none behind a pooler, where the notifications would
    /// go to whoever has the server's session next.
    pub async fn listen_to_inbox(&self) -> Result<Option<PgListener>> {
        let Some(host) = self.pool.server().direct_host() else { return Ok(None) };
        let listen = async {
            let source = PgPoolOptions::new().max_connections(1).connect_lazy_with(host);
            let mut listener = PgListener::connect_with(&source).await?;
            listener.eager_reconnect(false);
            listener.listen("towline_inbox").await?;
            Ok(Some(listener))
        };
        within(2 * CONNECT_DEADLINE, listen).await
    }

    async fn run<T, E: Into<Error>>(
        &self,
        work: impl AsyncFnOnce(&mut PgConnection) -> std::result::Result<T, E>,
    ) -> Result<T> {
        let watched = async |db: &mut PgConnection, pid: i32| {
            let work = async { work(db).await.map_err(Into::into) };
            match &self.lock_monitor {
                Some(lock_monitor) => lock_monitor.watch(pid, work).await,
                None => work.await,
            }
        };
        self.pool.run(watched).await
    }

    /// Runs the work, which must commit, in a transaction that begins with these `set local` statements.
    async fn transact<T>(
        &self,
        settings: &'static str,
        work: impl AsyncFnOnce(PgTransaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.run(async |db| {
            let transaction = if db.is_in_transaction() {
                sqlx::raw_sql(settings).execute(&mut *db).await?;
                db.begin().await?
            } else {
                db.begin_with(AssertSqlSafe(format!("begin; {settings}"))).await?
            };
            work(transaction).await
        })
        .await
    }
}

fn json(value: &impl serde::Serialize) -> serde_json::Value {
    serde_json::json!(value)
}

fn parsed<T: serde::de::DeserializeOwned>(json: Option<serde_json::Value>) -> Result<T> {
    Ok(serde_json::from_value(json.unwrap_or_default())?)
}

//! All SQL. Queries are checked at compile time; `scripts/prepare-sql` renews the data for that.

pub mod definitions;
pub mod drift;
mod error;
mod exports;
pub mod groups;
mod inbox;
pub mod intake;
pub mod ledger;
mod lookout;
pub mod mirror;
pub mod namespaces;
pub mod outbox;
pub mod policies;
mod pool;
pub mod recovery;
pub mod reports;
mod routes;
pub mod runs;
pub mod schema;
pub mod sealing;
pub mod services;
pub mod snapshot;
pub mod stalls;
pub mod workers;

use std::{sync::Arc, time::Duration};

use sqlx::{
    ConnectOptions, Connection, PgConnection, PgTransaction,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};

pub use self::error::Error;
use self::{
    lookout::Lookout,
    pool::{Pool, Server, Session, TimeLimits},
};
use crate::model::keyring::Keyring;

const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
/// A statement that waits for a lock keeps a connection from other tenants' tasks. Towline's own
/// locks last a few milliseconds, so a longer wait is for someone else's.
const TASK_LOCK_PATIENCE: Duration = Duration::from_millis(100);

const ORDINARY: TimeLimits = TimeLimits { statement: Duration::from_secs(30), lock: None };
/// For statements that take milliseconds, so that a silent connection is soon given up.
const QUICK: TimeLimits = TimeLimits { statement: Duration::from_secs(4), lock: None };
const FOR_TASKS: TimeLimits = TimeLimits { lock: Some(TASK_LOCK_PATIENCE), ..ORDINARY };
/// For a migration, and for writing a file of definitions.
const LONG: TimeLimits = TimeLimits { statement: Duration::from_secs(600), lock: None };

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Db {
    pool: Arc<Pool>,
    lookout: Option<Arc<Lookout>>,
    /// Every secret is sealed with these as it is stored, and a release is opened as it is read.
    keys: Keyring,
}

impl Db {
    /// It connects when it is first used.
    pub fn new(options: PgConnectOptions, connections: usize, keys: Keyring) -> Self {
        let server = Arc::new(Server::new(options.disable_statement_logging()));
        Self { pool: Arc::new(Pool::new(server, connections, ORDINARY)), lookout: None, keys }
    }

    pub fn keys(&self) -> &Keyring {
        &self.keys
    }

    /// The same database, with connections that this one's load can't use up.
    pub fn apart(&self, connections: usize) -> Self {
        Self { pool: Arc::new(self.new_pool(connections, ORDINARY)), lookout: None, keys: self.keys.clone() }
    }

    /// Like [`Db::apart`], for statements that take milliseconds.
    pub fn quick(&self, connections: usize) -> Self {
        Self { pool: Arc::new(self.new_pool(connections, QUICK)), lookout: None, keys: self.keys.clone() }
    }

    /// Like [`Db::apart`], for statements that soon give up on a lock. One more connection finds
    /// out who holds it.
    pub fn for_tasks(&self, connections: usize) -> Self {
        let lookout = Lookout::new(self.new_pool(1, QUICK));
        Self {
            pool: Arc::new(self.new_pool(connections, FOR_TASKS)),
            lookout: Some(Arc::new(lookout)),
            keys: self.keys.clone(),
        }
    }

    fn new_pool(&self, connections: usize, limits: TimeLimits) -> Pool {
        Pool::new(self.pool.server().clone(), connections, limits)
    }

    pub async fn ping(&self) -> Result<()> {
        self.run(async |db| db.ping().await).await
    }

    /// A connection outside the pool, for work that may take minutes.
    async fn connect_for_long(&self) -> Result<PgConnection> {
        Ok(self.pool.server().connect(LONG).await?.connection)
    }

    /// Yields when `towline.enqueue()` has committed.
    pub async fn listen_to_inbox(&self) -> Result<PgListener> {
        let listen = async {
            let source = PgPoolOptions::new().max_connections(1).connect_lazy_with(self.pool.server().options.clone());
            let mut listener = PgListener::connect_with(&source).await?;
            listener.eager_reconnect(false);
            listener.listen("towline_inbox").await?;
            Ok(listener)
        };
        within(2 * CONNECT_DEADLINE, listen).await
    }

    async fn run<T, E: Into<Error>>(
        &self,
        work: impl AsyncFnOnce(&mut PgConnection) -> std::result::Result<T, E>,
    ) -> Result<T> {
        let watched = async |session: &mut Session| {
            let work = async { work(&mut session.connection).await.map_err(Into::into) };
            match &self.lookout {
                Some(lookout) => lookout.watch(session.pid, work).await,
                None => work.await,
            }
        };
        self.pool.run(watched).await
    }

    /// Runs `begin`, which may hold further statements, and then the work, which must commit.
    async fn transact<T>(
        &self,
        begin: &'static str,
        work: impl AsyncFnOnce(PgTransaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.run(async |db| {
            let result = async { work(db.begin_with(begin).await?).await }.await;
            // The pool keeps such a connection, and sqlx would send the rollback only with its next use.
            if matches!(result, Err(Error::Locked(_))) {
                db.ping().await?;
            }
            result
        })
        .await
    }
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::Unavailable(format!("no answer in {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, work).await.map_err(silent)?
}

fn json(value: &impl serde::Serialize) -> serde_json::Value {
    serde_json::json!(value)
}

fn parsed<T: serde::de::DeserializeOwned>(json: Option<serde_json::Value>) -> Result<T> {
    Ok(serde_json::from_value(json.unwrap_or_default())?)
}

//! All SQL. Queries are checked at compile time; `scripts/prepare-sql` renews the data for that.

pub mod definitions;
pub mod intake;
pub mod ledger;
pub mod mirror;
pub mod namespaces;
pub mod outbox;
mod pool;
pub mod reports;
pub mod schema;
pub mod services;
pub mod snapshot;
pub mod workers;

use std::{sync::Arc, time::Duration};

use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};

use self::pool::Pool;
use crate::model::text;

const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
/// For statements that take milliseconds, so that a silent connection is soon given up.
const QUICK: Duration = Duration::from_secs(4);
const DEADLINE: Duration = Duration::from_secs(30);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't use the database at DATABASE_URL: {0}")]
    Unavailable(String),
    /// A constraint or trigger said no.
    #[error("{message}")]
    Refused { sqlstate: String, constraint: Option<String>, message: String },
    #[error("the database has no tables of this version of Towline: run `towline migrate`")]
    NotMigrated,
    /// No retry helps until a person acts.
    #[error("{0}")]
    Incompatible(String),
    #[error("a database statement failed: {0}")]
    Failed(String),
}

impl Error {
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::NotMigrated | Self::Incompatible(_))
    }

    pub fn is_domain_taken(&self) -> bool {
        matches!(self, Self::Refused { sqlstate, .. } if sqlstate == "23P01")
    }

    pub fn is_namespace_taken(&self) -> bool {
        matches!(self, Self::Refused { constraint: Some(name), .. } if name == "namespace_is_the_tenants")
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::*;
        match &error {
            // Only the message is passed on: the detail can quote a whole row, secrets and all.
            Database(cause) => {
                let (sqlstate, message) = (cause.code().unwrap_or_default().into_owned(), cause.message().to_owned());
                match sqlstate.get(..2) {
                    Some("08" | "25" | "28" | "3D" | "53" | "57" | "58") => Self::Unavailable(message),
                    Some("23") => {
                        Self::Refused { sqlstate, constraint: cause.constraint().map(str::to_owned), message }
                    }
                    _ if matches!(&*sqlstate, "3F000" | "42P01" | "42883") => Self::NotMigrated,
                    _ => Self::Failed(message),
                }
            }
            PoolTimedOut | Io(_) | Tls(_) | Protocol(_) | PoolClosed | Configuration(_) | WorkerCrashed => {
                Self::Unavailable(text::causes(&error))
            }
            _ => Self::Failed(text::causes(&error)),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!(
            "stored JSON can't be read, perhaps because a newer Towline wrote it ({:?})",
            error.classify()
        ))
    }
}

#[derive(Clone)]
pub struct Db {
    pool: Arc<Pool>,
}

impl Db {
    /// It connects when it is first used.
    pub fn new(options: PgConnectOptions, connections: usize) -> Self {
        Self { pool: Arc::new(Pool::new(options.disable_statement_logging(), connections)) }
    }

    /// The same database, with connections that this one's load can't use up.
    pub fn apart(&self, connections: usize) -> Self {
        Self::new(self.pool.options.clone(), connections)
    }

    /// A connection outside the pool.
    pub async fn connect(&self) -> Result<PgConnection> {
        self.pool.connect().await
    }

    /// Yields when `towline.enqueue()` has committed.
    pub async fn listen_to_inbox(&self) -> Result<PgListener> {
        let listen = async {
            let source = PgPoolOptions::new().max_connections(1).connect_lazy_with(self.pool.options.clone());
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
        self.run_within(DEADLINE, work).await
    }

    async fn run_within<T, E: Into<Error>>(
        &self,
        deadline: Duration,
        work: impl AsyncFnOnce(&mut PgConnection) -> std::result::Result<T, E>,
    ) -> Result<T> {
        self.pool.run(async |db| within(deadline, async { work(db).await.map_err(Into::into) }).await).await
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

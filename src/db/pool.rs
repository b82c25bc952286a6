//! A few reusable connections, all with the same time limits.
//!
//! They are kept by deadpool, because sqlx's own pool pings a connection after every use, and takes
//! them in turn. This makes no extra round trip, and takes the connection used last, whose server
//! process is still in the CPU's cache.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use scopeguard::ScopeGuard;
use sqlx::{ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};

use super::{CONNECT_DEADLINE, Error, Result, within};

/// Shorter than the time after which a firewall may forget a quiet connection.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// The server ends a statement this long before the worker would stop waiting for it.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// What all of a process's pools share.
pub struct Server {
    pub options: PgConnectOptions,
    /// Connections that have been idle since before this are probably dead.
    last_outage: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(options: PgConnectOptions) -> Self {
        Self { options, last_outage: Mutex::default() }
    }

    /// The server enforces the limits, or a statement that was given up would run on and keep its
    /// connection. Where it can, it also ends a statement whose client has gone.
    ///
    /// The database may be a platform's own, so nothing is left to its defaults. Only its search path stays, behind
    /// the catalog, because the platform's triggers on Towline's tables may need it.
    pub async fn connect(&self, limits: TimeLimits) -> Result<Session> {
        let set_up = sqlx::query_scalar!(
            r#"select pg_backend_pid() as "pid!" from (
                   select count(set_config(name, value, false)) from (values
                       ('statement_timeout', $1), ('lock_timeout', $2), ('idle_in_transaction_session_timeout', $1),
                       ('idle_session_timeout', '0'), ('transaction_timeout', '0'),
                       ('client_connection_check_interval', case when version() like '%linux%' then '1s' else '0' end),
                       ('default_transaction_isolation', 'read committed'),
                       ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on')),
                       ('search_path', concat_ws(', ', 'pg_catalog', nullif(current_setting('search_path'), ''))),
                       ('standard_conforming_strings', 'on'), ('array_nulls', 'on')) settings (name, value)
                   where current_setting(name, true) is not null) made
               where count > 0"#,
            (limits.statement - ANSWER_TIME).as_millis().to_string(),
            limits.lock.unwrap_or_default().as_millis().to_string()
        );
        let connect = async {
            let mut connection = self.options.connect().await?;
            let pid = set_up.fetch_one(&mut connection).await?;
            Ok(Session { connection, pid, last_used: Instant::now() })
        };
        within(CONNECT_DEADLINE, connect).await
    }

    fn is_stale(&self, session: &Session) -> bool {
        let predates_outage = self.last_outage().is_some_and(|outage| session.last_used < outage);
        predates_outage || session.last_used.elapsed() >= LONGEST_IDLE
    }

    fn last_outage(&self) -> MutexGuard<'_, Option<Instant>> {
        self.last_outage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TimeLimits {
    pub statement: Duration,
    /// `None` lets a statement wait for a lock as long as it may run.
    pub lock: Option<Duration>,
}

pub struct Session {
    pub connection: PgConnection,
    /// The server's process, by which other sessions know this one.
    pub pid: i32,
    last_used: Instant,
}

struct Connector {
    server: Arc<Server>,
    limits: TimeLimits,
}

impl managed::Manager for Connector {
    type Type = Session;
    type Error = Error;

    async fn create(&self) -> Result<Session> {
        // This future is large and seldom needed. Unboxed, every statement's future would hold room for it.
        Box::pin(self.server.connect(self.limits)).await
    }

    /// There may have been an outage while the caller waited for its turn.
    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
        if self.server.is_stale(session) { Err(RecycleError::message("it is stale")) } else { Ok(()) }
    }
}

pub struct Pool(managed::Pool<Connector>);

impl Pool {
    pub fn new(server: Arc<Server>, connections: usize, limits: TimeLimits) -> Self {
        let builder = managed::Pool::builder(Connector { server, limits });
        let built = builder.max_size(connections).queue_mode(QueueMode::Lifo).build();
        Self(built.expect("only a pool with timeouts can fail to be built"))
    }

    pub fn server(&self) -> &Arc<Server> {
        &self.0.manager().server
    }

    /// It waits for its turn without a limit, because each one before it has one. A connection
    /// whose work is dropped or fails is closed, which also ends its transaction.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.close_stale();
        let session = self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::Unavailable(other.to_string()),
        })?;
        // Left to itself, deadpool would take a dropped session back in the middle of its work.
        let mut session = scopeguard::guard(session, |session| drop(Object::take(session)));
        let result = within(self.0.manager().limits.statement, work(&mut session)).await;
        match &result {
            Ok(_) | Err(Error::Locked(_)) => {
                // Or each connection would keep the memory of the largest row that it has seen.
                session.connection.shrink_buffers();
                session.last_used = Instant::now();
                // Without its guard, a dropped session goes back to the pool.
                drop(ScopeGuard::into_inner(session));
            }
            Err(Error::Unavailable(_)) => *self.server().last_outage() = Some(Instant::now()),
            Err(_) => {}
        }
        result
    }

    /// Whether [`Pool::run`] would have its turn at once.
    pub fn has_free_connection(&self) -> bool {
        let status = self.0.status();
        // Callers that are still connecting count as waiting.
        let callers = status.size - status.available + status.waiting;
        callers < status.max_size
    }

    /// deadpool looks only at the connection used last, so it would keep the others for ever.
    fn close_stale(&self) {
        let stale = self.0.retain(|session, _| !self.server().is_stale(session)).removed;
        for session in stale {
            tokio::spawn(tokio::time::timeout(CONNECT_DEADLINE, session.connection.close()));
        }
    }
}
